//! Cuts a box of elements into the pieces that can be written to a file at once.

use crate::array::window::Window;

/// Bytes that are consecutive in both a source and a target.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub from: usize,
    pub to: usize,
    pub length: usize,
}

/// Visits the longest runs that make up a box of elements of `width` bytes, in row-major order. No stride may be negative.
pub(super) fn for_each_run<E>(
    extents: &[usize],
    width: usize,
    (from, to): (&Window, &Window),
    visit: &mut dyn FnMut(Run) -> Result<(), E>,
) -> Result<(), E> {
    fn walk<E>(axes: &[[usize; 3]], run: Run, visit: &mut dyn FnMut(Run) -> Result<(), E>) -> Result<(), E> {
        let Some(([extent, from, to], inner)) = axes.split_first() else { return visit(run) };
        let step = |index| Run { from: run.from + index * from, to: run.to + index * to, ..run };
        (0..*extent).try_for_each(|index| walk(inner, step(index), visit))
    }
    if extents.contains(&0) {
        return Ok(());
    }
    let axis =
        |axis: usize| [extents[axis], from.strides[axis] as usize * width, to.strides[axis] as usize * width];
    let mut axes: Vec<[usize; 3]> = (0..extents.len()).filter(|axis| extents[*axis] > 1).map(axis).collect();
    let mut length = width;
    while let Some([extent, ..]) = axes.pop_if(|[_, from, to]| *from == length && *to == length) {
        length *= extent;
    }
    walk(&axes, Run { from: from.offset * width, to: to.offset * width, length }, visit)
}
