//! Handlers together with the cache, saved executables, and compiling.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};

use pjrt::ffi::{self, Call, InPlace};
use pjrt::{CompilationCache, CompileOptions, RunOptions};

use super::*;
use crate::support::{Child, assert_contains, eventually, in_child, scratch};

const NEGATE: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.negate %x : tensor<4xf32>
  return %y : tensor<4xf32> }";

/// A call of `name`, and enough arithmetic that the plugin runs it on a thread of its own.
fn heavy(name: &str) -> String {
    format!(
        "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
           %y = stablehlo.custom_call @{name}(%x) {{api_version = 4 : i32, backend_config = {{}}}}
             : (tensor<4xf32>) -> tensor<4xf32>
           %wide = stablehlo.broadcast_in_dim %y, dims = [0] : (tensor<4xf32>) -> tensor<4x4096xf32>
           %z = stablehlo.dot_general %wide, %wide, batching_dims = [0] x [0], contracting_dims = [1] x [1]
             : (tensor<4x4096xf32>, tensor<4x4096xf32>) -> tensor<4xf32>
           return %z : tensor<4xf32> }}"
    )
}

#[test]
fn attributes_and_data_reach_cached_and_loaded_executables() {
    fn affine(mut x: InPlace<f32>, call: &Call) -> ffi::Result {
        let (factor, shift) = (call.attribute::<&[f32]>("factor")?[0], call.data().unwrap_or(&0.0_f32));
        x.iter_mut().for_each(|x| *x = *x * factor + shift);
        Ok(())
    }
    let (client, folder) = (client(), scratch());
    client.plugin().register_handler("affine", affine).unwrap();
    let cache = CompilationCache::open(folder.path()).unwrap();
    let text = calling("affine", &[F32_BY_4], &[F32_BY_4], "backend_config = {factor = array<f32: 2.0>}");
    let compile = || client.compile_with(&text, &CompileOptions::new().cache(&cache)).unwrap();
    let (first, cached) = (compile(), compile());
    assert_eq!(cache.hits(), 1);
    let x = one_to_four(&client);
    for program in [client.load_compiled(&cached).unwrap(), first, cached] {
        assert_eq!(floats(program.run([&x])).unwrap(), [2.0, 4.0, 6.0, 8.0]);
        let shifted = program.run_with([&x], &RunOptions::new().data(1.0_f32));
        assert_eq!(floats(shifted).unwrap(), [3.0, 5.0, 7.0, 9.0]);
    }
}

#[test]
fn a_saved_executable_needs_its_handler_first() {
    let Some(path) = Child::case() else {
        let folder = scratch();
        let (client, path) = (client(), folder.path().join("saved"));
        client.plugin().register_handler("saved_alone", |_: InPlace<f32>| Ok(())).unwrap();
        std::fs::write(&path, unary(&client, "saved_alone", "").serialize().unwrap()).unwrap();
        return drop(Child::new(path.to_str().unwrap()).passes());
    };
    let (client, saved) = (client(), std::fs::read(path).unwrap());
    // SAFETY: the parent has just saved it.
    let load = || unsafe { client.load_executable(&saved) };
    for refusal in [load(), client.compile(calling("saved_alone", &[F32_BY_4], &[F32_BY_4], ""))] {
        assert_contains(refusal.unwrap_err(), &["saved_alone", "register_handler"]);
    }
    client.plugin().register_handler("saved_alone", |_: InPlace<f32>| Ok(())).unwrap();
    assert_eq!(floats(load().unwrap().run([one_to_four(&client)])).unwrap(), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn threads_that_never_stop_compiling_do_not_starve_a_registration() {
    in_child(&[], || {
        let (client, compiled, registered) = (client(), AtomicUsize::new(0), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    while !registered.load(SeqCst) && compiled.fetch_add(1, SeqCst) < 600 {
                        client.compile(NEGATE).unwrap();
                    }
                });
            }
            eventually("all are compiling", || compiled.load(SeqCst) > 12);
            client.plugin().register_handler("patient", |_: &Call| Ok(())).unwrap();
            registered.store(true, SeqCst);
        });
        assert!(compiled.into_inner() < 600, "it waited until the threads gave up");
    });
}

#[test]
fn every_device_can_compile_and_upload_inside_a_handler_at_once() {
    in_child(&[], || {
        let (client, together) = (client(), Barrier::new(4));
        let own = client.clone();
        let busy = move |_: InPlace<f32>| {
            together.wait();
            let compiled = own.compile(NEGATE)?;
            own.load_compiled(&compiled)?.delete()?;
            together.wait();
            let by_columns = own.upload([2048, 2048]).strides([1, 2048]).copy(&vec![1.0_f32; 1 << 22])?;
            together.wait();
            own.upload([2048, 2048]).bytes_of(pjrt::ElementType::S4).copy(&vec![1_u8; 1 << 22])?;
            together.wait();
            by_columns.copy_to(&own.devices()[1])?;
            Ok(())
        };
        client.plugin().register_handler("busy", busy).unwrap();
        for text in [calling("busy", &[F32_BY_4], &[F32_BY_4], ""), heavy("busy")] {
            let program = client.compile_with(text, &CompileOptions::new().replicas(4)).unwrap();
            let upload = |device| [client.upload([4]).to(device).copy(&[1.0_f32; 4]).unwrap()];
            let all = program.run_all(program.devices().iter().map(upload)).unwrap();
            all.iter().for_each(|outputs| outputs.wait().unwrap());
        }
    });
}

#[test]
fn a_handler_can_drop_all_that_its_run_came_from() {
    in_child(&[], || {
        type Everything = (Client, Executable, Buffer, Outputs);
        let (send, receive) = std::sync::mpsc::channel::<Everything>();
        let receive = Mutex::new(receive);
        let drops = move |_: InPlace<f32>| Ok(receive.lock().unwrap().recv().map(drop)?);
        cpu().register_handler("drops", drops).unwrap();
        for options in [RunOptions::new(), RunOptions::new().data(1)] {
            let client = client();
            let (program, x) = (client.compile(heavy("drops")).unwrap(), one_to_four(&client));
            let outputs = program.run_with([&x], &options).unwrap();
            send.send((client, program, x, outputs)).unwrap();
            eventually("everything is released", || pjrt::stats().live_handles() == 0);
        }
    });
}
