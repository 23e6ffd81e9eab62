//! libtpu's start-up, with no chips. Each body is a test on our stand-in for it, and under `.ci/tpu` another on the real ones.
//!
//! Both change the process that loads them, so each test does that in a child.

#[macro_export]
macro_rules! on_both_tiers {
    ($($body:ident),* $(,)?) => {
        mod stand_in {$(
            #[test]
            fn $body() {
                $crate::support::with_stand_in(|| super::$body(&$crate::libtpu::STAND_INS));
            }
        )*}

        #[cfg(feature = "tpu-tests")]
        mod real {$(
            #[test]
            fn $body() {
                super::$body(&$crate::libtpu::REAL);
            }
        )*}
    };
}

mod environment;
mod signals;
mod start_up;

use crate::support::{Child, STAND_IN, install};

/// The plugins that a body is run on.
pub struct Tier {
    /// Oldest first. The name `tpu` means the last.
    pub all: &'static [&'static str],
    /// The version of each one's API.
    pub minor_versions: &'static [i32],
    /// The one of API 0.73, which aborts when two threads initialise it.
    pub old: &'static str,
}

pub const STAND_INS: Tier = Tier { all: &[STAND_IN], minor_versions: &[73], old: STAND_IN };

#[cfg(feature = "tpu-tests")]
pub const LIBTPUS: [&str; 3] = ["tpu@0.0.1", "tpu@0.0.19", "tpu@0.0.55"];
#[cfg(feature = "tpu-tests")]
pub const REAL: Tier = Tier { all: &LIBTPUS, minor_versions: &[55, 73, 120], old: LIBTPUS[1] };

impl Tier {
    /// Runs `body` in a fresh process for each plugin, and gives it that one's name.
    #[track_caller]
    pub fn in_child_for_each(&self, body: impl FnOnce(&str)) {
        if let Some(name) = Child::case() {
            return body(&name);
        }
        for name in self.all {
            install(name);
            Child::new(name).passes();
        }
    }
}
