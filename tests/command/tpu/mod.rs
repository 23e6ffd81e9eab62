//! The command on the real libtpu. `.ci/tpu` runs these, and `.ci/run` only compiles them.

mod check;
mod compile;
mod profiler;
mod released;
