//! A process that runs out of memory, mappings or threads gets an error or a delay, and goes on.

use std::sync::mpsc::channel;
use std::time::Duration;

use pjrt::ElementType::{F32, U8};
use pjrt::ErrorKind::OutOfMemory;
use pjrt::{Code, Shape};

use super::*;
use crate::support::{MB, assert_error, eventually, with_spare_memory};

fn zeros(executable: &Executable) -> impl Iterator<Item = [Buffer; 1]> {
    executable.devices().iter().map(|device| [device.client().upload([]).to(device).zeros(F32).unwrap()])
}

fn sums(executable: &Executable) -> Result<Vec<f32>> {
    executable.run_all(zeros(executable))?.iter().map(|outputs| outputs[0].to_scalar()).collect()
}

#[test]
fn a_collective_with_scratch_memory_for_only_some_devices_fails() {
    on_four_threads(|client| {
        let executable = client.compile(case("scratch_then_all_reduce")).unwrap();
        assert!(executable.memory_use().unwrap().temp_bytes >= 400 * MB as i64);
        for devices in [2, 1, 3, 0] {
            let outcome = with_spare_memory((400 * devices + 200) * MB, || sums(&executable));
            assert_error(outcome, OutOfMemory, &["bytes"]);
        }
        // The same memory must not be asked for twice. Each of four replicas adds 0 to 49,999,999.
        for sum in with_spare_memory(2600 * MB, || sums(&executable)).unwrap() {
            assert!((sum / 5e15 - 1.0).abs() < 1e-3, "{sum}");
        }
    });
}

/// Another thread asks for blocks of the scratch memory's size, so a check before the run would not be enough.
#[test]
fn a_collective_that_competes_for_memory_ends_on_all_devices() {
    on_four_threads(|client| {
        let executable =
            client.compile(case("scratch_then_all_reduce").replace("50000000", "5000000")).unwrap();
        (0..4).for_each(|_| drop(sums(&executable).unwrap()));
        let (going, stop) = channel::<()>();
        let (as_large, other) = (
            client.zeros(&Shape::new(U8, [40 * MB as usize]).unwrap()).unwrap(),
            client.devices()[1].clone(),
        );
        let rival = std::thread::spawn(move || {
            while stop.recv_timeout(Duration::from_micros(50)).is_err() {
                drop(as_large.copy_to(&other).and_then(|copy| copy.wait()));
            }
        });
        let outcomes: Vec<_> = with_spare_memory(190 * MB, || (0..60).map(|_| sums(&executable)).collect());
        going.send(()).unwrap();
        rival.join().unwrap();
        for outcome in outcomes {
            assert_eq!(outcome.map_or_else(|error| error.kind(), |_| OutOfMemory), OutOfMemory);
        }
    });
}

#[test]
fn running_out_of_memory_has_one_kind_on_every_route() {
    on_four_threads(|client| {
        const HUGE: usize = 600 * MB as usize;
        let wide = format!("tensor<{}xf32>", HUGE / 4);
        let spread = format!(
            "func.func @main(%x: tensor<f32>) -> {wide} {{
               %y = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> {wide}
               return %y : {wide} }}"
        );
        let negate = format!(
            "func.func @main(%x: {wide} {{tf.aliasing_output = 0 : i32}}) -> {wide} {{
               %y = stablehlo.negate %x : {wide}
               return %y : {wide} }}"
        );
        let replicated = client.compile_with(&spread, &CompileOptions::new().replicas(4)).unwrap();
        let [spread, negate] = [spread, negate].map(|text| client.compile(text).unwrap());
        let (one, on_host) = (client.scalar(1.0_f32).unwrap(), vec![0_u8; HUGE]);
        let [large] = spread.run([&one]).unwrap().into_array().unwrap();
        large.wait().unwrap();

        let (shape, other) = (Shape::new(U8, [HUGE]).unwrap(), &client.devices()[1]);
        let spread_one = || spread.run([&one])?.into_array().map(|[buffer]| buffer);
        let routes: [(&str, &dyn Fn() -> Result<()>); 13] = [
            ("upload", &|| client.buffer(&on_host, [HUGE])?.wait()),
            ("zeros", &|| client.zeros(&shape)?.wait()),
            ("pieces", &|| client.upload_in_pieces([shape.clone()]).start().map(drop)),
            ("copy", &|| large.copy_to(other)?.wait()),
            ("to_vec", &|| large.to_vec::<f32>().map(drop)),
            ("download", &|| large.download::<f32>()?.wait().map(drop)),
            ("run", &|| spread.run([&one])?.wait()),
            ("a run's event", &|| spread.run([&one])?.ready()?.wait()),
            ("a run's output", &|| spread_one()?.wait()),
            ("a later run", &|| negate.run([spread_one()?])?.wait()),
            ("after", &|| client.scalar(1)?.after(spread_one()?.ready()?)?.wait()),
            ("a borrowed donor", &|| negate.run([&large])?.wait()),
            ("run_all", &|| replicated.run_all(zeros(&replicated))?.iter().try_for_each(Outputs::wait)),
        ];
        for (route, body) in routes {
            let error = with_spare_memory(400 * MB, body).expect_err(route);
            assert_eq!(error.kind(), OutOfMemory, "{route}: {error}");
            assert!(error.code().is_none_or(|code| code == Code::RESOURCE_EXHAUSTED), "{route}: {error}");
        }
    });
}

