//! What a compiled program asks of the host while it runs.

use std::collections::BTreeSet;

use pjrt_stablehlo::Summary;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Compiled, RunOptions};
use crate::{Error, Result, proto};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct HostCalls {
    sends: BTreeSet<i64>,
    recvs: BTreeSet<i64>,
    /// The names of its custom calls.
    pub targets: BTreeSet<String>,
    #[serde(rename = "collectives")]
    pub has_collectives: bool,
}

impl HostCalls {
    /// Reads an `HloModuleProto`.
    pub fn of(module: &[u8]) -> Option<Self> {
        let mut calls = Self::default();
        for instruction in proto::instructions(module) {
            let (opcode, callee) = (proto::opcode(instruction), || proto::Callee::decode(instruction).ok());
            match opcode {
                b"custom-call" => {
                    calls.targets.insert(String::from_utf8_lossy(&callee()?.target).into());
                }
                b"send" => calls.sends.extend(users_channel(&callee()?)),
                b"recv" => calls.recvs.extend(users_channel(&callee()?)),
                _ => calls.has_collectives |= proto::is_collective(opcode),
            }
        }
        Some(calls)
    }

    /// For a plugin that gives no optimised program. Its partitioner may have added collectives.
    pub fn declared(summary: &Summary, partitions: usize) -> Self {
        Self {
            sends: summary.host_sends().clone(),
            recvs: summary.host_recvs().clone(),
            targets: summary.custom_call_targets().iter().cloned().collect(),
            has_collectives: partitions > 1 || !summary.collectives().is_empty(),
        }
    }

    #[inline]
    pub fn has_channels(&self) -> bool {
        !(self.sends.is_empty() && self.recvs.is_empty())
    }
}

/// The number under which a transfer looks for its callback, if it needs one.
fn users_channel(transfer: &proto::Callee) -> Option<i64> {
    let attribute = |name| str::from_utf8(transfer.attributes.as_ref()?.entries.get(name)?).ok();
    // Between TPU slices, collectives are host transfers too, which libtpu serves itself.
    let is_libtpus =
        attribute("_xla_host_transfer_handler_name").is_some_and(|name| name.contains("megascale"));
    // The newest libtpu renumbers the channels, and only this keeps the number that JAX gave.
    let given = attribute("_xla_host_transfer_rendezvous").and_then(|number| number.parse().ok());
    (transfer.is_host_transfer && !is_libtpus).then_some(given.unwrap_or(transfer.channel))
}

impl Compiled {
    /// Returns the channels on which the program sends to the host, sorted.
    ///
    /// Each needs a [`RunOptions::on_send`].
    pub fn send_channels(&self) -> Vec<i64> {
        self.outline.host_calls.sends.iter().copied().collect()
    }

    /// Returns the channels on which the program receives from the host, sorted.
    ///
    /// Each needs a [`RunOptions::on_recv`].
    pub fn recv_channels(&self) -> Vec<i64> {
        self.outline.host_calls.recvs.iter().copied().collect()
    }

    /// A plugin finds a callback missing only when a device is already waiting for it.
    #[cold]
    pub(super) fn check_callbacks(&self, options: &RunOptions) -> Result<()> {
        fn unserved<C>(channels: &BTreeSet<i64>, callbacks: &[(i64, C)]) -> Option<i64> {
            channels.iter().copied().find(|channel| callbacks.iter().all(|(served, _)| served != channel))
        }
        let (calls, hooks) = (&self.outline.host_calls, &options.hooks);
        let (channel, verb, method) =
            match (unserved(&calls.sends, &hooks.sends), unserved(&calls.recvs, &hooks.recvs)) {
                (Some(channel), _) => (channel, "sends to", "on_send"),
                (_, Some(channel)) => (channel, "receives from", "on_recv"),
                _ => return Ok(()),
            };
        Err(Error::invalid(format!(
            "{} {verb} the host on channel {channel}, which has no callback",
            self.name()
        ))
        .advise(format!("Give one with RunOptions::{method}, and use run_with or run_all_with.")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_host_transfers_need_callbacks() {
        let channel = |is_host_transfer, name: &str, value: &str| {
            let entries = [(format!("_xla_host_transfer_{name}"), value.into())].into();
            let attributes = Some(proto::FrontendAttributes { entries });
            users_channel(&proto::Callee { channel: 1, is_host_transfer, attributes, target: Vec::new() })
        };
        assert_eq!(channel(true, "rendezvous", "7"), Some(7));
        assert_eq!(channel(true, "rendezvous", "a_name"), Some(1));
        assert_eq!(channel(true, "handler_name", "xla_megascale_runtime"), None);
        assert_eq!(channel(false, "rendezvous", "7"), None);
    }
}
