//! `pjrt stress`: one of the fresh processes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, Mutex, mpsc};
use std::time::Instant;

use anyhow::{Context, Result};
use pjrt::supervise::Phase;
use pjrt::{ClientBuilder, ErrorKind, Job, Plugin, PluginSource};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::resources::Resources;
use super::{Arguments, Latencies, MAX_PROBLEMS, REPORT_EVERY};
use crate::cli::Global;

const WARM_UP: u32 = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub created: u64,
    pub failures: u64,
    pub plugin_initializations: u64,
    pub live_handles: u64,
    pub growth: Resources,
    pub latencies: Latencies,
    /// The first few different ones.
    pub problems: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.created += other.created;
        self.failures += other.failures;
        self.plugin_initializations += other.plugin_initializations;
        self.live_handles += other.live_handles;
        self.growth = self.growth.combine(other.growth, u64::saturating_add);
        self.latencies.add(other.latencies);
        for problem in other.problems {
            if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
    }
}

struct Race<'a> {
    arguments: &'a Arguments,
    sources: &'a [PluginSource],
    /// Taken at the end, so as to leave it properly.
    job: Mutex<Option<Job>>,
    /// The threads and the supervisor meet here before each stage.
    stage: Barrier,
    attempts: AtomicU64,
    tally: Mutex<Tally>,
}

pub fn work(global: &Global, arguments: &Arguments, sources: &[PluginSource]) -> Result<Json> {
    let threads = arguments.threads as usize;
    let job = Mutex::new(arguments.job.join_if_wanted(global, &arguments.selection.topology)?);
    let race = Race {
        arguments,
        sources,
        job,
        stage: Barrier::new(threads + 1),
        attempts: 0.into(),
        tally: Mutex::default(),
    };
    let (finished, stages_done) = mpsc::channel();
    std::thread::scope(|scope| {
        let supervise = || -> Result<Json> {
            for index in 0..threads {
                let (race, finished) = (&race, finished.clone());
                let thread =
                    std::thread::Builder::new().spawn_scoped(scope, move || race.compete(index, &finished));
                thread.context("cannot start a thread; ask for fewer, or raise `ulimit -u`")?;
            }
            let things = if arguments.selection.topology.is_some() { "topologies" } else { "clients" };
            race.run_stage("loading and initialising the plugin", &stages_done);
            race.run_stage(&format!("creating and destroying the first {things}"), &stages_done);
            let before = Resources::now()?;
            race.run_stage(&format!("creating and destroying {things}"), &stages_done);
            let (growth, stats) = (before.growth()?, pjrt::stats());
            let (plugin_initializations, live_handles) =
                (stats.plugin_initializations as u64, stats.live_handles() as u64);
            let tally =
                Tally { growth, plugin_initializations, live_handles, ..std::mem::take(&mut *race.tally()) };
            Ok(serde_json::to_value(tally)?)
        };
        // From in here, because the threads never end: both measurements must count them.
        let outcome = supervise();
        drop(race.job().take());
        crate::worker::finish(outcome)
    })
}

impl Race<'_> {
    fn tally(&self) -> std::sync::MutexGuard<'_, Tally> {
        self.tally.lock().expect("a panic ends the process")
    }

    fn job(&self) -> std::sync::MutexGuard<'_, Option<Job>> {
        self.job.lock().expect("a panic ends the process")
    }

    fn run_stage(&self, phase: &str, finished: &mpsc::Receiver<()>) {
        crate::worker::fix_phase(Phase::Other(phase));
        self.stage.wait();
        let (mut running, mut reported) = (self.arguments.threads, 0);
        while running > 0 {
            running -= u32::from(finished.recv_timeout(REPORT_EVERY).is_ok());
            // Only real progress is reported, so that the parent notices a hang.
            let attempts = self.attempts.load(Relaxed);
            if std::mem::replace(&mut reported, attempts) != attempts {
                crate::worker::send(&crate::worker::Message::Progress(self.tally().created));
            }
        }
    }

    fn compete(&self, index: usize, finished: &mpsc::Sender<()>) {
        let end_stage = || {
            let _ = finished.send(());
            self.stage.wait();
        };
        self.stage.wait();
        // Each thread starts with another plugin, so that loads of different ones race too.
        let order = self.sources.iter().cycle().skip(index % self.sources.len()).take(self.sources.len());
        let mut plugins: Vec<Plugin> =
            order.filter_map(|source| self.counting_failure(source.load())).collect();
        end_stage();

        self.keep_able(&mut plugins);
        let turns = || plugins.iter().cycle();
        for plugin in turns().take(WARM_UP.min(self.arguments.iterations) as usize * plugins.len()) {
            self.counting_failure(self.create_and_destroy(plugin));
        }
        end_stage();

        for plugin in turns().take(self.arguments.iterations as usize) {
            let began = Instant::now();
            if self.counting_failure(self.create_and_destroy(plugin)).is_some() {
                let (time, mut tally) = (began.elapsed(), self.tally());
                tally.latencies.record(time);
                tally.created += 1;
            }
        }
        end_stage();
    }

    /// Of several plugins, those that cannot do this work on this machine stay loaded but idle.
    fn keep_able(&self, plugins: &mut Vec<Plugin>) {
        let unable = |plugin: &Plugin| match self.arguments.selection.topology {
            Some(_) => {
                self.create_and_destroy(plugin).is_err_and(|error| error.kind() == ErrorKind::Unsupported)
            }
            None => plugin.source().has_hardware() == Some(false),
        };
        if plugins.len() > 1 && !plugins.iter().all(unable) {
            plugins.retain(|plugin| !unable(plugin));
        }
    }

    fn create_and_destroy(&self, plugin: &Plugin) -> pjrt::Result<()> {
        let selection = &self.arguments.selection;
        let options = selection.options_for(plugin.source());
        match &selection.topology {
            Some(name) => plugin.topology_with(name, &options).map(drop),
            None => {
                let builder = self.job().iter().fold(plugin.client().options(options), ClientBuilder::job);
                builder.build().map(drop)
            }
        }
    }

    fn counting_failure<T>(&self, result: pjrt::Result<T>) -> Option<T> {
        self.attempts.fetch_add(1, Relaxed);
        let count = |error: &pjrt::Error| {
            self.tally().add(Tally { failures: 1, problems: vec![error.to_string()], ..Tally::default() })
        };
        result.inspect_err(count).ok()
    }
}
