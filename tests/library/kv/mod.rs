//! One contract for every store. The stores that need a server run it from `servers`.

pub mod bridge;
pub mod contract;

use crate::support::{assert_error, clean, in_child, run, scratch};

#[test]
fn memory() {
    let store = pjrt::kv::open("memory://").unwrap();
    contract::all(&store, &store);
}

#[test]
fn file() {
    let folder = scratch();
    let open = |url: String| pjrt::kv::open(&url).unwrap();
    let url = format!("file://{}/made/for/us", folder.path().display());
    contract::all(&open(url.clone()), &open(url.replace(' ', "%20").replace("file", "FILE")));
    let names =
        |path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>();
    assert_eq!(names(folder.path().to_owned()), ["made"], "a key was taken for a path");
    assert_eq!(names(folder.path().join("made/for/us")), ["v1"], "a key was taken for a path");
}

/// Written out by hand, so that a change to the store cannot move it along.
#[test]
fn file_format_1_opens() {
    let folder = scratch();
    std::fs::create_dir(folder.path().join("v1")).unwrap();
    std::fs::write(folder.path().join("v1/a%2f%42"), b"\x03\0\0\0a/Bvalue").unwrap();
    let store = pjrt::kv::open(&format!("file://{}", folder.path().display())).unwrap();
    assert_eq!(
        (store.list("").unwrap(), store.try_get("a/B").unwrap()),
        (vec!["a/B".into()], Some(b"value".into()))
    );
}

#[test]
fn a_pipe_is_not_read_as_a_certificate() {
    let folder = scratch();
    let pipe = folder.path().join("pipe");
    run(clean("mkfifo").arg(&pipe)).exits(0);
    for scheme in ["etcds", "rediss"] {
        let store = pjrt::kv::open(&format!("{scheme}://127.0.0.1?ca={}", pipe.display()));
        assert_error(store, pjrt::ErrorKind::InvalidArgument, &["regular PEM file"]);
    }
}

#[cfg(feature = "stores")]
#[test]
fn the_grpc_thread_cannot_die_of_sigpipe() {
    in_child(&[], || {
        let _store = pjrt::kv::open("etcd://127.0.0.1").unwrap();
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let mut states =
            threads.map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).unwrap());
        let state = states.find(|state| state.contains("pjrt-grpc")).unwrap();
        let blocked = state.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        assert_ne!(u64::from_str_radix(blocked.trim(), 16).unwrap() & 1 << (libc::SIGPIPE - 1), 0);
    });
}
