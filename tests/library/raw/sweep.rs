//! Fails each plugin call of a scenario in turn. To cover a new call, add it to a scenario.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pjrt::{Code, Error, Job, Plugin, Result};

use crate::support::{Fake, assert_contains, eventually, in_child, memory, probe};

const SCENARIOS: [fn(&Plugin) -> Result<()>; 5] =
    [clients, clients_with_a_store, topologies, buffers, programs];
pub const MACHINE: [&str; 2] = ["devices 2", "remote 1"];

fn clients(plugin: &Plugin) -> Result<()> {
    let client = plugin.client().build()?;
    assert_eq!(client.memories().len(), 4);
    assert!(client.devices()[0].memory_stats()?.is_some());
    assert_eq!(client.default_device_assignment(2, 1)?.device_ids(), [0, 1]);
    assert_eq!(client.topology()?.devices().len(), 3);
    Ok(())
}

fn clients_with_a_store(plugin: &Plugin) -> Result<()> {
    let store = memory();
    let outcome = plugin.client().store(store.clone()).build().map(drop);
    assert_eq!(Arc::strong_count(&store), 1, "the store outlived its client");
    outcome
}

fn topologies(plugin: &Plugin) -> Result<()> {
    assert_eq!(plugin.topology("fake")?.devices().len(), 2);
    Ok(())
}

fn buffers(plugin: &Plugin) -> Result<()> {
    let (client, values) = (plugin.client().build()?, [1, 2, 3, 4]);
    let copied = client.buffer(&values, [2, 2])?;
    let moved = client.upload([4]).take(values)?.copy_to(&client.devices()[1])?;
    let pinned = client.upload([4]).zero_copy(values)?.copy_to(&client.memories()[1])?;
    assert_eq!(copied.view::<i32>()?, values);
    assert_eq!(moved.download::<i32>()?.wait()?, values);
    assert_eq!(copied.copy_to(copied.device())?.to_vec::<i32>()?, values);
    client.upload([4]).zeros(pjrt::ElementType::F32)?.ready()?.wait()?;
    let (by_columns, mut wider) = (pjrt::Layout::column_major(2), [0; 6]);
    assert_eq!(copied.to_vec_with_layout::<i32>(&by_columns)?, [1, 3, 2, 4]);
    assert_eq!(copied.download_with_layout::<i32>(&by_columns)?.wait()?, [1, 3, 2, 4]);
    copied.read_strided_into(&mut wider, 1, [3, 1])?;
    assert_eq!(wider, [0, 1, 2, 0, 3, 4]);
    assert_eq!(copied.copy_with_layout(&pjrt::Layout::row_major(2))?.to_f32_vec()?, [1.0, 2.0, 3.0, 4.0]);
    // The fake copies all that it is lent.
    assert!(!client.upload([4]).zero_copy(pjrt::HostArray::from_slice(&values)?)?.is_zero_copy()?);
    assert!(copied.device().supports(pjrt::ElementType::BF16)?);
    copied.device().synchronize()?;
    pjrt::test_util::use_general_paths_only(&client);
    assert_eq!(pinned.to_vec::<i32>()?, values);
    copied.delete()
}

fn programs(plugin: &Plugin) -> Result<()> {
    let (client, values) = (plugin.client().build()?, [1.0_f32; 4]);
    let identity = client
        .compile("func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }")?;
    let x = client.buffer(&values, [4])?;
    let [y] = identity.run([&x])?.into_array()?;
    assert_eq!(y.view::<f32>()?, values);
    // SAFETY: the bytes have only just been saved.
    let loaded = unsafe { client.load_executable(&identity.serialize()?) }?;
    pjrt::test_util::use_general_paths_only(&client);
    let outputs = loaded.run([y])?;
    outputs.wait()?;
    outputs.ready()?.wait()
}

/// Also has the calls that are made only once for a plugin.
pub fn everything(fake: &Fake) -> Result<()> {
    let plugin = fake.load()?;
    assert!(!plugin.attributes()?.is_empty());
    SCENARIOS.iter().try_for_each(|scenario| scenario(&plugin))
}

