//! The instruction sets that this processor has, and those that a saved executable needs.
//!
//! They have the names of Linux's `/proc/cpuinfo`, and are read where XLA's compiler reads them.

#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(not(target_arch = "x86_64"))]
use other as arch;
#[cfg(target_arch = "x86_64")]
use x86 as arch;

pub(super) use arch::lacks;

use crate::{Error, Result};

/// The flag that keeps the compiler to an older processor's instructions.
pub(crate) const MAX_ISA: &str = "xla_cpu_max_isa";

/// The compiler only logs a value that it does not know, and aborts on one of another architecture.
pub(super) fn check_level(max_isa: &str) -> Result<()> {
    if max_isa.is_empty() || arch::LEVELS.contains(&&*max_isa.to_uppercase()) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{MAX_ISA} is {max_isa:.60?}, which is not an instruction set of this architecture"
    ))
    .advise(format!("Give one of {}.", arch::LEVELS.join(", "))))
}

/// Returns the architecture and the instruction sets that code from this machine needs, in order.
///
/// `max_isa` is the value of [`MAX_ISA`] that it was compiled with. `saved` is the plugin's form of it, if there is one yet.
pub(super) fn features(max_isa: &str, saved: Option<&[u8]>) -> Vec<String> {
    let mut features = arch::features(&max_isa.to_uppercase(), saved);
    features.push(std::env::consts::ARCH.into());
    features.sort();
    features
}

#[cfg(not(target_arch = "x86_64"))]
mod other {
    use once_cell::sync::Lazy;

    pub const LEVELS: [&str; 3] = ["NEON", "SVE", "SVE2"];

    static HERE: Lazy<Vec<String>> = Lazy::new(|| {
        let all = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let line = all.lines().find(|line| line.starts_with("Features")).unwrap_or_default();
        line.split_once(':').unwrap_or_default().1.split_whitespace().map(str::to_owned).collect()
    });

    pub fn features(max_isa: &str, _: Option<&[u8]>) -> Vec<String> {
        let is_off = |name: &&String| match max_isa {
            "NEON" => name.starts_with("sve"),
            "SVE" => *name == "sve2",
            _ => false,
        };
        HERE.iter().filter(|name| !is_off(name)).cloned().collect()
    }

    pub fn lacks(name: &str) -> bool {
        name != std::env::consts::ARCH && !HERE.iter().any(|own| own == name)
    }
}
