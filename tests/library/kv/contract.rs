//! What every store promises. `a` and `b` are two connections to one empty store.

use std::sync::Arc;
use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::kv::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Store};

use crate::support::assert_error;

pub const LONG: Duration = Duration::from_secs(120);

pub fn all(a: &Arc<dyn Store>, b: &Arc<dyn Store>) {
    let (a, b) = (&**a, &**b);
    a_key_is_written_once(a, b);
    one_of_many_writers_wins(a, b);
    waiters_are_woken(a, b);
    keys_are_opaque(a, b);
    list_and_delete_go_by_text(a, b);
    values_are_binary_up_to_the_limit(a, b);
}

fn a_key_is_written_once(a: &dyn Store, b: &dyn Store) {
    assert_eq!(b.try_get("once").unwrap(), None);
    for timeout in [Duration::ZERO, Duration::from_millis(30)] {
        assert_error(b.get("once", timeout), ErrorKind::TimedOut, &["\"once\"", &b.address()]);
    }
    a.put("once", b"first").unwrap();
    for (store, value) in [(a, &b"first"[..]), (b, b"first"), (b, b"second")] {
        assert_error(store.put("once", value), ErrorKind::AlreadyExists, &["already exists"]);
    }
    for timeout in [Duration::ZERO, LONG, Duration::MAX] {
        assert_eq!(b.get("once", timeout).unwrap(), b"first");
    }
}

fn one_of_many_writers_wins(a: &dyn Store, b: &dyn Store) {
    for round in 0..10 {
        let key = &format!("race{round}");
        let winners: Vec<u8> = std::thread::scope(|scope| {
            let write =
                |id: u8| scope.spawn(move || [a, b][usize::from(id % 2)].put(key, &[id]).ok().map(|()| id));
            [0, 1, 2, 3, 4, 5, 6, 7]
                .map(write)
                .into_iter()
                .filter_map(|thread| thread.join().unwrap())
                .collect()
        });
        assert_eq!(Some(winners), a.try_get(key).unwrap());
    }
}

fn waiters_are_woken(a: &dyn Store, b: &dyn Store) {
    std::thread::scope(|scope| {
        for id in 0..32_u8 {
            let timeout = [LONG, Duration::MAX][usize::from(id % 2)];
            scope.spawn(move || assert_eq!(b.get(&format!("wait{}", id / 2), timeout).unwrap(), [id / 2]));
        }
        // Through the waiters' own connection too: they must not block it.
        (0..16_u8).rev().for_each(|id| [a, b][usize::from(id % 2)].put(&format!("wait{id}"), &[id]).unwrap());
    });
}

fn keys_are_opaque(a: &dyn Store, b: &dyn Store) {
    let long = "é".repeat(2000);
    let mut keys = [
        "../x",
        "..",
        ".",
        "two words",
        "é",
        "e\u{301}",
        "Case",
        "case",
        "a",
        "a/b",
        "a%2fb",
        "*?[x]\\",
        "-n\r\n",
    ]
    .map(String::from)
    .to_vec();
    keys.extend([format!("{long}1"), format!("{long}2")]);
    keys.iter().for_each(|key| a.put(key, key.as_bytes()).unwrap());
    let listed = b.list("").unwrap();
    for key in &keys {
        assert_eq!(b.try_get(key).unwrap().as_deref(), Some(key.as_bytes()));
        assert!(listed.contains(key), "{key:?} is not listed");
    }
    assert_eq!(
        (b.list(&long).unwrap().len(), b.list("*?[").unwrap().len(), b.list("?").unwrap().len()),
        (2, 1, 0)
    );
    // XLA's service would take these for one key, so there they are refused.
    for key in ["/s/t", "s//t", "s/t/", "s/t\0"] {
        match a.address().starts_with("xla://") {
            true => drop(assert_error(a.put(key, b""), ErrorKind::InvalidArgument, &[])),
            false => assert_eq!((a.put(key, b"").unwrap(), b.try_get("s/t").unwrap()), ((), None)),
        }
    }
    assert_error(a.put("", b""), ErrorKind::InvalidArgument, &["empty"]);
    assert_error(a.try_get(&"k".repeat(MAX_KEY_BYTES + 1)), ErrorKind::InvalidArgument, &["too long"]);
}

fn list_and_delete_go_by_text(a: &dyn Store, b: &dyn Store) {
    ["dir/z", "dir", "dir/a/b", "dirt", "dis"].iter().for_each(|key| a.put(key, b"old").unwrap());
    assert_eq!(b.list("dir").unwrap(), ["dir", "dir/a/b", "dir/z", "dirt"]);
    assert_eq!(b.list("dir/").unwrap(), ["dir/a/b", "dir/z"]);
    // XLA's service would take the keys under it too, so there it is refused.
    if a.address().starts_with("xla://") {
        assert_error(a.delete("dir"), ErrorKind::Unsupported, &["\"dir/z\""]);
        a.delete_prefix("dir").unwrap();
        ["dir/z", "dir/a/b", "dirt"].iter().for_each(|key| a.put(key, b"old").unwrap());
    }
    for _twice in 0..2 {
        a.delete("dir").unwrap();
    }
    assert_eq!(b.list("dir").unwrap(), ["dir/a/b", "dir/z", "dirt"]);
    b.put("dir", b"new").unwrap();
    assert_eq!(a.get("dir", LONG).unwrap(), b"new");
    a.delete_prefix("dir/").unwrap();
    assert_eq!(b.list("di").unwrap(), ["dir", "dirt", "dis"]);
}

fn values_are_binary_up_to_the_limit(a: &dyn Store, b: &dyn Store) {
    let pattern: Vec<u8> = (0..=250).rev().collect();
    let bytes = pattern.repeat(MAX_VALUE_BYTES / pattern.len() + 1);
    for length in [0, 251, (2 << 20) + 1, MAX_VALUE_BYTES] {
        let key = format!("value{length}");
        a.put(&key, &bytes[..length]).unwrap();
        assert!(b.get(&key, LONG).unwrap() == bytes[..length], "{length} bytes came back changed");
        assert_eq!(b.list("value").unwrap(), [&*key]);
        a.delete(&key).unwrap();
    }
    assert_error(a.put("too large", &bytes[..=MAX_VALUE_BYTES]), ErrorKind::InvalidArgument, &["128 MiB"]);
}
