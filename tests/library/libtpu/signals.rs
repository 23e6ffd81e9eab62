//! libtpu takes over signals as it loads, and the host gets its own back.

use std::os::unix::process::ExitStatusExt;

use pjrt::PluginSource;

use super::Tier;
use crate::process::signals::{handle, reaches_our_handler};
use crate::support::{Child, Ran, assert_contains, install, run};

on_both_tiers!(
    the_host_s_handlers_survive,
    default_actions_survive,
    the_host_can_leave_the_signals_to_libtpu,
    a_stack_overflow_is_still_reported_by_rust,
);

fn use_libtpu(source: PluginSource) {
    source.load().unwrap().topology("v5e:2x2").unwrap();
}

fn with_each_libtpu(tier: &Tier, body: fn(PluginSource), check: fn(Ran)) {
    if let Some(name) = Child::case() {
        return body(PluginSource::find(&name).unwrap());
    }
    for name in tier.all {
        install(name);
        check(run(&mut Child::new(name).0));
    }
}

fn the_host_s_handlers_survive(tier: &Tier) {
    let body = |source| {
        let signals = [libc::SIGTERM, libc::SIGHUP, libc::SIGPIPE, libc::SIGPROF];
        signals.into_iter().for_each(handle);
        use_libtpu(source);
        assert_eq!(signals.map(reaches_our_handler), [true; 4]);
    };
    with_each_libtpu(tier, body, |ran| assert_contains(ran.exits(0).stdout, &["1 passed"]));
}

/// Returns which of some signals that libtpu takes had their default action, and resets them.
fn have_defaults() -> [bool; 3] {
    // SAFETY: it takes only numbers.
    let is_default = |signal| unsafe { libc::signal(signal, libc::SIG_DFL) } == libc::SIG_DFL;
    [libc::SIGTERM, libc::SIGABRT, libc::SIGFPE].map(is_default)
}

fn default_actions_survive(tier: &Tier) {
    let body = |source| {
        have_defaults();
        use_libtpu(source);
        assert_eq!(have_defaults(), [true; 3]);
    };
    with_each_libtpu(tier, body, |ran| assert_contains(ran.exits(0).stdout, &["1 passed"]));
}

fn the_host_can_leave_the_signals_to_libtpu(tier: &Tier) {
    let body = |source: PluginSource| {
        have_defaults();
        use_libtpu(source.restore_signal_handlers(false));
        assert_eq!(have_defaults(), [false; 3]);
    };
    with_each_libtpu(tier, body, |ran| assert_contains(ran.exits(0).stdout, &["1 passed"]));
}

fn a_stack_overflow_is_still_reported_by_rust(tier: &Tier) {
    fn recurse(depth: u64) -> u64 {
        let frame = std::hint::black_box([depth; 64]);
        if frame[0] == u64::MAX { 0 } else { recurse(depth + 1) + frame[1] }
    }
    let body = |source| {
        use_libtpu(source);
        recurse(0);
    };
    with_each_libtpu(tier, body, |ran| {
        assert_contains(&ran.stderr, &["has overflowed its stack"]);
        assert_eq!(ran.status.signal(), Some(libc::SIGABRT));
    });
}