/// Returns false if there are fewer calls than `nth`.
fn fail_one_call(fake: &Fake, nth: i64, scenario: &dyn Fn(&Fake) -> Result<()>) -> bool {
    // An event that refuses a callback is waited for, and released, on another thread.
    let assert_nothing_alive = || {
        let what = format!("nothing is alive after call {nth}");
        eventually(&what, || (fake.count("alive"), pjrt::stats().live_handles()) == (0, 0));
    };
    let failed_destructors = fake.count("failed destructors");
    fake.set(&[&MACHINE[..], &[&format!("fail-call {nth} 8")]].concat());
    let result = scenario(fake);
    let reached = fake.count("calls") >= nth;
    // A destructor has nobody to report to.
    let reportable = reached && fake.count("failed destructors") == failed_destructors;
    // A workaround whose question fails takes its slower way.
    let reportable = reportable && (fake.quirks.is_empty() || result.is_err());
    let expected = reportable.then_some(Some(Code::RESOURCE_EXHAUSTED));
    assert_eq!(result.as_ref().err().map(pjrt::Error::code), expected, "call {nth}: {result:?}");
    assert_nothing_alive();

    fake.set(&MACHINE);
    scenario(fake).unwrap_or_else(|error| panic!("the retry after call {nth} failed: {error}"));
    assert_nothing_alive();
    assert_eq!(fake.count("successes PJRT_Plugin_Initialize"), 1);
    reached
}

/// Sweeps one more scenario, and runs it once with each quirk forced. This is the whole body of a test.
pub fn sweep(scenario: fn(&Plugin) -> Result<()>) {
    sweep_with_quirks(&[], scenario);
}

pub fn sweep_with_quirks(quirks: &[&'static str], scenario: fn(&Plugin) -> Result<()>) {
    in_child(&[], || {
        let fake = Fake::with_quirks(&MACHINE, quirks);
        let scenario = |fake: &Fake| scenario(&fake.load()?);
        scenario(&fake).unwrap();
        assert!((1..).take_while(|nth| fail_one_call(&fake, *nth, &scenario)).count() > 0);
        for quirk in pjrt::test_util::QUIRKS {
            let fake = Fake::with_quirks(&MACHINE, &[quirk]);
            scenario(&fake).unwrap_or_else(|error| panic!("with {quirk}: {error}"));
            eventually(quirk, || (fake.count("alive"), pjrt::stats().live_handles()) == (0, 0));
        }
    });
}

#[test]
fn any_call_may_fail() {
    in_child(&[], || {
        let fake = Fake::new(&MACHINE);
        let count_calls = || {
            fake.set(&MACHINE);
            everything(&fake).unwrap();
            fake.count("calls")
        };
        let (first_time, later) = (count_calls(), count_calls());
        assert!(later > 50 && first_time > later);
        // Only the calls that are made once need a new copy of the plugin, and they come first.
        for nth in 1..=first_time - later + 1 {
            assert!(fail_one_call(&Fake::new(&[]), nth, &everything));
        }
        for nth in 1..=later + 1 {
            assert_eq!(fail_one_call(&fake, nth, &everything), nth <= later);
        }
        println!("failed each of {first_time} calls");
    });
}

#[test]
fn any_request_to_the_store_may_fail() {
    let fake = Fake::new(&[]);
    let plugin = fake.load().unwrap();
    for nth in 0.. {
        let (requests, keys) = (Arc::new(AtomicUsize::new(0)), memory());
        let counter = requests.clone();
        let store = probe(&keys, move |_| match counter.fetch_add(1, Ordering::SeqCst) == nth {
            true => Err(Error::store("told to fail")),
            false => Ok(()),
        });
        let scenario = || {
            let job = Job::builder().store(store.clone()).node(0, 1).join()?;
            plugin.client().job(&job).build()?;
            // The second of these finds its keys taken.
            (0..2).try_for_each(|_| plugin.client().store(store.clone()).build().map(drop))?;
            job.barrier("done", Duration::MAX).map(|()| job)
        };
        let outcome = scenario();
        assert_eq!(fake.count("alive"), 0, "request {nth}");
        if requests.load(Ordering::SeqCst) <= nth {
            assert!(outcome.is_ok() && nth > 10, "request {nth}: {outcome:?}");
            break;
        }
        assert_contains(outcome.unwrap_err(), &["told to fail"]);
    }
}
