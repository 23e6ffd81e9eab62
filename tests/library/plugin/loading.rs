//! A plugin is initialised once, whatever the paths, threads, failures and subscribers.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use pjrt::{ErrorKind, Options, Plugin};

use crate::support::{Fake, assert_contains, assert_error, in_child, subscribe};

const INITIALIZE: &str = "PJRT_Plugin_Initialize";
const ATTEMPTS: &str = "calls PJRT_Plugin_Initialize";
/// Only a broken test gets to the end of this.
const LONG: Duration = Duration::from_secs(120);

pub fn race<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    let start = Barrier::new(8);
    let run = || {
        start.wait();
        work()
    };
    thread::scope(|scope| [(); 8].map(|()| scope.spawn(run)).map(|thread| thread.join().unwrap()).into())
}

#[test]
fn links_are_one_plugin_and_a_copy_is_another() {
    let fake = Fake::new(&[]);
    let (soft, hard) = (fake.path().with_file_name("soft.so"), fake.path().with_file_name("hard.so"));
    std::os::unix::fs::symlink(fake.path(), &soft).unwrap();
    std::fs::hard_link(fake.path(), &hard).unwrap();
    for link in [hard, soft] {
        // SAFETY: it is the fake plugin.
        assert_eq!(unsafe { Plugin::from_path(link) }.unwrap(), fake.load().unwrap());
    }
    assert_eq!(fake.count(ATTEMPTS), 1);
    assert_ne!(Fake::new(&[]).load().unwrap(), fake.load().unwrap());
}

#[test]
fn racing_threads_initialise_once() {
    for _ in 0..10 {
        let fake = Fake::new(&["slow PJRT_Plugin_Initialize 5"]);
        let clients = race(|| fake.load().unwrap().client().build().unwrap());
        assert!(clients.iter().all(|client| client.plugin() == clients[0].plugin()));
        race(|| clients[0].plugin().attributes().unwrap().len());
        drop(clients);
        assert_eq!([ATTEMPTS, "created Client", "alive"].map(|name| fake.count(name)), [1, 8, 0]);
    }
}

#[test]
fn each_passing_failure_reaches_one_of_the_racing_threads() {
    let fake = Fake::new(&["fail PJRT_Plugin_Initialize 14 times 3"]);
    assert_eq!(race(|| fake.load()).iter().filter(|result| result.is_err()).count(), 3);
    assert_eq!(fake.count(ATTEMPTS), 4);
}

#[test]
fn a_passing_failure_is_retried_by_the_next_call() {
    for code in [4, 8, 10, 14] {
        let fake = Fake::new(&[&format!("fail {INITIALIZE} {code} times 1")]);
        assert_error(fake.load(), ErrorKind::Plugin, &[INITIALIZE, "try again"]);
        assert_eq!(fake.load().unwrap().client().build().unwrap().platform_name(), "fake");
        assert_eq!([ATTEMPTS, "alive"].map(|name| fake.count(name)), [2, 0]);
    }
}

#[test]
fn a_lasting_failure_is_never_retried() {
    let fake = Fake::new(&["fail PJRT_Plugin_Initialize 13 times 1"]);
    for _ in 0..2 {
        assert_error(
            fake.source().wait_if_busy(LONG).load(),
            ErrorKind::Plugin,
            &["INTERNAL", "new process"],
        );
    }
    assert_eq!(fake.count(ATTEMPTS), 1);
}

#[test]
fn waiting_outlasts_a_passing_failure() {
    let fake = Fake::new(&["fail PJRT_Plugin_Initialize 10 times 2"]);
    fake.source().wait_if_busy(Duration::MAX).load().unwrap();
    assert_eq!(fake.count(ATTEMPTS), 3);
}

#[test]
fn waiting_ends_with_the_last_error() {
    let source = |fake: &Fake, wait| fake.source().wait_if_busy(wait).load();
    let busy = Fake::new(&["fail PJRT_Plugin_Initialize 10"]);
    assert_error(source(&busy, Duration::from_millis(20)), ErrorKind::Plugin, &["ABORTED"]);
    assert_error(source(&Fake::new(&["table null"]), Duration::MAX), ErrorKind::Incompatible, &["null"]);
}

#[test]
fn creating_a_client_holds_no_lock() {
    let fake = Fake::new(&[]);
    let (source, (send, receive)) = (fake.source(), mpsc::channel());
    fake.during("PJRT_Client_Create", move || {
        send.send(thread::spawn(move || source.load()?.client().build()).join()).unwrap();
    });
    let outer = fake.load().unwrap().client().build().unwrap();
    assert_ne!(receive.recv().unwrap().unwrap().unwrap(), outer);
}

