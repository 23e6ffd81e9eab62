//! The counters of this copy of the library. Each thread writes to a shard of its own, with no locked instruction.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    /// Threads that are inside a plugin or the loader.
    Calls,
    Initializations,
    Clients,
    Topologies,
    Buffers,
    Events,
    Executables,
    Others,
}

#[repr(align(128))]
struct Shard {
    counts: [AtomicIsize; 15],
    /// A shard outlives its thread, and the next one to claim it adds to its counts.
    claimed: AtomicBool,
}

impl Shard {
    const fn new() -> Self {
        Self { counts: [const { AtomicIsize::new(0) }; 15], claimed: AtomicBool::new(false) }
    }
}

static SHARDS: [Shard; 128] = [const { Shard::new() }; 128];
/// For the threads beyond those, and for one whose thread-locals are being dropped.
static COMMON: Shard = Shard::new();

/// Returns a thread's shard of the counters to the pool when the thread ends.
struct Claim(Option<&'static Shard>);

impl Drop for Claim {
    fn drop(&mut self) {
        OWN.set(None);
        self.0.inspect(|shard| shard.claimed.store(false, Ordering::Release));
    }
}

thread_local! {
    static OWN: Cell<Option<&'static Shard>> = const { Cell::new(None) };
    static CLAIM: Claim = Claim(SHARDS.iter().find(|shard| !shard.claimed.swap(true, Ordering::Acquire)));
}

impl Counter {
    #[inline]
    pub fn add(self, amount: isize) {
        let Some(shard) = OWN.get() else { return self.add_without_shard(amount) };
        let count = &shard.counts[self as usize];
        count.store(count.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Release);
    }

    #[cold]
    fn add_without_shard(self, amount: isize) {
        let own = CLAIM.try_with(|claim| claim.0).ok().flatten();
        OWN.set(own);
        own.unwrap_or(&COMMON).counts[self as usize].fetch_add(amount, Ordering::SeqCst);
    }

    pub fn total(self) -> usize {
        let counts =
            SHARDS.iter().chain([&COMMON]).map(|shard| shard.counts[self as usize].load(Ordering::Acquire));
        counts.fold(0, isize::wrapping_add).max(0).unsigned_abs()
    }
}

/// Counts of what this process has done and of the handles that it still holds.
///
/// Each [copy of the library](crate::manual::hosts) in a process counts its own. Exact whenever no other thread is changing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Successful calls of `PJRT_Plugin_Initialize`: one for each plugin that is loaded.
    pub plugin_initializations: usize,
    /// Live clients. Clones, and the devices and memories of a client, count as that one client.
    pub clients: usize,
    /// Live topologies, other than those of clients.
    pub topologies: usize,
    /// Live buffers.
    pub buffers: usize,
    /// Events that a plugin has yet to complete, or that the outputs of a run still hold.
    pub events: usize,
    /// Live executables and programs compiled ahead of time.
    pub executables: usize,
    /// Live objects of any other kind, such as execute contexts and profilers.
    pub others: usize,
}

impl Stats {
    /// Returns the total number of live handles. Zero means that nothing has leaked.
    pub fn live_handles(&self) -> usize {
        self.clients + self.topologies + self.buffers + self.events + self.executables + self.others
    }
}

/// Returns the process's [`Stats`], for tests and for finding leaks.
pub fn stats() -> Stats {
    Stats {
        plugin_initializations: Counter::Initializations.total(),
        clients: Counter::Clients.total(),
        topologies: Counter::Topologies.total(),
        buffers: Counter::Buffers.total(),
        events: Counter::Events.total(),
        executables: Counter::Executables.total(),
        others: Counter::Others.total(),
    }
}
