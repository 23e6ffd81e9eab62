//! Runs a test's body in a fresh process, by running this binary again for that one test.

use std::process::Command;

use super::{Ran, clean, run};

const CASE: &str = "TEST_CHILD_CASE";

/// A fresh process for the current test.
pub struct Child(pub Command);

impl Child {
    /// In a child, the case that its parent gave it.
    pub fn case() -> Option<String> {
        std::env::var(CASE).ok()
    }

    /// Call this on the test's own thread, which is named after the test.
    pub fn new(case: &str) -> Self {
        let mut child = Self::as_parent();
        child.0.env(CASE, case);
        child
    }

    /// A process that has no case, and so starts the test's children itself.
    pub fn as_parent() -> Self {
        let mut command = clean(std::env::current_exe().unwrap());
        let test = std::thread::current().name().unwrap().to_owned();
        command.args([&test, "--exact", "--nocapture", "--include-ignored"]);
        Self(command)
    }

    /// Has another program, with its arguments, start the process.
    #[cfg(all(feature = "server-tests", target_arch = "x86_64"))]
    pub fn under(self, launcher: &[&str]) -> Self {
        let mut command = clean(launcher[0]);
        command.args(&launcher[1..]).arg(self.0.get_program()).args(self.0.get_args());
        command.envs(self.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self(command)
    }

    #[track_caller]
    pub fn passes(&mut self) -> Ran {
        let ran = run(&mut self.0).exits(0);
        assert!(ran.stdout.contains("1 passed"), "the child ran no test:\n{}", ran.stdout);
        ran
    }
}

/// Runs `body` in a fresh process in which `plugins` can be loaded by name.
#[track_caller]
pub fn in_child(plugins: &[&str], body: impl FnOnce()) {
    if Child::case().is_some() {
        return body();
    }
    plugins.iter().for_each(|plugin| drop(super::install(plugin)));
    Child::new("").passes();
}
