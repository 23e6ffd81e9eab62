//! A call's matrices: their checks, and the loop over them.

use std::collections::VecDeque;
use std::ffi::c_char;
use std::num::NonZero;
use std::sync::LazyLock;

use parking_lot::Mutex;
use pjrt::ffi::Call;
use pjrt::{Error, ErrorKind, Result, Shape};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::memory;
use super::permit::Permit;
use super::scalar::Scalar;
use crate::invalid;

/// OpenBLAS keeps large tables on the stack, and a light program runs on its caller's thread.
const STACK_BYTES: usize = 1 << 20;
/// OpenBLAS's own threads gain little on a matrix of up to this many elements, and as much as ours could above the second.
const SMALL_MATRIX: usize = 10_000;
const LARGE_MATRIX: usize = 1 << 20;
/// About as many multiplications as take the time of waking a thread several times over, and of one call.
const COST_OF_A_THREAD: usize = 200_000;
const COST_OF_A_CALL: usize = 1_000;
/// About as many multiplications as take the time of handing OpenBLAS's lock to another thread.
const COST_OF_THE_LOCK: usize = 2_500;

static MOST_THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(16));

/// Matrices of `m` rows and `n` columns, whose elements can be counted in LAPACK's integers.
pub struct Batch<'a> {
    operands: Vec<&'a Shape>,
    results: Vec<&'a Shape>,
    dims: &'a [usize],
    count: usize,
    most_threads: usize,
    pub m: i32,
    pub n: i32,
    /// The leading dimension, which must not be zero even for an empty matrix.
    pub lda: i32,
}

/// Returns a count as LAPACK's integer.
pub fn integer(count: i128) -> Result<i32> {
    i32::try_from(count).map_err(|_| {
        Error::new(ErrorKind::Unsupported, "the matrix is too large for LAPACK's 32-bit integers")
            .advise("Work on it in blocks.")
    })
}

fn mismatch(problem: String) -> Error {
    invalid(problem).advise("Write the call as JAX does.")
}

/// Returns an attribute that is one of these letters.
pub fn letter(call: &Call, name: &str, allowed: &str) -> Result<c_char> {
    match call.attribute::<u8>(name)? {
        letter if allowed.as_bytes().contains(&letter) => Ok(letter as c_char),
        other => Err(mismatch(format!(
            "the attribute `{name}` is {other}, and must be the code of one of {allowed}"
        ))),
    }
}

impl<'a> Batch<'a> {
    /// Takes the sizes from one operand.
    pub fn of(call: &'a Call, operand: usize) -> Result<Self> {
        let (operands, results): (Vec<_>, Vec<_>) =
            (call.input_shapes().collect(), call.output_shapes().collect());
        let Some([dims @ .., m, n]) = operands.get(operand).map(|shape| shape.dims()) else {
            return Err(mismatch(format!("operand {operand} is not a matrix")));
        };
        let (m, n) = (integer(*m as i128)?, integer(*n as i128)?);
        let has_work = results.iter().any(|shape| shape.element_count() > 0);
        Ok(Self {
            operands,
            results,
            dims,
            count: if has_work { dims.iter().product() } else { 0 },
            most_threads: *MOST_THREADS,
            m,
            n,
            lda: m.max(1),
        })
    }

    /// Uses no more threads than can take turns at the lock that OpenBLAS's own factorisations take for each matrix.
    /// On tiny matrices, two threads would be up to four times as slow as one.
    pub fn limited_by_lock(self) -> Self {
        Self { most_threads: (self.multiplications() / COST_OF_THE_LOCK).clamp(1, *MOST_THREADS), ..self }
    }

    pub fn on_one_thread(self) -> Self {
        Self { most_threads: 1, ..self }
    }

    /// Returns the last dimension of an operand.
    pub fn columns_of(&self, operand: usize) -> Result<i32> {
        let shape = self.operands.get(operand);
        integer(shape.and_then(|shape| shape.dims().last()).map_or(0, |dim| *dim as i128))
    }

    /// Checks that the call has just these arrays, each with the batch's dimensions in front.
    pub fn expect(&self, operands: &[&[i32]], results: &[&[i32]]) -> Result<()> {
        let check = |noun: &str, given: &[&Shape], wanted: &[&[i32]]| {
            if given.len() != wanted.len() {
                return Err(mismatch(format!("it has {} {noun}s, not {}", given.len(), wanted.len())));
            }
            for (index, (shape, own)) in given.iter().zip(wanted).enumerate() {
                integer(own.iter().map(|dim| i128::from(*dim)).product())?;
                let wanted = || self.dims.iter().copied().chain(own.iter().map(|dim| *dim as usize));
                if !shape.dims().iter().copied().eq(wanted()) {
                    let wanted: Vec<usize> = wanted().collect();
                    return Err(mismatch(format!(
                        "{noun} {index} is {shape}, and must have the dimensions {wanted:?}"
                    )));
                }
            }
            Ok(())
        };
        check("operand", &self.operands, operands)?;
        check("result", &self.results, results)
    }

