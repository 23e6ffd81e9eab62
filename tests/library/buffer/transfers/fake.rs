//! On the fake plugin: held transfers, failures and a plugin that breaks the rules.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use pjrt::ext::RawBuffer;
use pjrt::{Client, Code, ElementType, ErrorKind, Plugin, Result};

use super::{VALUES, assert_failed, each_with, filled, floats, four_floats, promised, unfilled};
use crate::support::{Fake, assert_error, eventually};

const MANAGER: &str = "PJRT_AsyncHostToDeviceTransferManager";

fn with_faults(faults: &[&str], body: impl FnOnce(&Fake, &Client)) {
    let fake = Fake::new(faults);
    body(&fake, &fake.load().unwrap().client().build().unwrap());
    eventually("everything is released", || fake.count("alive") == 0);
}

fn with_fake(body: fn(&Client)) {
    with_faults(&[], |_, client| body(client));
}

each_with!(with_fake: contract);
each_with!(with_fake: newer);

#[test]
fn pieces_and_their_manager_last_until_the_transfers_end() {
    with_faults(&["hold-events"], |fake, client| {
        let piece = Arc::<[f32]>::from(&VALUES[..2]);
        let upload = client.upload_in_pieces([four_floats(), four_floats()]).metadata("step", "7");
        let (buffers, mut writers): (Vec<_>, Vec<_>) = upload.start().unwrap().into_iter().unzip();
        for (index, offset) in [(0, 0), (0, 2), (1, 0)] {
            writers[index].take(offset, piece.clone()).unwrap();
        }
        drop(writers);
        assert_failed(buffers[1].wait(), Code::CANCELLED, "8 of its 16 bytes");
        assert_eq!((Arc::strong_count(&piece), fake.count("destroyed TransferManager")), (4, 0));
        assert!(!buffers[0].ready().unwrap().is_ready());
        fake.release_events();
        assert_eq!((floats(&buffers[0]), fake.count("metadata step=7")), (vec![1.0, 2.0, 1.0, 2.0], 1));
        eventually("the pieces are released", || Arc::strong_count(&piece) == 1);
    });
}

#[test]
fn nothing_more_is_sent_for_a_buffer_that_the_plugin_has_failed() {
    with_faults(&[&format!("fail-work {MANAGER}_TransferData 14")], |_, client| {
        let (buffer, mut writer) = unfilled(client);
        writer.copy(0, &VALUES[..1]).unwrap();
        assert_failed(writer.copy(1, &VALUES[1..]), Code::UNAVAILABLE, "the work failed");
        drop(writer);
        assert_failed(buffer.wait(), Code::UNAVAILABLE, "the work failed");
    });
    with_faults(&[&format!("fail {MANAGER}_TransferData 14 times 1")], |_, client| {
        let (buffer, mut writer) = unfilled(client);
        assert_failed(writer.copy(0, &VALUES), Code::UNAVAILABLE, "told to fail");
        assert_error(writer.copy(0, &VALUES), ErrorKind::InvalidArgument, &["has failed"]);
        assert_failed(buffer.wait(), Code::UNAVAILABLE, "told to fail");
    });
}

#[test]
fn a_waker_may_drop_a_writer_but_not_use_it() {
    struct Once(Mutex<Option<Box<dyn FnOnce() + Send>>>);
    impl Wake for Once {
        fn wake(self: Arc<Self>) {
            let body = self.0.lock().unwrap().take();
            body.unwrap()();
        }
    }
    with_faults(&[], |_, client| {
        let mut pairs = client.upload_in_pieces([four_floats(), four_floats()]).start().unwrap();
        let ((first, first_writer), (second, mut second_writer)) = (pairs.remove(0), pairs.remove(0));
        let (mut ready, (send, used)) = (first.ready().unwrap(), mpsc::channel());
        let body = move || send.send(second_writer.take(0, VALUES)).unwrap();
        let waker = Waker::from(Arc::new(Once(Mutex::new(Some(Box::new(body))))));
        assert!(Pin::new(&mut ready).poll(&mut Context::from_waker(&waker)).is_pending());
        drop(first_writer);
        assert_error(used.recv().unwrap(), ErrorKind::Busy, &["plugin's own threads"]);
        assert_failed(second.wait(), Code::CANCELLED, "writer was dropped");
    });
}

#[test]
fn a_dropped_partial_download_keeps_its_memory_until_the_late_write() {
    for extra in ["quirk none", "null-slot PJRT_Buffer_CopyRawToHostFuture"] {
        with_faults(&[extra], |fake, client| {
            let buffer = filled(client);
            fake.set(&["hold-events"]);
            let (kept, dropped) =
                (buffer.download_raw::<f32>(1, 3).unwrap(), buffer.download_raw::<f32>(0, 4));
            drop((dropped, buffer));
            assert!(!kept.is_ready());
            eventually("both have ended", || {
                fake.release_events();
                fake.count("created Event") == fake.count("destroyed Event")
            });
            assert_eq!(kept.wait().unwrap(), VALUES[1..]);
        });
    }
}

