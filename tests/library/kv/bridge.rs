//! A store as a plugin sees it, through the three callbacks.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use pjrt::kv::Store;
use pjrt::{Client, Code, Error, ErrorKind, Job};

use crate::support::{Fake, assert_contains, assert_error, in_child, memory, probe};

const ROOM: usize = 1 << 20;

/// Has the plugin call the store of its latest client.
#[derive(Clone, Copy)]
struct Remote(unsafe extern "C" fn(u8, *const u8, usize, i32, &mut [u8; ROOM], &mut usize) -> u32);

type Reply = Result<Vec<u8>, (u32, String)>;

impl Remote {
    fn of(fake: &Fake) -> Self {
        // SAFETY: the field has its signature in kv.rs.
        Self(unsafe { fake.symbol("fake_store_request") })
    }

    fn request(self, verb: u8, key: &[u8], value: &[u8], timeout: i32) -> Reply {
        let (mut buffer, mut size) = (vec![0; ROOM], value.len());
        buffer[..size].copy_from_slice(value);
        let room = buffer.first_chunk_mut().unwrap();
        // SAFETY: the key has this length.
        let code = unsafe { self.0(verb, key.as_ptr(), key.len(), timeout, room, &mut size) };
        buffer.truncate(size);
        if code == 0 { Ok(buffer) } else { Err((code, String::from_utf8(buffer).unwrap())) }
    }

    fn put(self, key: &str, value: &[u8]) -> Reply {
        self.request(b'p', key.as_bytes(), value, 0)
    }

    fn get(self, key: &str, timeout: i32) -> Reply {
        self.request(b'g', key.as_bytes(), &[], timeout)
    }

    fn try_get(self, key: &str) -> Reply {
        self.request(b't', key.as_bytes(), &[], 0)
    }
}

#[track_caller]
fn assert_fails(reply: Reply, code: Code, words: &str) {
    let (number, message) = reply.unwrap_err();
    assert_eq!(number, code.number(), "{message}");
    assert_contains(message, &[words]);
}

fn client_on(store: &Arc<dyn Store>) -> (Fake, Client, Remote) {
    let fake = Fake::new(&[]);
    let client = fake.load().unwrap().client().store(store.clone()).build().unwrap();
    let remote = Remote::of(&fake);
    (fake, client, remote)
}

#[test]
fn the_store_answers_after_the_client_is_made() {
    let store = memory();
    let (_fake, _client, plugin) = client_on(&store);
    assert_fails(plugin.try_get("absent"), Code::NOT_FOUND, "\"absent\"");
    assert_fails(plugin.get("absent", 0), Code::DEADLINE_EXCEEDED, "\"absent\"");
    for (key, value) in [("empty", vec![]), ("bin\0ary é", (0..=255).collect()), ("large", vec![7; ROOM])] {
        plugin.put(key, &value).unwrap();
        assert_fails(plugin.put(key, b"again"), Code::ALREADY_EXISTS, "already exists");
        for reply in [plugin.try_get(key), plugin.try_get(key), plugin.get(key, 0)] {
            assert_eq!(reply.unwrap(), value);
        }
        assert_eq!(store.try_get(&format!("fake:{key}")).unwrap(), Some(value));
    }
    assert_fails(plugin.request(b't', b"\xff", &[], 0), Code::INVALID_ARGUMENT, "not UTF-8");
    assert_fails(plugin.put("", b""), Code::INVALID_ARGUMENT, "empty");
}

#[test]
fn gets_are_served_at_the_same_time() {
    let (fake, store, all_inside) = (Fake::new(&[]), memory(), Barrier::new(8));
    (1..8).for_each(|node| store.put(&format!("fake:local_topology/fake/{node}"), b".").unwrap());
    let gated = probe(&store, move |request| {
        if request.verb == "get" {
            all_inside.wait();
        }
        Ok(())
    });
    fake.load().unwrap().client().store(gated).node(0, 8).build().unwrap();
    assert_eq!(store.try_get("fake:global_topology/fake").unwrap().unwrap(), b"<0>.......");
}

/// The sanitizers catch a value that is freed twice.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn values_are_freed() {
    in_child(&[], || {
        let (_fake, _client, plugin) = client_on(&memory());
        plugin.put("large", &vec![1; ROOM]).unwrap();
        let in_use = || {
            // SAFETY: it has no preconditions.
            let heap = unsafe { libc::mallinfo() };
            heap.uordblks + heap.hblkhd
        };
        let before = in_use();
        for _ in 0..50 {
            plugin.get("large", 0).and(plugin.try_get("large")).unwrap();
        }
        assert!(in_use() - before < 10 << 20);
    });
}

#[test]
fn the_jobs_timeout_limits_only_start_up_and_a_negative_one_is_no_limit() {
    let (fake, (seen, timeouts)) = (Fake::new(&[]), mpsc::channel());
    let store = probe(&memory(), move |request| {
        if request.verb == "get" {
            seen.send(request.timeout).unwrap();
        }
        Ok(())
    });
    let job = Job::builder().store(store).node(0, 1).timeout(Duration::from_secs(7)).join().unwrap();
    let _client = fake.load().unwrap().client().job(&job).build().unwrap();
    for timeout in [-1, i32::MIN, 9000] {
        Remote::of(&fake).get("global_topology/fake", timeout).unwrap();
    }
    let expected = [Duration::from_secs(7), Duration::MAX, Duration::MAX, Duration::from_secs(9)];
    assert_eq!(timeouts.try_iter().collect::<Vec<_>>(), expected);
}

