//! Large copies on two threads, since one core cannot use all of the memory's bandwidth.

use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::ops::Range;

use once_cell::race::OnceNonZeroUsize;
use parking_lot::Mutex;

/// Below this, starting a thread takes longer than it saves.
const MIN_SHARED_BYTES: usize = 4 << 20;
/// Few enough that `memcpy` still bypasses the cache for a very large copy.
const PIECES: usize = 8;

/// Does `work` on the pieces of a job of so many bytes. `cut` gives them, in about the number that it is asked for.
fn in_pieces<Piece, Pieces: DoubleEndedIterator<Item = Piece> + Send>(
    bytes: usize,
    cut: impl FnOnce(usize) -> Pieces,
    work: impl Fn(Piece) + Sync,
) {
    /// Copies that overlap in time keep several cores busy already, so only one has a helper.
    static HELPER: Mutex<()> = Mutex::new(());
    let Some(_helper) = (bytes >= MIN_SHARED_BYTES && cores() > 1).then(|| HELPER.try_lock()).flatten()
    else {
        return cut(1).for_each(work);
    };
    let pieces = Mutex::new(cut(PIECES));
    std::thread::scope(|scope| {
        // From the far end, so that the two do not fault in the same page. If it cannot start, all is left to us.
        let help = || std::iter::from_fn(|| pieces.lock().next_back()).for_each(&work);
        let _ = std::thread::Builder::new().name("pjrt-copy".into()).spawn_scoped(scope, help);
        std::iter::from_fn(|| pieces.lock().next()).for_each(&work);
    });
}

/// Returns the length of a piece. Where it can, a cut falls between cache lines.
fn piece_length(length: usize, pieces: usize) -> usize {
    let least = length.div_ceil(pieces).max(1);
    if least > 64 { least.next_multiple_of(64) } else { least }
}

/// Does `work` on ranges that together make up `length` steps, which move so many bytes.
pub(super) fn share(bytes: usize, length: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    let cut = |pieces| {
        let step = piece_length(length, pieces);
        (0..length).step_by(step).map(move |start| start..length.min(start + step))
    };
    in_pieces(bytes, cut, work);
}

/// Has `work` fill each part of `target`, given the index at which that starts.
pub(crate) fn fill<T: Send>(target: &mut [T], work: &(dyn Fn(usize, &mut [T]) + Sync)) {
    let (bytes, length) = (size_of_val(target), target.len());
    let cut = |pieces| {
        let (step, whole) = (piece_length(length, pieces), { target });
        (0..length).step_by(step).zip(whole.chunks_mut(step))
    };
    in_pieces(bytes, cut, |(start, part)| work(start, part));
}

/// Writes every byte of `target`, which must be as long as `source`.
#[inline]
pub(crate) fn copy(source: &[u8], target: &mut [MaybeUninit<u8>]) {
    // SAFETY: `MaybeUninit<u8>` has the layout of `u8`, and nothing is written through it.
    let source = unsafe { &*(&raw const *source as *const [MaybeUninit<u8>]) };
    if source.len() < MIN_SHARED_BYTES {
        return target.copy_from_slice(source);
    }
    assert_eq!(source.len(), target.len());
    fill(target, &|start, part| part.copy_from_slice(&source[start..][..part.len()]));
}

pub(crate) fn zero(target: &mut [MaybeUninit<u8>]) {
    // SAFETY: each part has that many bytes. Unlike `fill`, this is quick in a debug build too.
    fill(target, &|_, part| unsafe { part.as_mut_ptr().write_bytes(0, part.len()) });
}

/// Returns the number of cores that this process may use. Asking reads files, so it is done once.
pub(crate) fn cores() -> usize {
    static CORES: OnceNonZeroUsize = OnceNonZeroUsize::new();
    CORES.get_or_init(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)).get()
}
