//! Buffers and events in states that a real plugin does not hold still for.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use pjrt::{Client, Code, ErrorKind, Event};

use crate::support::{Fake, assert_error, eventually};

const VALUES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const PROGRAM: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";

fn start(faults: &[&str]) -> (Fake, Client) {
    let fake = Fake::new(faults);
    let client = fake.load().unwrap().client().build().unwrap();
    (fake, client)
}

/// Polls once, with a waker that runs `body`.
fn on_wake(event: &mut Event, body: impl FnOnce() + Send + 'static) {
    struct Once(Mutex<Option<Box<dyn FnOnce() + Send>>>);
    impl Wake for Once {
        fn wake(self: Arc<Self>) {
            let body = self.0.lock().unwrap().take();
            body.unwrap()();
        }
    }
    let waker = Waker::from(Arc::new(Once(Mutex::new(Some(Box::new(body))))));
    assert!(Pin::new(event).poll(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn nothing_is_ready_before_the_work_ends() {
    let (fake, client) = start(&["hold-events"]);
    let buffer = client.buffer(&VALUES, [4]).unwrap();
    let (mut event, download) = (buffer.ready().unwrap(), buffer.download::<f32>().unwrap());
    let (send, told) = mpsc::channel();
    let woken = send.clone();
    on_wake(&mut event, move || woken.send(()).unwrap());
    buffer.ready().unwrap().on_ready(move |_| send.send(()).unwrap());
    assert!(!event.is_ready() && !download.is_ready() && told.try_recv().is_err());
    assert!(event.wait_timeout(Duration::from_millis(1)).is_none());
    fake.release_events();
    assert!(event.is_ready() && download.is_ready());
    assert_eq!((download.wait().unwrap(), told.iter().count()), (VALUES.into(), 2));
    assert_eq!(fake.count("calls PJRT_Event_Error"), 0);
}

#[test]
fn a_device_is_waited_for_until_its_run_its_copy_or_its_upload_has_ended() {
    for kind in ["run", "copy", "take"] {
        let (fake, client) = start(&["devices 2"]);
        let [idle, busy] = &client.devices()[..] else { panic!() };
        let (idle, busy) = if kind == "run" { (busy, idle) } else { (idle, busy) };
        let x = client.buffer(&VALUES, [4]).unwrap();
        fake.set(&["devices 2", "hold-events"]);
        match kind {
            "run" => drop(client.compile(PROGRAM).unwrap().run([&x]).unwrap()),
            "copy" => drop(x.copy_to(busy).unwrap()),
            _ => drop(client.upload([4]).to(busy).take(VALUES).unwrap()),
        }
        idle.synchronize().unwrap();
        let (send, ended) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| send.send(busy.synchronize()));
            assert!(ended.recv_timeout(Duration::from_millis(50)).is_err(), "{kind}");
            fake.release_events();
            ended.recv().unwrap().unwrap();
        });
    }
}

#[test]
fn a_layout_that_the_plugin_ignores_is_an_error() {
    let ((_fake, client), by_columns) = (start(&[]), pjrt::Layout::column_major(2));
    let upload = client.upload([2, 2]).layout(&by_columns).copy(&VALUES);
    assert_error(upload, ErrorKind::Unsupported, &["the plugin cannot take f32[2,2] in the order [0, 1]"]);
}

#[test]
fn a_dropped_download_keeps_its_memory_and_its_client_until_the_late_write() {
    for faults in [&["hold-events"][..], &["hold-events", "fail PJRT_Event_OnReady 13"]] {
        let (fake, client) = start(faults);
        drop(client.buffer(&VALUES, [4]).unwrap().download::<f32>());
        drop(client);
        let canary = vec![0.0_f32; 4];
        assert_eq!(fake.count("destroyed Client"), 0);
        fake.release_events();
        assert_eq!(std::hint::black_box(canary), [0.0; 4]);
        eventually("everything is released", || fake.count("alive") == 0);
    }
}

#[test]
fn lent_memory_is_kept_for_as_long_as_the_plugin_may_read_it() {
    let (fake, client) = start(&["hold-events"]);
    let [taken, shared] = [(); 2].map(|()| Arc::<[f32]>::from(VALUES));
    let copy = client.upload([4]).take(taken.clone()).unwrap();
    let alias = client.upload([4]).zero_copy(shared.clone()).unwrap();
    assert_eq!([&taken, &shared].map(Arc::strong_count), [2, 2]);
    fake.release_events();
    eventually("the copied memory is released", || Arc::strong_count(&taken) == 1);
    assert_eq!([&copy, &alias].map(|buffer| buffer.to_vec::<f32>().unwrap()), [VALUES; 2]);
    assert_eq!(Arc::strong_count(&shared), 2);
    drop(alias);
    eventually("the shared memory is released", || Arc::strong_count(&shared) == 1);
}

#[test]
fn a_waker_cannot_block_the_plugin_even_behind_another_reader() {
    let (fake, client) = start(&["hold-events"]);
    let mut first = client.scalar(0).unwrap().ready().unwrap();
    let second = Arc::new(client.buffer(&VALUES, [4]).unwrap());
    let ((send, refused), (waiting, is_waiting)) = (mpsc::channel(), mpsc::channel());
    let buffer = second.clone();
    on_wake(&mut first, move || {
        let event = buffer.ready().unwrap();
        send.send([buffer.wait(), event.wait(), buffer.to_vec::<f32>().map(drop)]).unwrap();
    });
    fake.during("PJRT_Event_Await", move || waiting.send(()).unwrap());
    let reader = std::thread::spawn(move || second.to_vec::<f32>());
    is_waiting.recv().unwrap();
    fake.release_events();
    for outcome in refused.recv().unwrap() {
        assert_error(outcome, ErrorKind::Busy, &["plugin's own threads", "on_ready"]);
    }
    assert_eq!(reader.join().unwrap().unwrap(), VALUES);
}

