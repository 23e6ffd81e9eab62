//! Compiling in a helper process, and the reports of its crashes.

mod lifetime;
mod mutations;
mod topologies;

use std::time::Duration;

use pjrt::ffi::InPlace;
use pjrt::{Client, CompilationCache, CompileOptions, ErrorKind, Isolation, Plugin};

use crate::backend::mends::{case, formats};
use crate::executable::{ADD, assert_matches_jax, fixture, floats};
use crate::support::{Child, Fake, assert_contains, assert_error, cpu, install, run, scratch};

/// With this variable, the tests' binary calls `pjrt::trial::hook`.
pub const HOOKED: &str = "TEST_HOOKED";

/// The test harness owns `main`, so the hook is called before it.
#[used]
#[unsafe(link_section = ".init_array")]
static HOOK: extern "C" fn() = {
    extern "C" fn hook() {
        if std::env::var_os(HOOKED).is_some() {
            pjrt::trial::hook();
        }
    }
    hook
};

/// Runs `body` in a fresh process that has called the hook, and has these variables.
#[track_caller]
pub fn hooked(variables: &[(&str, &str)], body: impl FnOnce()) {
    if Child::case().is_some() {
        return body();
    }
    install("cpu");
    let mut child = Child::new("");
    child.0.env(HOOKED, "1").envs(variables.iter().copied());
    print!("{}", child.passes().stdout);
}

pub fn isolated_client() -> Client {
    cpu().client().isolate_compiler(Isolation::new()).build().unwrap()
}

pub fn unmended() -> CompileOptions {
    CompileOptions::new().without_mend("all")
}

/// Compiles a valid program on which the compiler aborts.
pub fn compile_crashing(client: &Client) -> pjrt::Result<pjrt::Executable> {
    client.compile_with(case("cropped-window").text, &unmended())
}

/// The ids of this process's children.
pub fn helpers() -> Vec<i32> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

#[track_caller]
pub fn assert_still_compiles(client: &Client) {
    assert_matches_jax(&client.compile(fixture("matmul.mlir")).unwrap(), "matmul");
}

#[test]
fn a_crash_is_an_error_with_its_stack_and_the_next_compilation_works() {
    hooked(&[], || {
        let client = isolated_client();
        for (name, words) in [
            ("zero-remainder", ["SIGFPE", "xla_cpu_pjrt.so+0x", "llvm::APInt::srem"]),
            ("cropped-window", ["SIGABRT", "Check failed", "xla::AlgebraicSimplifierVisitor::Run"]),
        ] {
            for (_, program) in formats(case(name)) {
                let error =
                    assert_error(client.compile_with(program, &unmended()), ErrorKind::Crashed, &words);
                assert_contains(&error, &["while compiling the program", "even a valid program"]);
                assert_still_compiles(&client);
            }
        }
        assert_eq!(helpers().len(), 1);
    });
}

#[test]
fn results_errors_and_details_are_those_of_this_process() {
    hooked(&[], || {
        let (client, plain) = (isolated_client(), Client::cpu().unwrap());
        for name in ["several", "sort", "top_k", "matmul_shardy", "psum_gspmd"] {
            let program = fixture(&format!("{name}.mlirbc"));
            let [theirs, ours] = [&client, &plain].map(|client| client.compile(&program).unwrap());
            assert_matches_jax(&theirs, name);
            assert_eq!(format!("{:?}", theirs.parameters()), format!("{:?}", ours.parameters()));
            assert_eq!(theirs.cost_analysis().unwrap(), ours.cost_analysis().unwrap());
            assert_matches_jax(&plain.load_compiled(&theirs).unwrap(), name);
        }
        for wrong in [ADD.replace("%x, %y", "%x, %z"), ADD.replace("main", "other")] {
            let [theirs, ours] = [&client, &plain].map(|client| client.compile(&wrong).unwrap_err());
            assert_eq!(
                (theirs.kind(), theirs.code(), theirs.to_string()),
                (ours.kind(), ours.code(), ours.to_string())
            );
        }
        let nan_max = client.compile(include_str!("../../programs/cases/nan_max.mlir")).unwrap();
        let outputs = nan_max.run([client.buffer(&[1.0, f32::NAN, -1.0], [3]).unwrap()]).unwrap();
        assert!(floats(&outputs[2])[0].is_nan());
    });
}

#[test]
fn each_client_gets_its_own_devices_and_the_flags_that_its_plugin_read() {
    hooked(
        &[("XLA_FLAGS", "--xla_disable_hlo_passes=algsimp --xla_force_host_platform_device_count=3")],
        || {
            let three = isolated_client();
            let eight = cpu()
                .client()
                .option("cpu_device_count", 8)
                .isolate_compiler(Isolation::new())
                .build()
                .unwrap();
            // SAFETY: no other thread of this process uses the environment.
            unsafe { std::env::remove_var("XLA_FLAGS") };
            for client in [&three, &eight, &three] {
                let options = CompileOptions::new().replicas(client.devices().len());
                assert_eq!(client.compile_with(ADD, &options).unwrap().devices(), client.devices());
            }
            let x = three.buffer(&[1.0_f32, 10.0, 100.0, 1000.0, 10000.0], [5]).unwrap();
            let outputs = compile_crashing(&three).unwrap().run([x]).unwrap();
            assert_eq!(floats(&outputs[0]), [100.0, 1000.0, 10000.0]);
        },
    );
}

