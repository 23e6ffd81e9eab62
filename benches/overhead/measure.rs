//! Times several ways of doing one thing in alternating samples, so that all meet the same noise.

use std::sync::Barrier;
use std::time::{Duration, Instant};

const SAMPLE: Duration = Duration::from_millis(1);
const BUDGET: Duration = Duration::from_secs(3);
const SAMPLES: std::ops::RangeInclusive<u128> = 15..=1500;

/// Does the work once. When told to, it also checks the result, and is not being timed.
pub type Side<'a> = Box<dyn FnMut(bool) + 'a>;

pub struct Row<'a> {
    pub name: &'static str,
    /// Makes our side, the baseline's and perhaps the hardware's limit, for one thread.
    pub sides: Box<dyn Fn() -> Vec<Side<'a>> + Sync + 'a>,
}

fn time(side: &mut Side<'_>, repeats: u128) -> Duration {
    let began = Instant::now();
    (0..repeats).for_each(|_| side(false));
    began.elapsed()
}

/// Returns each side's times, in nanoseconds. `before_each` is called before each sample.
fn sample(sides: &mut [Side<'_>], (repeats, samples): (u128, u128), before_each: impl Fn()) -> Vec<Vec<f64>> {
    let (count, mut times) = (sides.len(), vec![Vec::new(); sides.len()]);
    sides.iter_mut().for_each(|side| side(true));
    for sample in 0..samples as usize {
        for index in (sample..sample + count).map(|turn| turn % count) {
            before_each();
            times[index].push(time(&mut sides[index], repeats).as_nanos() as f64 / repeats as f64);
        }
    }
    sides.iter_mut().for_each(|side| side(true));
    times
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Warms the sides up, and finds the repeats in a sample and the number of samples.
fn calibrate(sides: &mut [Side<'_>], budget: Duration) -> (u128, u128) {
    let mut repeats = 1;
    sides.iter_mut().for_each(|side| side(true));
    loop {
        // The least of three, so that one interruption does not end the search early.
        let mut once = || sides.iter_mut().map(|side| time(side, repeats)).sum::<Duration>();
        let both = once().min(once()).min(once());
        if both >= 2 * SAMPLE {
            return (repeats, (budget.as_nanos() / both.as_nanos()).clamp(*SAMPLES.start(), *SAMPLES.end()));
        }
        repeats *= 2;
    }
}

/// The median nanoseconds of each side, on this thread.
pub fn medians(mut sides: Vec<Side<'_>>, budget: Duration) -> Vec<f64> {
    let plan = calibrate(&mut sides, budget);
    sample(&mut sides, plan, || ()).into_iter().map(median).collect()
}

impl Row<'_> {
    /// The median nanoseconds of each side. All threads run the same side at the same time.
    pub fn measure(&self, threads: usize) -> Vec<f64> {
        let (plan, together) = (calibrate(&mut (self.sides)(), BUDGET), Barrier::new(threads));
        let sample_all = || sample(&mut (self.sides)(), plan, || _ = together.wait());
        let all: Vec<Vec<Vec<f64>>> = std::thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|_| scope.spawn(sample_all)).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let of_side = |index: usize| all.iter().flat_map(|times| &times[index]).copied().collect();
        (0..all[0].len()).map(of_side).map(median).collect()
    }
}