#[test]
fn a_promise_copies_only_a_buffer_that_something_may_be_reading() {
    with_faults(&[], |fake, client| {
        let uploads_to_fulfil = |source| {
            let ((later, promise), before) =
                (promised(client), fake.count("calls PJRT_Client_BufferFromHostBuffer"));
            promise.fulfill(source).unwrap();
            assert_eq!(floats(&later), VALUES);
            fake.count("calls PJRT_Client_BufferFromHostBuffer") - before
        };
        for is_finished in [false, true] {
            let sources = [(); 4].map(|()| filled(client));
            fake.set(&["hold-events"]);
            let downloads = [sources[1].download::<f32>(), sources[2].download_raw::<f32>(0, 1)];
            let copy = sources[3].copy_to(&client.devices()[1]).unwrap();
            fake.set(&[]);
            let finish = || {
                eventually("the transfers have ended", || {
                    fake.release_events();
                    downloads.iter().flatten().all(pjrt::Download::is_ready) && copy.is_ready()
                })
            };
            is_finished.then(finish);
            assert_eq!(sources.map(uploads_to_fulfil), if is_finished { [0; 4] } else { [0, 1, 1, 1] });
            finish();
        }
        let lent = client.upload([2, 2]).zero_copy(VALUES).unwrap().bitcast(ElementType::F32, [4]).unwrap();
        assert_eq!(uploads_to_fulfil(lent), 1);
    });
}

#[test]
fn a_raw_buffer_is_read_and_written_in_place() {
    with_fake(|client| {
        let (mut raw, mut part) = (RawBuffer::new(filled(client)).unwrap(), [0.0_f32; 2]);
        assert_eq!((raw.size_on_device(), raw.memory().unwrap()), (16, raw.buffer().memory().unwrap()));
        // SAFETY: it was copied from the host, and no work has been given it.
        unsafe {
            raw.write(2, &[7.0_f32]).unwrap();
            assert_error(raw.write(3, &part), ErrorKind::InvalidArgument, &["do not fit"]);
        }
        raw.read(1, &mut part).unwrap();
        assert_eq!(part, [2.0, 7.0]);
        assert_error(raw.read(usize::MAX, &mut part), ErrorKind::InvalidArgument, &["do not fit"]);
        assert_eq!(floats(&raw.into_buffer()), [1.0, 2.0, 7.0, 4.0]);

        let pinned = client.memories().into_iter().find(|memory| memory.kind() == "pinned_host").unwrap();
        let raw = RawBuffer::new(client.upload([4]).to(&pinned).copy(&VALUES).unwrap()).unwrap();
        // SAFETY: it points to the four floats for as long as `raw`.
        let found = unsafe { raw.host_pointer().unwrap().unwrap().cast::<[f32; 4]>().read_unaligned() };
        assert_eq!(found, VALUES);

        let abandoned = unfilled(client).0;
        assert_failed(RawBuffer::new(abandoned), Code::CANCELLED, "writer was dropped");
        let empty = client.buffer::<f32>(&[], [0]).unwrap();
        assert_error(RawBuffer::new(empty), ErrorKind::InvalidArgument, &["has no memory"]);
    });
}

#[test]
fn padded_memory_is_reached_only_as_bytes() {
    with_faults(&["padded", "off-cpu"], |fake, client| {
        let (buffer, mut writer) = unfilled(client);
        assert_eq!(writer.size_on_device(), 2048);
        assert_error(writer.copy(0, &VALUES), ErrorKind::Unsupported, &["u8"]);
        writer.fill(VALUES).unwrap();
        assert_error(buffer.read_raw(0, &mut [0.0_f32]), ErrorKind::Unsupported, &["u8"]);
        assert_eq!(buffer.download_raw::<u8>(0, 2048).unwrap().wait().unwrap()[..4], 1.0_f32.to_ne_bytes());
        let raw = RawBuffer::new(buffer.bitcast(ElementType::F32, [2, 2]).unwrap()).unwrap();
        assert_eq!((raw.host_pointer().unwrap(), fake.count("calls PJRT_Buffer_Bitcast")), (None, 0));
    });
}