#[test]
fn a_handler_may_be_registered_after_the_helper_has_started() {
    hooked(&[], || {
        let program = "func.func @main(%x: tensor<f32>) -> tensor<f32> {
            %y = stablehlo.custom_call @seven(%x) {api_version = 4 : i32, output_operand_aliases = [
              #stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>]}
              : (tensor<f32>) -> tensor<f32>
            return %y : tensor<f32> }";
        let client = isolated_client();
        assert_contains(client.compile(program).unwrap_err(), &["seven", "register_handler"]);
        let seven = |mut x: InPlace<f32>| {
            x.fill(7.0);
            Ok(())
        };
        client.plugin().register_handler("seven", seven).unwrap();
        assert_eq!(
            floats(&client.compile(program).unwrap().run([client.scalar(0.0_f32).unwrap()]).unwrap()[0]),
            [7.0]
        );
    });
}

#[test]
fn the_cache_is_filled_through_it_and_read_without_it() {
    hooked(&[], || {
        let (folder, client) = (scratch(), Client::cpu().unwrap());
        let cache = CompilationCache::open(folder.path()).unwrap();
        let options = CompileOptions::new().cache(&cache).isolate_compiler(Isolation::new());
        for options in [
            options.clone(),
            options.isolate_compiler(Isolation::new().max_memory(1)),
            CompileOptions::new().cache(&cache),
        ] {
            assert_matches_jax(&client.compile_with(fixture("sort.mlir"), &options).unwrap(), "sort");
        }
        assert_eq!((cache.misses(), cache.hits(), helpers().len()), (1, 2, 1));
    });
}

#[test]
fn one_threads_crashes_leave_the_others_alone() {
    hooked(&[], || {
        let client = isolated_client();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..8).for_each(|_| assert_still_compiles(&client)));
            }
            for _ in 0..3 {
                assert_error(compile_crashing(&client), ErrorKind::Crashed, &["SIGABRT"]);
            }
        });
        assert!(helpers().len() <= 4);
    });
}

/// Each function calls the next twice, so inlining them would take 2^40 steps.
pub fn endless() -> String {
    let function = |level: usize| {
        let call = |x| format!("func.call @f{}({x}) : (tensor<f32>) -> tensor<f32>", level + 1);
        let body = match level {
            40 => "%z = stablehlo.sine %x : tensor<f32>".into(),
            _ => format!("%y = {}\n%z = {}", call("%x"), call("%y")),
        };
        format!(
            "func.func private @f{level}(%x: tensor<f32>) -> tensor<f32> {{ {body}\nreturn %z : tensor<f32> }}\n"
        )
    };
    (0..=40).map(function).collect::<String>().replace("private @f0", "@main")
}

#[test]
fn a_timeout_and_a_memory_limit_are_errors() {
    hooked(&[], || {
        let client = isolated_client();
        for (limits, kind, words) in [
            (Isolation::new().timeout(Duration::from_millis(300)), ErrorKind::TimedOut, "for 300ms"),
            (Isolation::new().max_memory(100 << 20), ErrorKind::OutOfMemory, "104857600 bytes"),
        ] {
            let compiled = client.compile_with(endless(), &CompileOptions::new().isolate_compiler(limits));
            assert_error(compiled, kind, &[words, "while compiling the program", "Allow it more"]);
            assert!(helpers().is_empty());
            assert_still_compiles(&client);
        }
    });
}

#[test]
fn a_client_that_a_helper_cannot_repeat_is_refused() {
    hooked(&[], || {
        for (faults, quirks, words) in
            [(&[][..], &[][..], "hardware"), (&["remote 1"], &["has_repeatable_clients"], "several hosts")]
        {
            let fake = Fake::with_quirks(faults, quirks);
            let client = fake.load().unwrap().client().isolate_compiler(Isolation::new()).build().unwrap();
            assert_error(client.compile(ADD), ErrorKind::Unsupported, &["cannot be isolated", words]);
            assert_eq!(fake.count("calls PJRT_Client_Compile"), 0);
        }
    });
}

#[test]
fn a_trial_has_the_stack_of_a_crash_an_exit_or_a_hang() {
    hooked(&[], || {
        for fault in
            ["crash PJRT_Client_Create SIGABRT", "exit PJRT_Client_Create 3", "hang PJRT_Client_Create"]
        {
            let fake = Fake::new(&[fault]);
            let outcome =
                pjrt::trial::Trial::new(&fake.source()).timeout(Duration::from_secs(3)).run().unwrap();
            let pjrt::trial::Outcome::Crashed(crash) = outcome else { panic!("{outcome}") };
            let is_the_culprit = |frame: &pjrt::trial::StackFrame| {
                frame.library.as_deref() == Some(fake.path())
                    && frame.symbol.as_deref() == Some("pjrt_fake_plugin::call::inject")
            };
            let culprit = crash.stack.iter().find(|frame| is_the_culprit(frame)).expect(fault);
            let line = run(crate::support::clean("addr2line")
                .arg("-e")
                .arg(fake.path())
                .arg(format!("{:x}", culprit.offset - 1)));
            assert_contains(line.exits(0).stdout, &["fake-plugin/src/call.rs"]);
        }
    });
}
