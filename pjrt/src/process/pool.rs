//! Host memory that arrays reuse, since faulting in fresh pages costs more than the copy that fills them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::block::Block;
use super::gate;
use crate::Result;

/// The allocator reuses smaller blocks by itself.
pub(crate) const MIN_BYTES: usize = 256 << 10;
const MAX_IDLE_BYTES: usize = 1 << 30;
/// What may stay idle while another block is allocated, and so the most that the pool adds to their peak.
const MAX_IDLE_BYTES_ON_MISS: usize = 256 << 20;
const IDLE_FOR: Duration = Duration::from_secs(3);

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: VecDeque::new(), bytes: 0, has_trimmer: false });

struct Pool {
    /// Each block and when it expires, oldest first.
    idle: VecDeque<(Block, Instant)>,
    bytes: usize,
    has_trimmer: bool,
}

impl Pool {
    /// Removes the blocks that have expired or are beyond `limit`. The caller frees them after the lock.
    fn trim(&mut self, limit: usize) -> Vec<Block> {
        let (now, mut removed) = (Instant::now(), Vec::new());
        while self.idle.front().is_some_and(|(_, expiry)| *expiry <= now || self.bytes > limit) {
            removed.extend(self.idle.pop_front().map(|(block, _)| block));
            self.bytes -= removed.last().map_or(0, Block::size);
        }
        removed
    }
}

/// Rounds a size up to one of eight for each power of two, so that similar arrays share blocks.
fn size_class(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(1 << bytes.ilog2().saturating_sub(3)).unwrap_or(bytes)
}

/// Returns a block of at least this size, which may hold an earlier array's bytes.
pub(crate) fn get(bytes: usize) -> Result<Block> {
    let size = size_class(bytes);
    take(size).map_or_else(|| Block::for_plugin(size), Ok)
}

/// Takes the newest block of this size, which is the likeliest to be in the processor's cache.
fn take(size: usize) -> Option<Block> {
    // A forked child may have inherited the lock.
    if gate::is_forked() {
        return None;
    }
    let mut pool = POOL.lock();
    let Some(index) = pool.idle.iter().rposition(|(block, _)| block.size() == size) else {
        let _removed = pool.trim(MAX_IDLE_BYTES_ON_MISS);
        drop(pool);
        return None;
    };
    pool.bytes -= size;
    pool.idle.remove(index).map(|(block, _)| block)
}

pub(crate) fn give_back(block: Block) {
    if gate::is_forked() || block.size() > MAX_IDLE_BYTES {
        return;
    }
    let mut pool = POOL.lock();
    pool.bytes += block.size();
    pool.idle.push_back((block, Instant::now() + IDLE_FOR));
    pool.has_trimmer = pool.has_trimmer
        || std::thread::Builder::new().name("pjrt-trim".into()).spawn(trim_until_empty).is_ok();
    let limit = if pool.has_trimmer { MAX_IDLE_BYTES } else { 0 };
    let _removed = pool.trim(limit);
    drop(pool);
}

/// Frees every idle block, and returns whether there was one.
pub(crate) fn clear() -> bool {
    let removed = if gate::is_forked() { Vec::new() } else { POOL.lock().trim(0) };
    !removed.is_empty()
}

fn trim_until_empty() {
    loop {
        let mut pool = POOL.lock();
        let removed = pool.trim(MAX_IDLE_BYTES);
        let next = pool.idle.front().map(|(_, expiry)| *expiry);
        pool.has_trimmer = next.is_some();
        drop((pool, removed));
        let Some(expiry) = next else { return };
        std::thread::sleep(expiry.saturating_duration_since(Instant::now()));
    }
}
