//! Fresh exports from two versions of JAX, on two builds of LAPACK.

use std::path::{Path, PathBuf};

use super::harness::installed;
use crate::jax::cases::Case;
use crate::jax::kernels::{assert_lapack_was_content, make_right_and_wrong_calls};
use crate::jax::{child_with_lapack, client, saved};
use crate::support::{Child, clean, run, scratch};

pub const NEWEST: &str = "0.12.2";

pub fn python(version: &str) -> PathBuf {
    installed(&format!("jax-{version}/bin/python"))
}

fn save(version: &str, arguments: &[&str]) -> tempfile::TempDir {
    let folder = scratch();
    run(clean(python(version)).arg(saved().with_file_name("cases.py")).arg(folder.path()).args(arguments))
        .exits(0);
    folder
}

/// A child that has no installed LAPACK, and this environment active.
fn child_in(variable: &str, environment: &str, case: &str) -> Child {
    let mut child = child_with_lapack(case);
    child.0.env("PJRT_HOME", "/nonexistent").env(variable, installed(environment));
    child
}

fn fresh_files_give_jaxs_results(version: &str) {
    let Some(folder) = Child::case() else {
        return drop(child_with_lapack(save(version, &[]).path().to_str().unwrap()).passes());
    };
    let client = client();
    let converter = pjrt_jax::Converter::new(&client).python(python(version)).without_cache();
    for case in Case::all(Path::new(&folder)) {
        let convert = |dims: &Vec<(String, usize)>| {
            let dims: Vec<_> = dims.iter().map(|(name, size)| (name.as_str(), *size)).collect();
            converter.convert(&case.export(), &dims).unwrap_or_else(|error| panic!("{error}"))
        };
        case.check(&client, &case.dims.as_ref().map_or_else(|| case.export(), convert));
    }
}

#[test]
fn files_of_jax_0_10_give_its_results() {
    fresh_files_give_jaxs_results("0.10.2");
}

#[test]
fn files_of_the_newest_jax_give_its_results() {
    fresh_files_give_jaxs_results(NEWEST);
}

/// Matrices of numbers that overflow, underflow or are none. LAPACK must return.
fn run_on_extremes(client: &pjrt::Client, case: &Case) {
    const EXTREMES: [f64; 8] = [f64::INFINITY, f64::NAN, f64::MAX, -f64::MAX, 1e200, 5e-324, 1e-200, 0.0];
    let (model, mut random) =
        (pjrt_jax::Model::new(client, &case.export()).unwrap(), fastrand::Rng::with_seed(12));
    for round in 0..200 {
        let mut inputs = case.inputs.clone();
        let choices = &EXTREMES[round % 4..][..1 + round / 4 % 5];
        for number in inputs[0].bytes.as_chunks_mut::<8>().0 {
            if random.usize(..=round % 7) == 0 {
                *number = random.choice(choices).unwrap().to_ne_bytes();
            }
        }
        model.call(inputs.iter().map(|input| input.upload(client))).unwrap().wait().unwrap();
    }
}

#[test]
fn every_kernel_agrees_with_jax_on_openblas_and_on_the_reference_lapack() {
    let Some(folder) = Child::case() else {
        let folder = save(NEWEST, &["kernels"]);
        let folder = folder.path().to_str().unwrap();
        let children = [child_with_lapack(folder), child_in("CONDA_PREFIX", "netlib", folder)];
        return children.into_iter().for_each(assert_lapack_was_content);
    };
    let client = client();
    for case in Case::all(Path::new(&folder)) {
        case.check(&client, &case.export());
        let name = case.file.file_stem().unwrap().to_str().unwrap();
        if ["_float64", "_complex128", "_large"].iter().any(|end| name.ends_with(end)) {
            run_on_extremes(&client, &case);
        }
    }
}

#[test]
fn the_reference_lapack_never_gets_what_makes_it_exit() {
    if Child::case().is_none() {
        return assert_lapack_was_content(child_in("CONDA_PREFIX", "netlib", ""));
    }
    assert!(pjrt_jax::load_lapack().unwrap().starts_with(installed("netlib")));
    make_right_and_wrong_calls();
}

#[test]
fn scipys_lapack_serves_in_an_active_environment() {
    let environment = "jax-0.10.2";
    if Child::case().is_none() {
        return drop(child_in("VIRTUAL_ENV", environment, "").passes());
    }
    assert!(pjrt_jax::load_lapack().unwrap().starts_with(installed(environment)));
    let case = Case::named(&saved(), "linalg");
    case.check(&client(), &case.export());
}
