//! A run's options, on the real plugin.

use std::sync::{Arc, Mutex};

use pjrt::ffi::{self, Call};
use pjrt::{Code, CompileOptions, ErrorKind, RunOptions};

use super::*;
use crate::support::{assert_contains, assert_error, eventually, in_child};

struct Offset(f32);

fn add_offset(x: &[f32], y: &mut [f32], call: &Call) -> ffi::Result {
    let Offset(offset) = call.data()?;
    y.iter_mut().zip(x).for_each(|(y, x)| *y = x + offset);
    Ok(())
}

#[test]
fn each_run_has_its_own_data() {
    let client = client();
    client.plugin().register_handler("own_offset", add_offset).unwrap();
    let (program, x) = (&unary(&client, "own_offset", ""), &one_to_four(&client));
    let runs = move |thread: u16| {
        for offset in (0..200).map(|run| f32::from(thread * 1000 + run)) {
            let run = program
                .run_with([x], &RunOptions::new().data(Offset(-1.0)).data("other").data(Offset(offset)));
            assert_eq!(floats(run).unwrap()[0], 1.0 + offset);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || runs(thread)))));
}

#[test]
fn asking_for_data_that_was_not_given_is_an_error() {
    in_child(&[], || {
        let client = client();
        client.plugin().register_handler("offset", add_offset).unwrap();
        let (program, x) = (unary(&client, "offset", ""), one_to_four(&client));
        let other = RunOptions::new().data(7);
        let assert_missing = |run| {
            let error = floats(run).unwrap_err();
            assert_eq!(error.code(), Some(Code::NOT_FOUND));
            assert_contains(error, &["no data of the type", "Offset", "RunOptions::data"]);
        };
        assert_missing(program.run([&x]));
        assert_missing(program.run_with([&x], &other));
        // Now that the plugin knows the type, it looks in the context, and crashes if there is none.
        assert_missing(program.run([&x]));
        assert_missing(
            program.run_with([&x], &RunOptions::new().call_location("here").incarnations([(0, 1)])),
        );
        drop((program, x, client));
        eventually("everything is released", || pjrt::stats().live_handles() == 0);
    });
}

#[test]
fn all_devices_share_the_data() {
    type Seen = Arc<Mutex<Vec<i32>>>;
    let (client, seen) = (client(), Seen::default());
    let note = |call: &Call| {
        call.data::<Seen>()?.lock().unwrap().push(call.device_ordinal()?);
        Ok(())
    };
    client.plugin().register_handler("note_device", note).unwrap();
    let (program, options) =
        (calling("note_device", &[], &[F32_BY_4], ""), RunOptions::new().data(seen.clone()));
    let replicated = client.compile_with(&program, &CompileOptions::new().replicas(4)).unwrap();
    let nothing = || std::iter::repeat_n::<[&Buffer; 0]>([], 4);
    replicated.run_all_with(nothing(), &options).unwrap().iter().for_each(|run| run.wait().unwrap());
    seen.lock().unwrap().sort();

    let on_2 = options.clone().device(&client.devices()[2]);
    let portable = client.compile_with(&program, &CompileOptions::new().portable(true)).unwrap();
    portable.run_with::<&Buffer>([], &on_2).unwrap().wait().unwrap();
    assert_eq!(*seen.lock().unwrap(), [0, 1, 2, 3, 2]);

    let fixed = client.compile(&program).unwrap();
    assert_error(
        fixed.run_with::<&Buffer>([], &on_2),
        ErrorKind::InvalidArgument,
        &["cannot run on device 2"],
    );
    assert_error(
        replicated.run_with::<&Buffer>([], &options),
        ErrorKind::InvalidArgument,
        &["4 devices at once"],
    );
    assert_error(
        replicated.run_all_with(nothing(), &on_2),
        ErrorKind::InvalidArgument,
        &["4 devices at once"],
    );
    drop((options, on_2));
    eventually("the data is dropped", || Arc::strong_count(&seen) == 1);
}

#[test]
fn a_loaded_program_still_finds_its_handler() {
    let client = client();
    client
        .plugin()
        .register_handler("loaded", |x: &[f32], y: &mut [f32], call: &Call| {
            y.fill(call.data().map_or(x[1], |Offset(offset)| *offset));
            Ok(())
        })
        .unwrap();
    // SAFETY: the bytes have only just been saved.
    let program =
        unsafe { client.load_executable(&unary(&client, "loaded", "").serialize().unwrap()) }.unwrap();
    let x = one_to_four(&client);
    assert_eq!(floats(program.run_with([&x], &RunOptions::new().data(Offset(9.0)))).unwrap(), [9.0; 4]);
    assert_eq!(floats(program.run([&x])).unwrap(), [2.0; 4]);
}
