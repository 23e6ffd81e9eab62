//! The cache of executables in memory.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};

use pjrt::ErrorKind::{Busy, NotFound, Panicked};
use pjrt::{Error, ExecutableCache};

use super::{HELD_IDENTITY, client};
use crate::support::assert_error;

#[test]
fn racing_threads_compile_each_key_once() {
    let (client, cache, count, start) =
        (client(), ExecutableCache::new(8), AtomicUsize::new(0), Barrier::new(16));
    let get = |key: usize| {
        start.wait();
        cache.get_or_compile(key % 2, || {
            client.compile(HELD_IDENTITY).inspect(|_| _ = count.fetch_add(1, SeqCst))
        })
    };
    let all: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|key| scope.spawn(move || get(key))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap().unwrap()).collect()
    });
    assert!(all[0] != all[1] && (0..16).all(|key| all[key] == all[key % 2]));
    assert_eq!((count.into_inner(), cache.len()), (2, 2));
}

#[test]
fn the_entry_used_longest_ago_leaves() {
    let (executable, cache) = (client().compile(HELD_IDENTITY).unwrap(), ExecutableCache::<String>::new(2));
    for key in ["a", "b", "a", "c"] {
        cache.get_or_compile(key.into(), || Ok(executable.clone())).unwrap();
    }
    assert_eq!(["a", "b", "c"].map(|key| cache.get(key).is_some()), [true, false, true]);
    assert_eq!((cache.remove("a"), cache.len()), (Some(executable.clone()), 1));
    cache.clear();
    let none = ExecutableCache::new(0);
    assert_eq!(none.get_or_compile((), || Ok(executable.clone())).unwrap(), executable);
    assert!(cache.is_empty() && none.is_empty() && executable.delete().unwrap());
}

#[test]
fn a_failure_is_not_kept() {
    let (client, cache) = (client(), ExecutableCache::new(2));
    assert_error(
        cache.get_or_compile(1, || Err(Error::new(NotFound, "on purpose"))),
        NotFound,
        &["on purpose"],
    );
    assert_error(cache.get_or_compile(1, || panic!("on purpose")), Panicked, &["on purpose"]);
    assert_error(cache.get_or_compile_async(1, || panic!("on purpose")).wait(), Panicked, &["on purpose"]);
    assert_error(
        cache.get_or_compile(1, || cache.get_or_compile(1, || unreachable!())),
        Busy,
        &["its own key"],
    );
    let outer = cache.get_or_compile(1, || cache.get_or_compile(2, || client.compile(HELD_IDENTITY)));
    assert_eq!(outer.ok(), cache.get(&2));
}

#[test]
fn tasks_that_wait_for_one_key_do_not_hold_up_another() {
    let (executable, cache) = (client().compile(HELD_IDENTITY).unwrap(), ExecutableCache::new(2));
    let ((release, held), started) = (mpsc::channel(), Arc::new(Barrier::new(2)));
    let own = started.clone();
    let first = cache.get_or_compile_async("slow", move || {
        own.wait();
        Ok(held.recv().unwrap())
    });
    started.wait();
    let waiting: Vec<_> = (0..50).map(|_| cache.get_or_compile_async("slow", || unreachable!())).collect();
    drop(first);
    let quick = executable.clone();
    cache.get_or_compile_async("quick", || Ok(quick)).wait().unwrap();
    release.send(executable.clone()).unwrap();
    assert!(waiting.into_iter().all(|task| task.wait().unwrap() == executable));
    assert!(cache.get_or_compile_async("slow", || unreachable!()).is_ready());
}

#[test]
fn compilations_that_would_wait_for_each_other_are_refused() {
    let (executable, cache, both) =
        (client().compile(HELD_IDENTITY).unwrap(), ExecutableCache::new(2), Barrier::new(2));
    let crossed = |key: bool| {
        let other = || cache.get_or_compile(!key, || Err(Error::new(Busy, "the other has failed")));
        cache.get_or_compile(key, || (both.wait(), other()).1)
    };
    std::thread::scope(|scope| {
        for thread in [true, false].map(|key| scope.spawn(move || crossed(key))) {
            assert_error(thread.join().unwrap(), Busy, &[]);
        }
    });
    let warm_up = || {
        let (own, cache) = (executable.clone(), cache.clone());
        executable.schedule(move |_| cache.get_or_compile(true, || Ok(own))).wait()
    };
    assert_error(cache.get_or_compile(true, warm_up), Busy, &["blocking call"]);
}

#[test]
fn tasks_share_one_failure_and_an_abandoned_key_is_not_compiled() {
    crate::support::in_child(&["cpu"], || {
        let (executable, cache) = (client().compile(HELD_IDENTITY).unwrap(), ExecutableCache::new(2));
        let gate = Arc::new(std::sync::RwLock::new(()));
        let closed = gate.write().unwrap();
        let fail = |key: usize| {
            let gate = gate.clone();
            cache.get_or_compile_async(key, move || {
                Err(Error::new(NotFound, format!("{:?}", (gate.read().is_ok(), std::time::Instant::now()))))
            })
        };
        // These fill the compiler's queue, however many cores there are.
        let (_others, same): (Vec<_>, Vec<_>) = ((1..=16).map(fail).collect(), [0; 20].map(fail).into());
        drop(cache.get_or_compile_async(100, || std::process::abort()));
        let queued = cache.get_or_compile_async(101, || std::process::abort());
        cache.get_or_compile(101, || Ok(executable.clone())).unwrap();
        assert_eq!(queued.wait().unwrap(), executable);
        let last = fail(102);
        drop(closed);
        let messages: std::collections::HashSet<_> =
            same.into_iter().map(|task| task.wait().unwrap_err().to_string()).collect();
        assert!(messages.len() == 1 && last.wait().is_err());
    });
}