#[test]
fn a_buffer_that_is_not_the_one_asked_for_is_refused() {
    let misbehaved = |fault: &str, part: &str, call: fn(&Client) -> Result<()>| {
        with_faults(&[fault], |_, client| drop(assert_error(call(client), ErrorKind::Misbehaved, &[part])));
    };
    let start = |client: &Client| client.upload_in_pieces([four_floats()]).start().map(drop);
    let promise = |client: &Client| client.upload([4]).promise(ElementType::F32).map(drop);
    let cast = |client: &Client| filled(client).bitcast(ElementType::U32, [4]).map(drop);
    let hold = |client: &Client| filled(client).after(filled(client).ready()?).map(drop);
    let read = |client: &Client| filled(client).download_raw::<u8>(0, 1).map(drop);
    for call in [start, promise, cast, hold] {
        misbehaved("quirk wrong-type", "f16[4] on device 0 instead of", call);
        misbehaved("reply PJRT_Buffer_Dimensions huge", "impossible length", call);
        misbehaved("reply PJRT_Buffer_Device null", "a device that", call);
    }
    misbehaved("quirk wrong-count", "another number of buffers", start);
    misbehaved("quirk same-buffer", "the buffer that it was given", cast);
    misbehaved(&format!("reply {MANAGER}_RetrieveBuffer null"), "null", start);
    misbehaved("reply PJRT_Client_CreateAliasBuffer null", "null", promise);
    misbehaved("reply PJRT_Buffer_DonateWithControlDependency null", "null", hold);
    misbehaved("reply PJRT_Buffer_CopyRawToHostFuture null", "null", read);
}

#[test]
fn nothing_is_made_that_could_not_be_ended() {
    let lacking = |function: &str, call: fn(&Client) -> Result<()>| {
        with_faults(&[&format!("null-slot {function}")], |_, client| {
            assert_error(call(client), ErrorKind::Unsupported, &[function]);
        });
    };
    for function in ["Destroy", "SetBufferError"] {
        lacking(&format!("{MANAGER}_{function}"), |client| {
            client.upload_in_pieces([four_floats()]).start().map(drop)
        });
    }
    lacking("PJRT_Client_FulfillAliasBuffer", |client| {
        client.upload([4]).promise(ElementType::F32).map(drop)
    });
    lacking("PJRT_Event_Set", |client| client.plugin().event().map(drop));
    lacking("PJRT_RawBuffer_Destroy", |client| RawBuffer::new(filled(client)).map(drop));
}

#[test]
fn each_device_has_a_stream_unless_it_is_remote() {
    with_faults(&["remote 1"], |fake, client| {
        let [first, second, remote] = [0, 1, 2].map(|index| client.devices()[index].external_stream());
        assert_ne!(first.unwrap(), second.unwrap());
        assert_error(remote, ErrorKind::InvalidArgument, &["belongs to process 1"]);
        // SAFETY: the fake takes any number.
        unsafe { filled(client).make_stream_wait(42) }.unwrap();
        assert_eq!(fake.count("waits on stream 42"), 1);
    });
}

/// Gives any error but the one that the scenario asked for.
fn cancelled(outcome: Result<()>) -> Result<()> {
    let error = outcome.unwrap_err();
    if error.code() == Some(Code::CANCELLED) { Ok(()) } else { Err(error) }
}

#[test]
fn sweep_pieces() {
    crate::raw::sweep::sweep(|plugin: &Plugin| {
        let client = plugin.client().build()?;
        let mut pairs = client.upload_in_pieces(vec![four_floats(); 3]).metadata("a", "b").start()?;
        let (buffer, mut writer) = pairs.remove(0);
        writer.copy(0, &VALUES[..2])?;
        writer.take(2, [3.0_f32, 4.0])?;
        assert_eq!(buffer.download_raw::<f32>(1, 3)?.wait()?, VALUES[1..]);
        let (buffer, writer) = pairs.remove(0);
        writer.fill(VALUES)?;
        buffer.read_raw(0, &mut [0_u8; 16])?;
        let (buffer, writer) = pairs.remove(0);
        writer.fail(Code::CANCELLED, "")?;
        cancelled(buffer.wait())
    });
}

#[test]
fn sweep_promises_and_raw_memory() {
    crate::raw::sweep::sweep(|plugin: &Plugin| {
        let client = plugin.client().build()?;
        cancelled(client.upload([4]).failed(ElementType::F32, Code::CANCELLED, "")?.wait())?;
        let (later, promise) = client.upload([4]).promise(ElementType::F32)?;
        promise.fulfill(client.buffer(&VALUES, [4])?)?;
        let (event, promise) = plugin.event()?;
        let held = later.after(event)?.bitcast(ElementType::U8, [16])?;
        promise.fulfill()?;
        let mut raw = RawBuffer::new(held)?;
        assert!(raw.host_pointer()?.is_some() && raw.memory()?.kind() == "device");
        // SAFETY: the memory is the plugin's, no work is under way, and the stream is the device's own.
        unsafe {
            raw.write(0, &[1_u8])?;
            raw.buffer().make_stream_wait(raw.buffer().device().external_stream()?)?;
        }
        raw.read(0, &mut [0_u8; 16])
    });
}
