//! `pjrt stress --work`: random runs on one client from many threads, with every result checked.

mod mix;
mod programs;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use pjrt::supervise::Phase;
use pjrt::{Client, ElementType, PluginSource};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Arguments, MAX_PROBLEMS, REPORT_EVERY};
use crate::cli::Global;
use crate::worker::{self, Failure, Message};
use crate::{Succeeded, output};
use mix::{Mix, Pledge};

/// How long the library's threads get to release the last handles.
const RELEASE_TIME: Duration = Duration::from_secs(10);

/// What one process found.
#[derive(Serialize, Deserialize)]
struct Findings {
    runs: u64,
    live_handles: u64,
    left_out: Vec<String>,
    problems: Vec<String>,
}

pub fn run(global: &Global, arguments: &Arguments, sources: &[PluginSource]) -> Result<Succeeded> {
    ensure!(sources.len() == 1, "--work uses one plugin\nGive --plugin once.");
    ensure!(
        !arguments.job.wanted(),
        "--work runs on this host alone\nLeave out the job's flags, and unset PJRT_STORE."
    );
    let first_seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..));
    let bar = output::progress_bar(0, "{spinner} {pos} runs");
    let (mut runs, mut failures, mut live_handles) = (0, 0, 0);
    let (mut left_out, mut problems, mut crash_details) = (Vec::new(), Vec::new(), Vec::new());
    for seed in (0..arguments.processes).map(|process| first_seed.wrapping_add(process)) {
        let mut so_far = 0;
        let ended =
            worker::run_task(global, arguments.selection.wait, &sources[0], &seed.to_string(), |progress| {
                let Message::Progress(count) = progress else { return };
                so_far = count;
                bar.set_position(runs + so_far);
            });
        let found = match ended {
            Ok(findings) => {
                let findings: Findings = serde_json::from_value(findings)?;
                (so_far, left_out) = (findings.runs, findings.left_out);
                (failures, live_handles) =
                    (failures + findings.problems.len(), live_handles + findings.live_handles);
                let leak =
                    (findings.live_handles > 0).then(|| format!("{} handles leaked", findings.live_handles));
                findings.problems.into_iter().chain(leak).collect()
            }
            Err(failure) => {
                match failure {
                    Failure::Crash(_) => crash_details.push(failure.crash_json()),
                    Failure::Error(_) => failures += 1,
                }
                vec![failure.to_string()]
            }
        };
        runs += so_far;
        problems.extend(found.iter().map(|problem| format!("with --seed {seed}: {problem}")));
    }
    drop(bar);

    let report = json!({
        "runs": runs,
        "failures": failures,
        "crashes": crash_details.len(),
        "live_handles": live_handles,
        "seed": first_seed,
        "left_out": left_out,
    });
    problems.truncate(MAX_PROBLEMS);
    crash_details.truncate(MAX_PROBLEMS);
    super::print(global, report, &problems, crash_details)?;
    Ok(problems.is_empty())
}

/// The child's part. `seed` is its task.
pub fn work(arguments: &Arguments, source: &PluginSource, seed: &str) -> Result<Json> {
    let client = source.load()?.client().options(arguments.selection.options_for(source)).build()?;
    let mut left_out = Vec::new();
    let programs = programs::compile(&client, &mut left_out)?;
    let has_promises = can_promise(&client);
    left_out.extend((!has_promises).then(|| "promises, which the plugin does not have".into()));

    crate::worker::fix_phase(Phase::Other("running a mix of programs"));
    let (mut random, runs) = (Rng::with_seed(seed.parse()?), AtomicU64::new(0));
    let (pledges, to_end) = mpsc::channel::<Pledge>();
    let (finished, outcomes) = mpsc::channel::<Result<()>>();
    let mut problems = Vec::new();
    std::thread::scope(|scope| {
        for _ in 0..arguments.threads {
            let mut mix =
                Mix::new(random.fork(), &client, &programs, has_promises.then(|| pledges.clone()), &runs);
            spawn(scope, &finished, move || (0..arguments.iterations).try_for_each(|_| mix.round()));
        }
        drop(pledges);
        spawn(scope, &finished, move || {
            to_end.into_iter().try_for_each(|pledge| {
                // Long enough, now and then, for a device's queue to fill up behind the promise.
                std::thread::sleep(Duration::from_micros(1 << random.u32(..13)));
                Ok(mix::end(pledge)?)
            })
        });

        let (mut running, mut reported) = (arguments.threads + 1, 0);
        while running > 0 {
            if let Ok(outcome) = outcomes.recv_timeout(REPORT_EVERY) {
                running -= 1;
                problems.extend(outcome.err().map(|error| crate::output::describe(&error)));
            }
            // Only real progress is reported, so that the parent notices a hang.
            if std::mem::replace(&mut reported, runs.load(Relaxed)) != reported {
                worker::send(&Message::Progress(reported));
            }
        }
    });

    crate::worker::fix_phase(Phase::DestroyingClient);
    drop((programs, client));
    let began = Instant::now();
    while pjrt::stats().live_handles() > 0 && began.elapsed() < RELEASE_TIME {
        std::thread::sleep(Duration::from_millis(1));
    }
    let live_handles = pjrt::stats().live_handles() as u64;
    Ok(serde_json::to_value(Findings { runs: runs.into_inner(), live_handles, left_out, problems })?)
}

/// Ends the process if the thread cannot be started, since the others would wait for it.
fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    finished: &mpsc::Sender<Result<()>>,
    body: impl FnOnce() -> Result<()> + Send + 'scope,
) {
    let finished = finished.clone();
    let thread = std::thread::Builder::new().spawn_scoped(scope, move || drop(finished.send(body())));
    if let Err(error) = thread.context("cannot start a thread; ask for fewer, or raise `ulimit -u`") {
        worker::finish(Err(error));
    }
}

fn can_promise(client: &Client) -> bool {
    let promised = client.upload([4]).promise(ElementType::F32);
    promised.and_then(|(_buffer, promise)| promise.fulfill(client.buffer(&[0.0_f32; 4], [4])?)).is_ok()
}
