//! Compiles in a helper process.
//!
//! The helper makes the same client or topology, compiles as any program would, and sends back a saved executable.

mod helper;
mod messages;
mod pool;

use std::time::Duration;

pub(crate) use helper::serve;
use messages::{Compiler, Hardware, Request, Setup};
use pool::Helper;

use super::supervisor::{Answer, Limits};
use super::{Crash, Ending, wire};
use crate::executable::compile_options::Resolved;
use crate::executable::isolated::{Isolated, cannot_isolate};
use crate::ffi::registry::Registry;
use crate::options::known::DEVICE_COUNT_OPTION;
use crate::process::gate;
use crate::program::Prepared;
use crate::progress::Phase;
use crate::{Client, Compiled, Error, ErrorKind, Executable, Isolation, Plugin, Result, Topology};

/// For each phase of a helper's start. It is apart from the user's timeout, so that a short one can be met.
const TIME_TO_START: Duration = Duration::from_secs(120);

impl Isolated {
    pub fn compile_for_client(
        &self,
        client: &Client,
        program: &Prepared<'_>,
        options: &Resolved,
    ) -> Result<Executable> {
        let mut client_options = client.options().clone();
        if client.quirks().ignores_device_count_flag {
            // The number may have come from a variable that has changed since.
            client_options.set(DEVICE_COUNT_OPTION, client.inventory().devices.len() as i64);
        }
        let hardware = Hardware::Client(wire::Values::new(client_options.iter()));
        let (_, attachments) = compile(client.plugin(), hardware, program, options, self)?;
        // SAFETY: our own child has just written the bytes, with this plugin.
        let loaded = unsafe { client.load_executable(attachments.first().map_or(&[], Vec::as_slice)) };
        loaded.map_err(|error| match error.kind() {
            ErrorKind::Plugin => {
                cannot_isolate(format_args!("the plugin cannot load what it saved: {}", error.full_message()))
            }
            _ => error,
        })
    }

    pub fn compile_for_topology(
        &self,
        topology: &Topology,
        program: &Prepared<'_>,
        options: &Resolved,
    ) -> Result<Compiled> {
        let hardware = match topology.name_and_options() {
            Some((name, options)) => Hardware::Named(name.clone(), wire::Values::new(options.iter())),
            None => Hardware::Saved(topology.serialize().map_err(|error| {
                cannot_isolate(format_args!(
                    "the topology has no name, and cannot be saved: {}",
                    error.full_message()
                ))
            })?),
        };
        let (details, attachments) = compile(topology.plugin(), hardware, program, options, self)?;
        let mut attachments = attachments.into_iter();
        let (saved, optimized) =
            (attachments.next().unwrap_or_default(), attachments.next().unwrap_or_default());
        let details = details
            .ok_or_else(|| Error::new(ErrorKind::Misbehaved, "the compiler's helper gave no program"))?;
        Compiled::from_snapshot(topology, &saved, details.into_snapshot(optimized))
    }
}

type Reply = (Option<messages::Details>, Vec<Vec<u8>>);

fn compile(
    plugin: &Plugin,
    hardware: Hardware,
    program: &Prepared<'_>,
    options: &Resolved,
    Isolated { helper: to_run, limits }: &Isolated,
) -> Result<Reply> {
    Phase::Compiling.begin();
    let handlers = Registry::of(plugin.api(), &gate::enter()?).names();
    let setup = Setup { source: plugin.source().into(), hardware, handlers };
    if limits.max_memory.is_some() && !cfg!(target_os = "linux") {
        return Err(cannot_isolate("only Linux can limit a helper's memory").advise("Leave out max_memory."));
    }
    let (mut idle, attachments) =
        (Helper::take_idle(to_run, plugin, &setup), [program.code(), &options.bytes]);
    loop {
        let was_idle = idle.is_some();
        let mut helper = idle.take().map_or_else(|| Helper::start(to_run, plugin), Ok)?;
        match set_up_and_compile(&mut helper, &setup, &options.mends, &attachments, limits)? {
            Ok((reply, attachments)) => {
                helper.put_back(limits.max_memory);
                return reply.map(|details| (details, attachments)).map_err(wire::Error::into_error);
            }
            // It died while it was idle, and never saw this program.
            Err(crash)
                if was_idle
                    && kind_of(&crash) == ErrorKind::Crashed
                    && crash.phase == Phase::Starting.to_string() => {}
            Err(crash) => {
                return Err(Error::new(kind_of(&crash), format!("in a helper process, {crash}"))
                    .about(plugin.source().path()));
            }
        }
    }
}

fn set_up_and_compile(
    helper: &mut Helper,
    setup: &Setup,
    mends: &[String],
    attachments: &[&[u8]],
    limits: &Isolation,
) -> Result<Answer<Compiler>> {
    if helper.setup.as_ref() != Some(setup) {
        let patience = TIME_TO_START.saturating_add(helper.plugin.source().wait);
        match helper.child.ask(
            &Request::SetUp(setup.clone().into()),
            &[],
            Limits { patience, max_memory: None },
        )? {
            Ok((Ok(_), _)) => helper.setup = Some(setup.clone()),
            Ok((Err(error), _)) => {
                return Err(error.into_error().context("the compiler's helper cannot start"));
            }
            crashed => return Ok(crashed),
        }
    }
    helper.child.ask(
        &Request::Compile(mends.to_vec()),
        attachments,
        Limits { patience: limits.timeout, max_memory: limits.max_memory },
    )
}

fn kind_of(crash: &Crash) -> ErrorKind {
    match crash.ending {
        Ending::Timeout(_) => ErrorKind::TimedOut,
        Ending::MemoryLimit(_) => ErrorKind::OutOfMemory,
        Ending::Signal(_) | Ending::Exit(_) => ErrorKind::Crashed,
    }
}
