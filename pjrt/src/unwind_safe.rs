//! Lets handles cross `catch_unwind`, which any host that is called from C must use.
//!
//! A panic cannot leave one half-changed: no code of the user's runs under their locks, and all else that they share is immutable or atomic.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::*;

macro_rules! unwind_safe {
    ($($handle:ty $(where $parameter:ident)?),* $(,)?) => {$(
        impl<$($parameter)?> UnwindSafe for $handle {}
        impl<$($parameter)?> RefUnwindSafe for $handle {}
    )*};
}

unwind_safe! {
    Buffer, BufferPromise, BufferWriter, Client, ClientBuilder, Compiled, Device, Download<T> where T, Error, Event, EventPromise,
    Executable, ExecutableCache<K> where K, ExternalReference, Job, JobBuilder, Memory, Outputs, PendingWork, Plugin, RunOptions, Task<T> where T, Topology,
    array::Array, array::ArrayOutputs, array::Mesh, array::Placement,
    ext::ExecutableAbi, ext::PhasedCompilation, ext::Profiler, ext::RawBuffer, ext::RuntimeAbi,
}

#[cfg(feature = "dlpack")]
unwind_safe!(dlpack::Tensor);
