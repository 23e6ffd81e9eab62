//! The `lapack_*_ffi` kernels, with the operands, results and attributes that `jax/_src/lax/linalg.py` gives them.
//!
//! Each takes a batch of column-major matrices. LAPACK ends the process on an argument that it finds illegal, and
//! trusts every size, so a kernel first checks all shapes and attributes. A matrix that LAPACK cannot factorise is
//! no error: its `info` is not zero, and the program then makes its results NaN.

mod batch;
mod eigen;
mod factorise;
#[rustfmt::skip]
#[allow(clippy::type_complexity, clippy::undocumented_unsafe_blocks)]
mod generated;
mod library;
mod memory;
mod permit;
mod scalar;
mod solve;
mod svd;

pub use library::{lapack_installer, load_lapack};
use pjrt::element::Complex;
use scalar::Scalar;

use super::{Kernel, LAPACK_PREFIX};

/// The `info` of a matrix with a NaN or an infinity, on which an iterative routine may never end, or exit.
const NOT_FINITE: i32 = -4;

pub(super) fn kernels() -> impl Iterator<Item = (String, Kernel)> {
    [of::<f32>(), of::<f64>(), of::<Complex<f32>>(), of::<Complex<f64>>()].into_iter().flatten()
}

fn of<T: Scalar>() -> [(String, Kernel); 15] {
    let kernels: [(&str, &str, Kernel); 15] = [
        ("gees", "gees", eigen::gees::<T>),
        ("geev", "geev", eigen::geev::<T>),
        ("gehrd", "gehrd", eigen::gehrd::<T>),
        ("geqp3", "geqp3", factorise::geqp3::<T>),
        ("geqrf", "geqrf", factorise::geqrf::<T>),
        ("gesdd", "gesdd", |call| svd::svd::<T>(call, svd::Algorithm::DivideAndConquer)),
        ("gesvd", "gesvd", |call| svd::svd::<T>(call, svd::Algorithm::Qr)),
        ("getrf", "getrf", factorise::getrf::<T>),
        ("gtsv", "gtsv", solve::gtsv::<T>),
        ("orgqr", "ungqr", factorise::orgqr::<T>),
        ("ormqr", "unmqr", factorise::ormqr::<T>),
        ("potrf", "potrf", factorise::potrf::<T>),
        ("syevd", "heevd", eigen::syevd::<T>),
        ("sytrd", "hetrd", eigen::sytrd::<T>),
        ("trsm", "trsm", solve::trsm::<T>),
    ];
    kernels.map(|(real, complex, kernel)| {
        (format!("{LAPACK_PREFIX}{}{}_ffi", T::LETTER, if T::IS_COMPLEX { complex } else { real }), kernel)
    })
}