#[test]
fn the_peak_is_at_least_what_a_run_needs() {
    let executable = crate::executable::client().compile(case("scratch_then_all_reduce")).unwrap();
    // The operand and the result of the all_reduce are f32[50000000].
    assert!(executable.memory_use().unwrap().peak_bytes.unwrap() >= 400 * MB as i64);
    let wide = "tensor<4096x4096xf32>";
    let product = format!(
        "func.func @main(%x: tensor<4096xf32>) -> tensor<4096xf32> {{
           %a = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<4096xf32>) -> {wide}
           %b = stablehlo.sine %a : {wide}
           %c = stablehlo.dot_general %b, %b, contracting_dims = [1] x [0] : ({wide}, {wide}) -> {wide}
           %y = stablehlo.dot_general %c, %x, contracting_dims = [1] x [0] : ({wide}, tensor<4096xf32>) -> tensor<4096xf32>
           return %y : tensor<4096xf32> }}"
    );
    let memory = crate::executable::client().compile(product).unwrap().memory_use().unwrap();
    assert!(memory.peak_bytes.unwrap() >= memory.temp_bytes + 2 * 4 * 4096, "{memory:?}");
}

/// Leaves the process about this many mappings. The rest are pages whose protections alternate.
fn use_up_mappings(left: usize) {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let limit: usize = read("/proc/sys/vm/max_map_count").trim().parse().unwrap();
    for index in read("/proc/self/maps").lines().count() + left..limit {
        let protection = [libc::PROT_NONE, libc::PROT_READ][index % 2];
        // SAFETY: the mapping is new, and nothing uses it.
        let page = unsafe {
            libc::mmap(std::ptr::null_mut(), 1, protection, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
        };
        assert_ne!(page, libc::MAP_FAILED);
    }
}

/// Adds 1 so many times, in as many kernels.
fn kernels(count: usize) -> String {
    let steps = (0..count).map(|step| {
        format!(
            "%c{step} = stablehlo.constant dense<{}.0> : {ARRAY}
             %s{step} = stablehlo.add %x{step}, %c{step} : {ARRAY}
             %x{} = {}\n",
            step + 1,
            step + 1,
            call("keeps", &format!("%s{step}"))
        )
    });
    format!(
        "func.func @main(%x0: {ARRAY}) -> {ARRAY} {{ {} return %x{count} : {ARRAY} }}",
        steps.collect::<String>()
    )
}

#[test]
fn too_many_executables_are_an_error_that_names_the_limit() {
    on_four_threads(|client| {
        client.plugin().register_handler("keeps", |_: pjrt::ffi::InPlace<f32>| Ok(())).unwrap();
        let (text, x) = (kernels(40), filled(&client.devices()[0], 0.0));
        let first = client.compile(&text).unwrap();
        use_up_mappings(7000);
        let fill = || {
            let mut live = Vec::new();
            loop {
                match client.load_compiled(&first) {
                    Ok(executable) => live.push(executable),
                    Err(error) => return (live, error),
                }
            }
        };
        let filled =
            std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(fill)).map(|it| it.join().unwrap()));
        assert_error(client.compile(kernels(200)), OutOfMemory, &["vm.max_map_count"]);
        assert!(filled.iter().map(|(live, _)| live.len()).sum::<usize>() >= 15);
        for (live, error) in filled {
            assert_error(Err::<(), _>(error), OutOfMemory, &["vm.max_map_count", "Drop"]);
            // 1 + 2 + … + 40.
            live.iter().for_each(|executable| assert_all(executable.run_all([[&x]]), 820.0));
        }
        assert_all(client.compile(&text).unwrap().run_all([[&x]]), 820.0);
        // The host takes nearly all the rest, straight after a count.
        use_up_mappings(100);
        assert_error(client.compile(&text), OutOfMemory, &["vm.max_map_count"]);
    });
}

#[test]
fn a_callback_runs_once_threads_can_be_started_again() {
    on_four_threads(|client| {
        let (event, (called, calls)) = (client.scalar(1).unwrap().ready().unwrap(), channel());
        event.wait().unwrap();
        with_spare_memory(MB, || {
            // These use up the stacks that the C library keeps.
            while std::thread::Builder::new().spawn(|| std::thread::sleep(Duration::MAX)).is_ok() {}
            event.on_ready(move |outcome| called.send(outcome).unwrap());
        });
        calls.recv_timeout(Duration::from_secs(60)).unwrap().unwrap();
        drop(client);
        eventually("no handle is alive", || pjrt::stats().live_handles() == 0);
    });
}