#[test]
fn an_error_or_a_panic_becomes_a_pjrt_error() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            // This second payload is leaked on purpose, so it has no size.
            std::panic::resume_unwind(Box::new(()));
        }
    }
    let store = probe(&memory(), |request| match request.key {
        key if key.contains("error") => Err(Error::store("out of tape")),
        key if key.contains("panic") => panic!("out of {}", "order"),
        key if key.contains("bomb") => std::panic::panic_any(Bomb),
        _ => Ok(()),
    });
    for (key, words) in [("error", "out of tape"), ("panic", "panicked: out of order"), ("bomb", "panicked")]
    {
        let (fake, client, plugin) = client_on(&store);
        for reply in [plugin.put(key, b""), plugin.get(key, -1), plugin.try_get(key)] {
            assert_fails(reply, Code::INTERNAL, words);
        }
        let built = client.plugin().client().store(store.clone()).key_prefix(key).build();
        assert_eq!(assert_error(built, ErrorKind::Plugin, &[words]).code(), Some(Code::INTERNAL));
        drop(client);
        assert_eq!(fake.count("alive"), 0);
    }
}

#[test]
fn the_try_get_after_a_conflict_cannot_fail() {
    let (store, reads) = (memory(), Mutex::new(0));
    store.put("fake:taken", b"first").unwrap();
    let (_fake, _client, plugin) = client_on(&probe(&store, move |request| {
        let mut reads = reads.lock().unwrap();
        *reads += usize::from(request.verb == "try_get");
        if request.verb == "try_get" && *reads > 1 { Err(Error::store("gone")) } else { Ok(()) }
    }));
    assert_fails(plugin.put("taken", b""), Code::ALREADY_EXISTS, "already exists");
    assert_eq!(plugin.try_get("taken").unwrap(), b"first");
    assert_fails(plugin.put("taken", b""), Code::INTERNAL, "gone");
}

#[test]
fn the_store_lives_exactly_as_long_as_the_client() {
    let store = memory();
    let (fake, client, plugin) = client_on(&store);
    let (weak, device, (sender, last_reply)) =
        (Arc::downgrade(&store), client.devices().remove(0), mpsc::channel());
    drop((store, client));
    fake.during("PJRT_Client_Destroy", move || sender.send(plugin.put("farewell", b"")).unwrap());
    assert_eq!(weak.strong_count(), 1);
    drop(device);
    last_reply.try_recv().unwrap().unwrap();
    assert_eq!(weak.strong_count(), 0);
    for late in [plugin.put("late", b""), plugin.get("late", -1), plugin.try_get("late")] {
        assert_fails(late, Code::INTERNAL, "has been destroyed");
    }
    assert_eq!(fake.count("alive"), 0);
}

#[test]
fn the_last_handle_may_be_dropped_inside_a_callback() {
    let (slot, (alive, store_dropped)) = (Arc::new(Mutex::new(None)), mpsc::channel::<()>());
    let held = slot.clone();
    let (fake, client, plugin) = client_on(&probe(&memory(), move |_| {
        let _ = &alive;
        drop(held.lock().unwrap().take());
        Ok(())
    }));
    *slot.lock().unwrap() = Some(client);
    // A real plugin's destructor waits like this for the thread that is in the callback.
    let (returned, callback_over) = mpsc::channel();
    fake.during("PJRT_Client_Destroy", move || callback_over.recv().unwrap());
    plugin.put("key", b"").unwrap();
    returned.send(()).unwrap();
    store_dropped.recv().unwrap_err();
    assert_eq!(fake.count("destroyed Client"), 1);
}

#[test]
fn each_client_of_a_job_has_its_own_keys() {
    let (fake, job) = (Fake::new(&[]), Job::builder().store(memory()).node(0, 1).join().unwrap());
    let builder = || fake.load().unwrap().client();
    for builder in [builder(), builder(), builder().key_prefix("é/"), builder().key_prefix("é/")] {
        builder.job(&job).build().unwrap();
    }
    let keys = job.store().list("").unwrap();
    let prefixes: Vec<_> = keys.iter().filter_map(|key| key.strip_suffix("global_topology/fake")).collect();
    assert_eq!(prefixes, ["fake:#1:", "fake:", "é/#1:", "é/"]);
}

#[test]
fn a_bad_node_or_prefix_is_refused_before_the_call() {
    let (fake, job) = (Fake::new(&[]), Job::builder().store(memory()).node(0, 1).join().unwrap());
    let bare = || fake.load().unwrap().client();
    let stored = || bare().store(memory());
    for (builder, words) in [
        (bare().node(0, 2), "no key-value store"),
        (bare().option("num_nodes", 2), "no key-value store"),
        (bare().option("node_id", 1), "no node 1 in a job of 1"),
        (stored().node(2, 2), "no node 2 in a job of 2"),
        (stored().node(0, 0), "no node 0 in a job of 0"),
        (stored().node(0, usize::MAX), "no node 0"),
        (stored().node(0, 2).option("node_id", 1), "contradict"),
        (stored().key_prefix("a\0b"), "cannot be a key prefix"),
        (stored().key_prefix("a".repeat(9000)), "cannot be a key prefix"),
        (stored().job(&job), "only the job"),
        (bare().job(&job).node(1, 2), "only the job"),
    ] {
        assert_error(builder.build(), ErrorKind::InvalidArgument, &[words]);
    }
    assert_eq!(fake.count("calls PJRT_Client_Create"), 0);
}
