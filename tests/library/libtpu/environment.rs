//! What libtpu needs from the process and the machine: its variables, and its lock.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pjrt::{Client, Code, ErrorKind, Plugin, PluginSource};

use super::Tier;
use crate::plugin::environment::{SHARE, assert_refuses};
use crate::support::{Child, assert_error, install, subscribe};

on_both_tiers!(
    every_libtpu_is_recognised,
    variables_that_would_exit_the_process_are_errors,
    well_formed_variables_pass,
    a_reader_of_the_environment_keeps_its_array,
    a_busy_tpu_names_its_holder_and_works_once_that_is_gone,
);

fn every_libtpu_is_recognised(tier: &Tier) {
    tier.in_child_for_each(|name| {
        Plugin::load(name).unwrap();
        assert_eq!(std::env::var(SHARE).unwrap(), "1");
    });
}

fn variables_that_would_exit_the_process_are_errors(tier: &Tier) {
    assert_refuses(&[
        (tier.old, "XLA_FLAGS", "nonsense"),
        (tier.old, "TPU_CHIPS_PER_HOST_BOUNDS", "2x2x1"),
        (tier.old, "TPU_CHIPS_PER_PROCESS_BOUNDS", "0,0,0"),
        (tier.old, "TPU_HOST_BOUNDS", "1,1"),
        (tier.all[0], "TPU_HOST_BOUNDS", "1,1,1,1"),
        (tier.old, "TPU_CHIPS_PER_HOST_BOUNDS", "2,2,1,1"),
        (tier.old, "TPU_PROCESS_BOUNDS", "1,1,99999999999"),
    ]);
}

fn well_formed_variables_pass(tier: &Tier) {
    if Child::case().is_some() {
        assert_eq!(Client::cpu().unwrap().devices().len(), 4);
        Plugin::load(tier.old).unwrap();
        return;
    }
    drop(["cpu", tier.old].map(install));
    let mut child = Child::new("");
    child.0.env("XLA_FLAGS", " --xla_cpu_enable_fast_math=false").env("TPU_CHIPS_PER_HOST_BOUNDS", "2,2,1");
    child.passes();
}

/// A thread inside `getenv` is walking the array, so that must be neither freed nor changed.
fn a_reader_of_the_environment_keeps_its_array(tier: &Tier) {
    unsafe extern "C" {
        static environ: *const usize;
    }
    tier.in_child_for_each(|name| {
        // SAFETY: no other thread of this child uses the environment. The array is now the C library's to free.
        unsafe { std::env::set_var("SET_BY_THE_HOST", "1") };
        // SAFETY: as above.
        let (array, length) = (unsafe { environ }, std::env::vars_os().count() + 1);
        // SAFETY: it has that many entries, with the null at its end, unless this test fails.
        let entries = || unsafe { std::slice::from_raw_parts(array, length) }.to_vec();
        let before = entries();
        Plugin::load(name).unwrap();
        assert_eq!(entries(), before);
        assert_eq!([SHARE, "SET_BY_THE_HOST"].map(|name| std::env::var(name).unwrap()), ["1"; 2]);
    });
}

/// Hold this while any child has `ALLOW_MULTIPLE_LIBTPU_LOAD=0`: libtpu's lock is machine-wide. So is
/// this one, on the folder of its file, which any user can open.
fn reserve_tpu_lock() -> std::fs::File {
    let file = std::fs::File::open("/tmp").unwrap();
    file.lock().unwrap();
    file
}

/// Starts a process that holds libtpu's lock until its standard input closes.
fn start_holder(name: &str) -> std::process::Child {
    let mut command = Child::new(&format!("hold {name}")).0;
    let mut holder = command.env(SHARE, "0").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(holder.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("holding")), "the holder could not load {name}");
    holder
}

fn a_busy_tpu_names_its_holder_and_works_once_that_is_gone(tier: &Tier) {
    let Some(case) = Child::case() else {
        let _reserved = reserve_tpu_lock();
        for (how, name) in tier.all.iter().map(|name| ("retry", *name)).chain([("wait", tier.old)]) {
            install(name);
            let mut child = Child::new(&format!("{how} {name}"));
            child.0.env(SHARE, "0");
            child.passes();
        }
        return;
    };
    let (how, name) = case.split_once(' ').unwrap();
    if how == "hold" {
        Plugin::load(name).unwrap();
        println!("holding");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }

    let holder = start_holder(name);
    let parts = [&format!("the TPU is held by process {} (", holder.id()), "Do not delete"];
    assert_eq!(assert_error(Plugin::load(name), ErrorKind::Busy, &parts).code(), Some(Code::ABORTED));
    assert_eq!(pjrt::stats().plugin_initializations, 0);

    let holder = Arc::new(Mutex::new(holder));
    // `wait` closes its standard input.
    let end_holder = move || assert!(holder.lock().unwrap().wait().unwrap().success());
    let mut source = PluginSource::find(name).unwrap();
    if how == "wait" {
        subscribe(move |line| {
            if line.contains("waiting to try again") {
                end_holder();
            }
        });
        source = source.wait_if_busy(Duration::from_secs(120));
    } else {
        end_holder();
    }
    assert_eq!(source.load().unwrap().topology("v5e:2x2").unwrap().devices().len(), 4);
    assert_eq!(pjrt::stats().plugin_initializations, 1);
}
