//! The plugin's threads flush subnormal numbers to zero, and the user's code must not inherit that.

use std::hint::black_box;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Wake, Waker};

use pjrt::ElementType::F32;
use pjrt::HostArray;
use pjrt::ffi::InPlace;

use super::*;

/// IEEE 754 has gradual underflow: two numbers that differ have a difference that is not zero.
fn underflows_gradually() -> bool {
    let (a, b) = black_box((1.5 * f32::MIN_POSITIVE, f32::MIN_POSITIVE));
    (a - b).to_bits() == 0x0040_0000 && black_box(f32::from_bits(1)) > 0.0
}

/// Reports the mode of this thread, and that of a thread which it starts.
fn report(modes: &Sender<[bool; 2]>) {
    modes.send([underflows_gradually(), std::thread::spawn(underflows_gradually).join().unwrap()]).unwrap();
}

struct Reporter(Sender<[bool; 2]>, HostArray<f32>);

impl AsRef<[f32]> for Reporter {
    fn as_ref(&self) -> &[f32] {
        &self.1
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        report(&self.0);
    }
}

impl Wake for Reporter {
    fn wake(self: Arc<Self>) {
        report(&self.0);
    }
}

#[test]
fn a_handler_has_the_normal_mode_and_the_program_keeps_its_own() {
    on_four_threads(|client| {
        let (sender, modes) = channel();
        let handler = move |_: InPlace<f32>| {
            report(&sender);
            Ok(())
        };
        client.plugin().register_handler("reports", handler).unwrap();
        let half = format!("%half = stablehlo.constant dense<0.5> : {ARRAY}");
        let inline = format!(
            "func.func @main(%x: {ARRAY}) -> {ARRAY} {{ %y = {}\n{half}
               %z = stablehlo.multiply %y, %half : {ARRAY}
               return %z : {ARRAY} }}",
            call("reports", "%x")
        );
        let least = filled(&client.devices()[0], f32::MIN_POSITIVE);
        let flushed = client.compile(inline).unwrap().run([&least]).unwrap();
        assert_eq!(flushed[0].to_vec::<f32>().unwrap(), [0.0; 4]);
        queued(&client, &call("reports", "%x"), false).run([&least]).unwrap().wait().unwrap();
        assert_eq!(modes.try_iter().collect::<Vec<_>>(), [[true; 2]; 2]);
        assert!(underflows_gradually());
    });
}

/// Each is the first job of a fresh process, so one of the plugin's threads starts the thread that runs it.
#[test]
fn callbacks_wakers_and_destructors_have_the_normal_mode() {
    let Some(case) = Child::case() else {
        install("cpu");
        return ["callback", "waker", "owner"].into_iter().for_each(|case| drop(Child::new(case).passes()));
    };
    let (client, (sender, modes)) = (Client::cpu().unwrap(), channel());
    let reporter = || Reporter(sender.clone(), HostArray::from_slice(&[1.0; 4]).unwrap());
    let (gate, opens) = client.upload([4]).promise(F32).unwrap();
    let executable = queued(&client, ABS, false);
    let mut event = executable.run([&gate]).unwrap().ready().unwrap();
    match &*case {
        "callback" => event.on_ready(move |_| report(&sender)),
        "waker" => {
            let waker = Waker::from(Arc::new(reporter()));
            assert!(std::pin::Pin::new(&mut event).poll(&mut Context::from_waker(&waker)).is_pending());
            std::mem::forget((event, waker));
        }
        _ => drop(executable.run([client.upload([4]).zero_copy(reporter()).unwrap()]).unwrap()),
    }
    opens.fulfill(filled(gate.device(), 1.0)).unwrap();
    assert_eq!(modes.recv().unwrap(), [true; 2]);
}
