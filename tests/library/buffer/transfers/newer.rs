//! What a plugin with every function and the Stream extension must do.

use pjrt::element::I4;
use pjrt::{Client, Code, ElementType, Plugin, Shape};

use super::{VALUES, assert_failed, filled, promised, unfilled, unfilled_of};

pub fn end_events(plugin: &Plugin) {
    let (event, promise) = plugin.event().unwrap();
    assert!(!event.is_ready());
    std::thread::spawn(|| promise.fulfill().unwrap());
    pollster::block_on(event).unwrap();
    let (event, promise) = plugin.event().unwrap();
    promise.fail(Code::NOT_FOUND, "no such shard").unwrap();
    assert_failed(event.wait(), Code::NOT_FOUND, "no such shard");
    let event = plugin.event().unwrap().0;
    assert_failed(event.wait(), Code::CANCELLED, "promise was dropped");
    let promise = plugin.event().unwrap().1;
    promise.fulfill().unwrap();
}

pub fn the_host_ends_events_and_holds_buffers_back(client: &Client) {
    end_events(client.plugin());
    let (event, promise) = client.plugin().event().unwrap();
    let download = filled(client).after(event).unwrap().download::<f32>().unwrap();
    assert!(!download.is_ready());
    promise.fulfill().unwrap();
    assert_eq!(download.wait().unwrap(), VALUES);
    let event = client.plugin().event().unwrap().0;
    assert_failed(filled(client).after(event).unwrap().wait(), Code::CANCELLED, "dropped");
}

pub fn downloads_and_bitcasts_do_not_wait_for_the_buffer(client: &Client) {
    let ((written, writer), (later, promise)) = (unfilled(client), promised(client));
    let started = [written, later].map(|buffer| {
        (buffer.download_raw::<f32>(1, 2).unwrap(), buffer.bitcast(ElementType::U32, [4]).unwrap())
    });
    assert!(started.iter().all(|(part, _)| !part.is_ready()));
    writer.fill(VALUES).unwrap();
    promise.fulfill(filled(client)).unwrap();
    for (part, bits) in started {
        assert_eq!(part.wait().unwrap(), [2.0, 3.0]);
        assert_eq!(bits.to_vec::<u32>().unwrap(), VALUES.map(f32::to_bits));
    }
    let (buffer, writer) = unfilled(client);
    let part = buffer.download_raw::<f32>(0, 4).unwrap();
    drop((buffer, writer));
    assert_failed(part.wait(), Code::CANCELLED, "writer was dropped");
}

pub fn the_plugin_lays_out_a_whole_array(client: &Client) {
    let (packed, writer) = unfilled_of(client, Shape::new(ElementType::S4, [2, 3]).unwrap());
    let values = [1, 2, 3, -3, -2, -1].map(|value| I4::new(value).unwrap());
    writer.fill(values).unwrap();
    assert_eq!(packed.to_vec::<I4>().unwrap(), values);
}

pub fn a_stream_waits_for_any_buffer(client: &Client) {
    let device = client.default_device().unwrap();
    let stream = device.external_stream().unwrap();
    assert_ne!(stream, 0);
    // SAFETY: the stream is the device's own.
    let wait = move |buffer: pjrt::Buffer| unsafe { buffer.make_stream_wait(stream) };
    wait(filled(client)).unwrap();
    let lost = || client.upload([4]).failed(ElementType::F32, Code::DATA_LOSS, "lost").unwrap();
    let (abandoned, broken) = (unfilled(client).0, promised(client).0);
    let held = lost().after(filled(client).ready().unwrap()).unwrap();
    for buffer in [lost(), held] {
        assert_failed(wait(buffer), Code::DATA_LOSS, "lost");
    }
    for buffer in [abandoned, broken] {
        assert_failed(wait(buffer), Code::CANCELLED, "was dropped");
    }
    let ((written, writer), (later, promise), source) = (unfilled(client), promised(client), filled(client));
    std::thread::scope(|scope| {
        let waits = [written, later].map(|buffer| scope.spawn(move || wait(buffer)));
        writer.fill(VALUES).unwrap();
        promise.fulfill(source).unwrap();
        waits.into_iter().for_each(|wait| wait.join().unwrap().unwrap());
    });
}

macro_rules! names {
    ($then:path, $with:ident) => {
        $then!($with, newer,
            the_host_ends_events_and_holds_buffers_back
            downloads_and_bitcasts_do_not_wait_for_the_buffer
            the_plugin_lays_out_a_whole_array
            a_stream_waits_for_any_buffer
        );
    };
}
pub(crate) use names;
