//! The process may end while other threads are inside a plugin. `PJRT_TEST_EXIT_RUNS` sets how
//! often each case runs.

use std::sync::{OnceLock, mpsc};

use pjrt::{Client, Plugin};

use crate::support::{Child, Fake, install, run};

const THREADS: usize = 4;
const STATUS: i32 = 7;

fn use_plugin(name: &str) {
    let devices = match name {
        "cpu" => Client::cpu().unwrap().topology(),
        _ => Plugin::load(name).unwrap().topology("v5e:2x2"),
    };
    assert_eq!(devices.unwrap().devices().len(), 4);
}

/// A host's slow exit handler. It runs after the plugin's static destructors, and gives the other
/// threads time to trip over what those destroyed.
extern "C" fn linger() {
    std::thread::sleep(std::time::Duration::from_millis(20));
}

/// Ends the process once the first of several threads has been round its loop.
pub fn end_while_busy(plugin: &'static str, by_exit: bool) {
    if Child::case().is_some() {
        // SAFETY: it takes only a number. It turns a hang into a failure.
        unsafe { libc::alarm(120) };
        // SAFETY: the handler does not unwind.
        unsafe { libc::atexit(linger) };
        let (send, receive) = mpsc::channel();
        for send in vec![send; THREADS] {
            std::thread::spawn(move || {
                loop {
                    use_plugin(plugin);
                    let _ = send.send(());
                }
            });
        }
        receive.recv().unwrap();
        // This is not the main thread, which returns from `main` when the test does.
        if by_exit {
            std::process::exit(STATUS);
        }
        return;
    }
    install(plugin);
    let runs = std::env::var("PJRT_TEST_EXIT_RUNS").map_or(20, |runs| runs.parse().unwrap());
    let expected = Some(if by_exit { STATUS } else { 0 });
    let all = (0..runs).map(|_| run(&mut Child::new("").0));
    let failed: Vec<_> = all.filter(|ran| ran.status.code() != expected).collect();
    if let Some(first) = failed.first() {
        panic!("{} of {runs} runs failed, the first with {}:\n{}", failed.len(), first.status, first.stderr);
    }
}

#[test]
fn main_returns_among_cpu_clients() {
    end_while_busy("cpu", false);
}

#[test]
fn another_thread_exits_among_cpu_clients() {
    end_while_busy("cpu", true);
}

#[test]
fn a_call_that_hangs_neither_holds_up_exit_nor_changes_its_status() {
    let Some(case) = Child::case() else {
        Child::new("return").passes();
        run(&mut Child::new("exit").0).exits(STATUS);
        return;
    };
    let fake = Fake::new(&["hang PJRT_Client_Create"]);
    let (plugin, (send, receive)) = (fake.load().unwrap(), mpsc::channel());
    fake.during("PJRT_Client_Create", move || send.send(()).unwrap());
    std::thread::spawn(move || plugin.client().build());
    receive.recv().unwrap();
    drop(fake);
    if case == "exit" {
        std::process::exit(STATUS);
    }
}

/// Real plugins nearly always survive this race, so the fake shows that it does not happen at all.
#[test]
fn no_call_is_under_way_when_static_destructors_run() {
    static FAKE: OnceLock<Fake> = OnceLock::new();
    extern "C" fn static_destructor() {
        let count = |what| FAKE.get().unwrap().count(&format!("{what} PJRT_Client_Create"));
        assert_eq!(count("calls"), count("successes"));
    }
    let Some(case) = Child::case() else {
        Child::new("return").passes();
        run(&mut Child::new("exit").0).exits(STATUS);
        return;
    };
    let fake = FAKE.get_or_init(|| Fake::new(&["slow PJRT_Client_Create 200"]));
    fake.during("PJRT_Plugin_Initialize", || {
        // SAFETY: a panic in the handler aborts, which is how this test fails.
        unsafe { libc::atexit(static_destructor) };
    });
    let (plugin, (send, receive)) = (fake.load().unwrap(), mpsc::channel());
    std::fs::remove_dir_all(fake.path().parent().unwrap()).unwrap();
    fake.during("PJRT_Client_Create", move || send.send(()).unwrap());
    std::thread::spawn(move || while plugin.client().build().is_ok() {});
    receive.recv().unwrap();
    if case == "exit" {
        std::process::exit(STATUS);
    }
}

/// A run that uses none of the threads that XLA has named, or whose handler is asleep.
#[test]
fn no_exit_handler_runs_under_a_program_that_goes_on() {
    const ENDLESS: &str = "func.func @main(%first: tensor<f32>) -> tensor<f32> {
      %start = stablehlo.custom_call @started(%first) {api_version = 4 : i32, backend_config = {}} : (tensor<f32>) -> tensor<f32>
      %end = stablehlo.while(%x = %start) : tensor<f32> cond {
        %go = stablehlo.compare EQ, %x, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      } do {
        %next = stablehlo.cosine %x : tensor<f32>
        stablehlo.return %next : tensor<f32>
      }
      return %end : tensor<f32> }";
    extern "C" fn static_destructor() {
        std::process::abort();
    }
    let Some(case) = Child::case() else {
        install("cpu");
        return ["computes", "sleeps"]
            .into_iter()
            .for_each(|case| drop(run(&mut Child::new(case).0).exits(STATUS)));
    };
    // SAFETY: the handler does not unwind.
    unsafe { libc::atexit(static_destructor) };
    let (client, (send, started)) = (Client::cpu().unwrap(), mpsc::channel());
    assert!(!std::fs::read_to_string("/proc/thread-self/comm").unwrap().starts_with("tf_"));
    let handler = move |_: &pjrt::ffi::Call| -> pjrt::ffi::Result {
        send.send(())?;
        if case == "sleeps" {
            std::thread::sleep(std::time::Duration::MAX);
        }
        Ok(())
    };
    client.plugin().register_handler("started", handler).unwrap();
    // A run whose argument is not ready goes to the plugin's own threads.
    let (argument, promise) = client.upload([]).promise(pjrt::ElementType::F32).unwrap();
    let _outputs = client.compile(ENDLESS).unwrap().run([argument]).unwrap();
    promise.fulfill(client.scalar(1.0_f32).unwrap()).unwrap();
    started.recv().unwrap();
    std::process::exit(STATUS);
}
