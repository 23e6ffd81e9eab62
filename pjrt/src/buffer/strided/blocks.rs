//! Cuts a strided copy into blocks that stay in the cache, and copies each by the loop that suits it.

use std::cmp::Reverse;
use std::ptr::copy_nonoverlapping;

use smallvec::SmallVec;

use super::transpose;
use crate::buffer::copy::share;

/// A block's source and target fit in the first level of the cache together.
const BLOCK_BYTES: usize = 16 << 10;
/// A loop with fewer steps than this costs more to start than to run.
const SHORT: usize = 8;

/// A dimension, with its strides in bytes.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub length: usize,
    pub from: isize,
    pub to: isize,
}

impl Axis {
    /// Returns its stride on the side where it is denser.
    fn nearest(self) -> usize {
        (if self.from == 0 { self.to } else { self.to.min(self.from.abs()) }) as usize
    }
}

type Axes = SmallVec<[Axis; 12]>;

/// The addresses of one element in the source and in the target.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub from: *const u8,
    pub to: *mut u8,
}

// SAFETY: it only holds addresses, and whoever follows them answers for that.
unsafe impl Sync for Cursor {}

impl Cursor {
    #[inline(always)]
    pub fn along(self, axis: Axis, steps: usize) -> Self {
        let steps = steps as isize;
        Self {
            from: self.from.wrapping_offset(axis.from * steps),
            to: self.to.wrapping_offset(axis.to * steps),
        }
    }
}

/// Copies an array that is not empty, given its first element and its strides, in elements, on each side.
///
/// # Safety
///
/// Each element of the source must be readable, and each of the target writable and apart from all others on both sides.
/// Nothing else may write to either, or read the target, during the call.
pub(crate) unsafe fn copy_between(
    dims: &[usize],
    width: usize,
    (from, from_strides): (*const u8, &[isize]),
    (to, to_strides): (*mut u8, &[isize]),
) {
    let (mut at, mut axes) = (Cursor { from, to }, Axes::new());
    for (index, &length) in dims.iter().enumerate().filter(|(_, length)| **length > 1) {
        let [from, to] = [from_strides, to_strides].map(|strides| strides[index] * width as isize);
        if to < 0 {
            at = at.along(Axis { length, from, to }, length - 1);
        }
        axes.push(Axis { length, from: from * to.signum(), to: to.abs() });
    }
    axes.sort_unstable_by_key(|axis| Reverse(axis.to));
    axes.dedup_by(|inner, outer| {
        let end = |stride: isize| stride.checked_mul(inner.length as isize);
        let continues = (end(inner.from), end(inner.to)) == (Some(outer.from), Some(outer.to));
        if continues {
            *outer = Axis { length: outer.length * inner.length, ..*inner };
        }
        continues
    });
    // What has no gaps on either side is copied as one run of bytes.
    let mut run = width;
    if axes.last().is_some_and(|last| [last.from, last.to] == [width as isize; 2]) {
        run *= axes.pop().map_or(1, |last| last.length);
    }
    let (cut, at) = (widest(&axes), &at);
    share(bytes(&axes, run), cut.map_or(run, |cut| axes[cut].length), &|part| match cut {
        // SAFETY: the parts of the one run do not overlap.
        None => unsafe { copy_nonoverlapping(at.from.add(part.start), at.to.add(part.start), part.len()) },
        Some(cut) => {
            let mut own = axes.clone();
            own[cut].length = part.len();
            // SAFETY: the parts have different elements, which the caller vouches for.
            unsafe { halve(at.along(own[cut], part.start), &mut own, run) }
        }
    });
}

fn bytes(axes: &[Axis], run: usize) -> usize {
    axes.iter().fold(run, |bytes, axis| bytes * axis.length)
}

/// Returns the axis that reaches furthest on the side where it is denser. Cutting it leaves the longest runs on both.
fn widest(axes: &[Axis]) -> Option<usize> {
    let reach = |axis: Axis| (axis.length - 1) * axis.nearest();
    (0..axes.len()).filter(|index| axes[*index].length > 1).max_by_key(|index| reach(axes[*index]))
}