#[test]
fn a_callback_in_initialize_may_call_the_loader() {
    let (fake, other) = (Fake::new(&[]), Fake::new(&[]));
    let (sources, (send, receive)) = ([fake.source(), other.source()], mpsc::channel());
    fake.during(INITIALIZE, move || send.send(sources.map(|source| source.load())).unwrap());
    fake.load().unwrap();
    let [itself, another] = receive.recv().unwrap();
    assert_error(itself, ErrorKind::Busy, &["inside its own initialisation"]);
    assert_eq!(another.unwrap(), other.load().unwrap());
    assert_eq!((fake.count(ATTEMPTS), other.count(ATTEMPTS)), (1, 1));
}

/// Runs `check` for each thing that the library logs, with a subscriber that calls `act` there once.
fn at_each_log_line(act: fn(&Fake), check: fn(&Fake)) {
    static ARMED: Mutex<Option<(&str, Arc<Fake>)>> = Mutex::new(None);
    subscribe(move |line| {
        let armed = ARMED.lock().unwrap().take_if(|(words, _)| line.contains(*words));
        armed.inspect(|(_, fake)| act(fake));
    });
    for words in ["pjrt.load", "pjrt.initialize", "waiting to try", "pjrt.create_client", "failed to release"]
    {
        let faults = ["fail PJRT_Plugin_Initialize 14 times 1", "fail PJRT_Client_Destroy 13 times 1"];
        let fake = Arc::new(Fake::new(&faults));
        *ARMED.lock().unwrap() = Some((words, fake.clone()));
        check(&fake);
        assert!(ARMED.lock().unwrap().is_none(), "{words} was never logged");
        assert_eq!((fake.count("successes PJRT_Plugin_Initialize"), fake.count("alive")), (1, 0), "{words}");
        assert_eq!(pjrt::stats().live_handles(), 0, "{words}");
    }
}

fn use_client(fake: &Fake) {
    assert_eq!(fake.source().wait_if_busy(LONG).load().unwrap().client().build().unwrap().devices().len(), 2);
}

fn on_another_thread(fake: &Fake) -> thread::Result<()> {
    thread::scope(|scope| scope.spawn(|| use_client(fake)).join())
}

#[test]
fn a_subscriber_that_panics_poisons_no_other_thread() {
    let check = |fake: &Fake| {
        drop(on_another_thread(fake));
        on_another_thread(fake).unwrap();
    };
    in_child(&[], || at_each_log_line(|_| panic!("the subscriber fails"), check));
}

#[test]
fn a_subscriber_may_call_the_loader() {
    in_child(&[], || at_each_log_line(use_client, use_client));
}

#[test]
fn a_subscriber_may_wait_for_a_thread_that_loads() {
    in_child(&[], || at_each_log_line(|fake| on_another_thread(fake).unwrap(), use_client));
}

#[test]
fn spans_name_options_but_never_show_their_values() {
    static LOG: Mutex<String> = Mutex::new(String::new());
    in_child(&[], || {
        subscribe(|line| LOG.lock().unwrap().push_str(line));
        let plugin = Fake::new(&[]).load().unwrap();
        let options = Options::new().with("token", "hunter2").with("pin", 987_654_321);
        plugin.client().options(options.clone()).build().unwrap();
        plugin.topology_with("ring", &options).unwrap();
        let log = LOG.lock().unwrap();
        assert_contains(
            &log,
            &["pjrt.load", "pjrt.initialize", "pjrt.create_client", "pjrt.create_topology"],
        );
        assert_contains(&log, &["pjrt_plugin_fake", "ring", "token"]);
        assert!(!log.contains("hunter2") && !log.contains("987654321"), "{log}");
    });
}

#[test]
fn stats_count_initialisations_and_live_handles() {
    in_child(&[], || {
        let counts = || {
            let stats = pjrt::stats();
            [stats.plugin_initializations, stats.clients, stats.topologies, stats.live_handles()]
        };
        let fake = Fake::new(&["fail PJRT_Plugin_Initialize 14 times 1"]);
        fake.load().unwrap_err();
        assert_eq!(counts(), [0; 4]);
        let plugin = fake.load().unwrap();
        let devices = race(|| plugin.client().build().unwrap().devices());
        let topologies = [plugin.topology("any").unwrap(), devices[0][0].client().topology().unwrap()];
        assert_eq!(counts(), [1, 8, 1, 9]);
        drop(devices);
        assert_eq!(counts(), [1, 1, 1, 2]);
        drop(topologies);
        assert_eq!(counts(), [1, 0, 0, 0]);
    });
}