    /// Cuts an array into the part for each matrix.
    pub fn split<'s, T>(&self, array: &'s [T]) -> impl Iterator<Item = &'s [T]> + use<'s, T> {
        let length = array.len() / self.count.max(1);
        (0..self.count).map(move |index| &array[index * length..][..length])
    }

    pub fn split_mut<'s, T>(&self, mut array: &'s mut [T]) -> impl Iterator<Item = &'s mut [T]> + use<'s, T> {
        let length = array.len() / self.count.max(1);
        (0..self.count).map_while(move |_| array.split_off_mut(..length))
    }

    /// Calls `work` on one or more threads. Each call loops over its share of the matrices and may call LAPACK.
    pub fn run<Item>(
        &self,
        matrices: impl Iterator<Item = Item> + Send,
        work: impl Fn(&mut dyn Iterator<Item = Item>) -> Result<()> + Sync,
    ) -> pjrt::ffi::Result {
        let (matrices, threads) = (Mutex::new(matrices), self.threads());
        // Neighbours share cache lines, so a thread takes several at a time.
        let at_a_time = (self.count / (16 * threads.max(1))).clamp(1, 64);
        let worker = || {
            let (mut permit, mut taken) = (Permit::acquire(threads > 1), VecDeque::new());
            let next = || {
                permit.yield_if_wanted();
                if taken.is_empty() {
                    taken.extend(matrices.lock().by_ref().take(at_a_time));
                }
                taken.pop_front()
            };
            let checked = || memory::check_call().and_then(|()| work(&mut std::iter::from_fn(next)));
            stacker::maybe_grow(STACK_BYTES, 2 * STACK_BYTES, checked)
        };
        Ok(on_threads(threads, &worker)?)
    }

    fn threads(&self) -> usize {
        let elements = self.m as usize * self.n as usize;
        if self.count == 0 || elements > if self.count < *MOST_THREADS { SMALL_MATRIX } else { LARGE_MATRIX }
        {
            return self.count.min(1);
        }
        let cost = self.count.saturating_mul(self.multiplications() + COST_OF_A_CALL);
        let threads = (cost / COST_OF_A_THREAD).clamp(1, self.count.min(self.most_threads));
        if threads > 1 && memory::is_limited() { 1 } else { threads }
    }

    /// Returns roughly how many multiplications one matrix takes.
    fn multiplications(&self) -> usize {
        let (m, n) = (self.m as usize, self.n as usize);
        (m * n).saturating_mul(m.min(n))
    }
}

fn on_threads(threads: usize, worker: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
    // A new thread would share its parent's core for longer than most batches take.
    static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let builder = ThreadPoolBuilder::new().thread_name(|_| "pjrt-lapack".into());
        builder.num_threads(*MOST_THREADS - 1).build().ok()
    });
    let Some(helpers) = (threads > 1).then(|| HELPERS.as_ref()).flatten() else {
        return (0..threads.min(1)).try_for_each(|_| worker());
    };
    let outcome = Mutex::new(Ok(()));
    let work = || worker().unwrap_or_else(|error| *outcome.lock() = Err(error));
    helpers.in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| work()));
        work();
    });
    outcome.into_inner()
}

/// Returns at least one zero.
pub fn scratch<T: Copy + Default>(length: i128) -> Result<Vec<T>> {
    let (length, mut array) = (integer(length)?.max(1) as usize, Vec::new());
    array.try_reserve_exact(length).map_err(|_| {
        let message = format!("cannot allocate {} bytes for LAPACK to work in", length * size_of::<T>());
        Error::new(ErrorKind::OutOfMemory, message).advise("Use smaller matrices.")
    })?;
    memory::check_call()?;
    array.resize(length, T::default());
    Ok(array)
}

/// The `work` array of a routine, of the size that the routine asks for.
pub struct Workspace<T> {
    array: Vec<T>,
    /// Some routines ask for less than their own check of `lwork` demands.
    least: i32,
}

impl<T: Scalar> Workspace<T> {
    /// `squares` is the number of square arrays of the batch's lesser dimension that the routine may ask for.
    /// A routine adds these to some blocks for each row and column, and does not notice when that overflows.
    pub fn new(batch: &Batch<'_>, squares: i128) -> Result<Self> {
        const BLOCKS: i128 = 128;
        let (m, n) = (i128::from(batch.m), i128::from(batch.n));
        integer(squares * m.min(n).pow(2) + BLOCKS * (m + n + BLOCKS))?;
        Ok(Self { array: Vec::new(), least: batch.n })
    }

    /// Calls a routine with `work` and `lwork`. The first time, it is first called to ask for the size.
    pub fn call(&mut self, mut routine: impl FnMut(*mut T, &i32)) -> Result<()> {
        if self.array.is_empty() {
            let mut size = T::default();
            routine(&raw mut size, &-1);
            // In `f32`, the size may have been rounded down.
            let size = size.parts()[0].into() * (1.0 + f64::from(f32::EPSILON));
            self.array = scratch((size as i128).max(self.least.into()))?;
        }
        routine(self.array.as_mut_ptr(), &(self.array.len() as i32));
        Ok(())
    }
}

/// Iterates over a batch, with a tuple of each array's part for each matrix. The operands come in brackets.
macro_rules! each_matrix {
    ($batch:ident, [$($operand:ident),*], $($result:ident),*) => {{
        $(let mut $operand = $batch.split(&$operand);)*
        $(let mut $result = $batch.split_mut(&mut $result);)*
        std::iter::from_fn(move || Some(($($operand.next()?,)* $($result.next()?,)*)))
    }};
}
pub(super) use each_matrix;