/// This and the functions below have the contract of [`copy_between`], for runs in place of elements.
unsafe fn halve(at: Cursor, axes: &mut [Axis], run: usize) {
    let Some(cut) = widest(axes).filter(|_| bytes(axes, run) > BLOCK_BYTES) else {
        let block = match run {
            1 => block::<1>,
            2 => block::<2>,
            3 => block::<3>,
            4 => block::<4>,
            6 => block::<6>,
            8 => block::<8>,
            12 => block::<12>,
            16 => block::<16>,
            _ => block::<0>,
        };
        // SAFETY: the caller's promise.
        return unsafe { block(at, axes, run) };
    };
    let whole = axes[cut].length;
    let half = if whole >= 32 { (whole / 2).next_multiple_of(16) } else { whole / 2 };
    for (start, length) in [(0, half), (half, whole - half)] {
        axes[cut].length = length;
        // SAFETY: each half is a part of the caller's array.
        unsafe { halve(at.along(axes[cut], start), axes, run) };
    }
    axes[cut].length = whole;
}

/// `N` is the run's length, or 0 for one that has no loops of its own.
unsafe fn block<const N: usize>(at: Cursor, axes: &[Axis], run: usize) {
    const NONE: Axis = Axis { length: 1, from: 0, to: 0 };
    let mut outer: Axes = axes.iter().copied().filter(|axis| axis.length > 1).collect();
    // The two inner loops are those along which the target and the source are densest.
    let mut inner = outer.pop().unwrap_or(NONE);
    let densest =
        (0..outer.len()).rev().min_by_key(|index| outer[*index].from.unsigned_abs().wrapping_sub(1));
    let mut second = densest.map_or(NONE, |index| outer.remove(index));
    if transpose::fits::<N>(second, inner) {
        // SAFETY: the caller's promise.
        return visit(at, &outer, &|at| unsafe { transpose::plane::<N>(at, second, inner) });
    }
    if inner.length < SHORT.min(second.length) {
        (inner, second) = (second, inner);
    }
    // SAFETY: the caller's promise.
    visit(at, &outer, &|at| unsafe { plane::<N>(at, second, inner, run) });
}

fn visit(at: Cursor, axes: &[Axis], work: &impl Fn(Cursor)) {
    match axes {
        [] => work(at),
        [only] => (0..only.length).for_each(|index| work(at.along(*only, index))),
        [first, rest @ ..] => (0..first.length).for_each(|index| visit(at.along(*first, index), rest, work)),
    }
}

/// From 2 KiB, glibc copies by `rep movsb`. On AMD's processors that is several times slower if the target is just after
/// the source within a page, as a large `Vec` is after an aligned buffer.
#[inline]
unsafe fn copy_run(at: Cursor, run: usize) {
    const MOST: usize = 2048;
    for start in (0..run).step_by(MOST) {
        // SAFETY: it is a part of the caller's run.
        unsafe { copy_nonoverlapping(at.from.add(start), at.to.add(start), MOST.min(run - start)) };
    }
}

pub(super) unsafe fn plane<const N: usize>(at: Cursor, outer: Axis, inner: Axis, run: usize) {
    // With strides that are constants, the compiler can use vectors.
    macro_rules! lines {
        ($inner:expr) => {
            for line in 0..outer.length {
                for index in 0..inner.length {
                    let at = at.along(outer, line).along($inner, index);
                    // SAFETY: it is one of the caller's runs.
                    unsafe {
                        if N == 0 { copy_run(at, run) } else { copy_nonoverlapping(at.from, at.to, N) }
                    };
                }
            }
        };
    }
    let size = N as isize;
    match (inner.to == size, inner.from) {
        (true, 0) => lines!(Axis { from: 0, to: size, ..inner }),
        (true, from) if from == -size => lines!(Axis { from: -size, to: size, ..inner }),
        (true, _) => lines!(Axis { to: size, ..inner }),
        _ => lines!(inner),
    }
}