#[test]
fn the_last_client_handle_is_not_destroyed_on_the_plugins_thread() {
    let (fake, client) = start(&["hold-events"]);
    let mut event = client.scalar(0).unwrap().ready().unwrap();
    on_wake(&mut event, move || drop(client));
    let (send, destroyer) = mpsc::channel();
    fake.during("PJRT_Client_Destroy", move || send.send(std::thread::current().id()).unwrap());
    fake.release_events();
    assert_ne!(destroyer.recv().unwrap(), std::thread::current().id());
    eventually("everything is released", || fake.count("alive") == 0);
}

#[test]
fn a_panic_in_a_waker_or_a_callback_is_contained() {
    let (fake, client) = start(&["hold-events"]);
    let buffer = client.scalar(0).unwrap();
    let mut event = buffer.ready().unwrap();
    on_wake(&mut event, || panic!("as planned"));
    buffer.ready().unwrap().on_ready(|_| panic!("as planned"));
    fake.release_events();
    let (send, receive) = mpsc::channel();
    event.on_ready(move |outcome| send.send(outcome).unwrap());
    receive.recv().unwrap().unwrap();
}

#[test]
fn memory_off_the_cpu_is_copied_and_never_viewed() {
    for fault in [
        "off-cpu",
        "padded",
        "null-slot PJRT_Buffer_IsOnCpu",
        "fail PJRT_Buffer_OpaqueDeviceMemoryDataPointer 12",
    ] {
        let (fake, client) = start(&[fault]);
        let buffer = client.buffer(&VALUES, [2, 2]).unwrap();
        assert_error(buffer.view::<f32>(), ErrorKind::Unsupported, &["to_vec"]);
        assert_eq!(buffer.to_vec::<f32>().unwrap(), VALUES);
        assert_eq!(fake.count("calls PJRT_Buffer_ToHostBuffer"), 1);
    }
}

#[test]
fn a_failed_run_gives_the_same_error_on_every_path() {
    for (general, code) in [(false, 12), (true, 12), (false, 13), (true, 13)] {
        let (fake, client) = start(&[&format!("fail-work PJRT_LoadedExecutable_Execute {code}")]);
        if general {
            pjrt::test_util::use_general_paths_only(&client);
        }
        let (identity, x) = (client.compile(PROGRAM).unwrap(), client.buffer(&VALUES, [4]).unwrap());
        let outputs = identity.run([&x]).unwrap();
        let expected = outputs.wait().unwrap_err();
        assert_eq!(expected.code().map(Code::number), Some(code));
        for outcome in [
            outputs.ready().unwrap().wait(),
            outputs[0].to_vec::<f32>().map(drop),
            outputs[0].view::<f32>().map(drop),
            outputs[0].download::<f32>().unwrap().wait().map(drop),
        ] {
            assert_eq!(assert_error(outcome, expected.kind(), &["the work failed"]).code(), expected.code());
        }
        fake.set(&["fail PJRT_LoadedExecutable_Execute 13"]);
        assert_error(identity.run([x]), ErrorKind::Plugin, &["told to fail"]);
        drop((outputs, identity, client));
        eventually("everything is released", || fake.count("alive") == 0);
    }
}

#[test]
fn a_null_reply_is_an_error_and_leaks_nothing() {
    let functions = [
        "Buffer_ReadyEvent",
        "Buffer_GetMemoryLayout",
        "Buffer_OpaqueDeviceMemoryDataPointer",
        "Buffer_CopyToDevice",
        "Client_Compile",
        "LoadedExecutable_GetExecutable",
        "LoadedExecutable_Execute",
        "Executable_Serialize",
    ];
    let (fake, client) = start(&[]);
    for function in functions {
        fake.set(&[&format!("reply PJRT_{function} null")]);
        let scenario = || {
            client.buffer(&VALUES, [2, 2])?.copy_to(&client.devices()[1])?.to_vec::<f32>()?;
            let identity = client.compile(PROGRAM)?;
            identity.run([client.buffer(&VALUES, [4])?])?.wait()?;
            identity.serialize()
        };
        assert_error(scenario(), ErrorKind::Misbehaved, &[function]);
        eventually("only the client is left", || fake.count("alive") == 1);
    }
}

#[test]
fn an_arguments_memory_is_left_to_a_plugin_that_does_not_say_where_it_belongs() {
    let fake = Fake::new(&[]);
    let client = fake.load().unwrap().client().build().unwrap();
    let text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";
    let (program, x) = (client.compile(text).unwrap(), client.buffer(&[1.0_f32; 4], [4]).unwrap());
    let pinned = x.device().memories().into_iter().find(|memory| memory.kind() == "pinned_host").unwrap();
    assert_eq!(program.parameters()[0].memory_kind(), None);
    program.run([x.copy_to(&pinned).unwrap()]).unwrap().wait().unwrap();
}
