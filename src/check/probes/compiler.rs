//! Valid programs that some build of XLA's compiler gets wrong. The right results are the specification's.

use pjrt::CompileOptions;

use super::{EXECUTED, Probe, RUN, probe};
use crate::check::session::F32;
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Stop};

const VECTOR: &str = "tensor<5xf32>";
const POWERS: [f32; 5] = [1.0, 10.0, 100.0, 1000.0, 10000.0];

pub fn probes() -> Vec<Probe> {
    vec![
        probe("compiler.nan-maximum", RUN, "the maximum of NaN and a number is NaN", nan_maximum),
        probe("compiler.nan-all-reduce", RUN, "so is their maximum over two devices", nan_all_reduce),
        probe(
            "compiler.padded-window",
            RUN,
            "a window's padding does not uncover what a pad cut off",
            padded_window,
        ),
        probe("compiler.cropped-window", RUN, "a window may have negative padding", cropped_window),
        probe(
            "compiler.unsigned-index",
            RUN,
            "a gather's constant index of ui8 may be above 127",
            unsigned_index,
        ),
        probe(
            "compiler.zero-remainder",
            EXECUTED,
            "the remainder of a constant by zero compiles",
            zero_remainder,
        ),
        probe("compiler.sort-ties", RUN, "an unstable sort by LE gives a permutation", sort_ties),
    ]
}

/// The region of a reduction by this operation.
fn region(operation: &str) -> String {
    format!(
        "({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.{operation} %a, %b : tensor<f32>
          stablehlo.return %c : tensor<f32> }})"
    )
}

/// `body` turns `%x`, a vector of five, into `%y`, a vector of `length`. It may use `%zero`.
fn program(body: &str, length: usize) -> String {
    format!(
        "func.func @main(%x: {VECTOR}) -> tensor<{length}xf32> {{
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          {body}
          return %y : tensor<{length}xf32> }}"
    )
}

fn run(subject: &Subject<'_>, body: &str, input: [f32; 5], length: usize) -> Probed<Vec<f32>> {
    let session = subject.session()?;
    let (executable, input) = (session.compile(&program(body, length))?, session.upload(F32, &[5], &input)?);
    session.floats(session.execute(executable, &[input])?, &[0], length)
}

fn nan_maximum(subject: &Subject<'_>) -> Probed {
    let body = format!(
        "%max = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [0]
           : ({VECTOR}, tensor<f32>) -> tensor<f32>
         %y = stablehlo.reshape %max : (tensor<f32>) -> tensor<1xf32>"
    );
    let maximum = run(subject, &body, [1.0, f32::NAN, -1.0, 0.5, 0.0], 1)?[0];
    expect!(maximum.is_nan(), "the maximum of an array with NaN in it is {maximum}");
    Ok(())
}

/// It goes through the library, since the other probes' steps are for one device.
fn nan_all_reduce(subject: &Subject<'_>) -> Probed {
    let client = subject.client()?;
    if client.addressable_devices().len() < 2 {
        return Err(Stop::Skip("it needs two devices".into()));
    }
    let body = format!(
        r#"%y = "stablehlo.all_reduce"(%x) {} {{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}}
           : ({VECTOR}) -> {VECTOR}"#,
        region("maximum")
    );
    let executable = client.compile_with(program(&body, 5), &CompileOptions::new().replicas(2))?;
    let nan = f32::NAN;
    let inputs = executable.split(0, &[nan, 1.0, nan, 1.0, nan, 1.0, nan, 1.0, nan, 1.0])?;
    let (_, maxima) = executable.join::<f32>(0, &executable.run_all(inputs.iter().map(|x| [x]))?)?;
    expect!(maxima.iter().all(|each| each.is_nan()), "the maxima of NaN and 1 are {:?}", &maxima[..5]);
    Ok(())
}

fn padded_window(subject: &Subject<'_>) -> Probed {
    let body = format!(
        r#"%row = stablehlo.reshape %x : ({VECTOR}) -> tensor<1x5xf32>
           %cut = stablehlo.pad %row, %zero, low = [0, -1], high = [0, 0], interior = [2, 0]
             : (tensor<1x5xf32>, tensor<f32>) -> tensor<1x4xf32>
           %sums = "stablehlo.reduce_window"(%cut, %zero) {}
             {{padding = dense<[[0, 0], [1, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 2>}}
             : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
           %y = stablehlo.reshape %sums : (tensor<1x4xf32>) -> tensor<4xf32>"#,
        region("add")
    );
    expect_eq!(run(subject, &body, POWERS, 4)?, [10.0, 110.0, 1100.0, 11000.0], "the sum of each window");
    Ok(())
}

fn cropped_window(subject: &Subject<'_>) -> Probed {
    let body = format!(
        r#"%y = "stablehlo.reduce_window"(%x, %zero) {}
             {{padding = dense<[[-2, 0]]> : tensor<1x2xi64>, window_dimensions = array<i64: 1>}}
             : ({VECTOR}, tensor<f32>) -> tensor<3xf32>"#,
        region("add")
    );
    expect_eq!(run(subject, &body, POWERS, 3)?, POWERS[2..], "the sum of each window");
    Ok(())
}

fn unsigned_index(subject: &Subject<'_>) -> Probed {
    let body = r#"%numbers = stablehlo.iota dim = 0 : tensor<256xf32>
        %index = stablehlo.constant dense<200> : tensor<1xui8>
        %y = "stablehlo.gather"(%numbers, %index)
          {dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0]>, slice_sizes = array<i64: 1>}
          : (tensor<256xf32>, tensor<1xui8>) -> tensor<1xf32>"#;
    expect_eq!(run(subject, body, POWERS, 1)?, [200.0], "element 200 of an iota");
    Ok(())
}

/// The specification allows any result.
fn zero_remainder(subject: &Subject<'_>) -> Probed {
    let body = "%one = stablehlo.constant dense<1> : tensor<1xi32>
        %none = stablehlo.constant dense<0> : tensor<1xi32>
        %rest = stablehlo.remainder %one, %none : tensor<1xi32>
        %y = stablehlo.convert %rest : (tensor<1xi32>) -> tensor<1xf32>";
    run(subject, body, POWERS, 1).map(drop)
}

fn sort_ties(subject: &Subject<'_>) -> Probed {
    let body = format!(
        r#"%first = stablehlo.slice %x [0:1] : ({VECTOR}) -> tensor<1xf32>
           %keys = stablehlo.broadcast_in_dim %first, dims = [0] : (tensor<1xf32>) -> tensor<100xf32>
           %places = stablehlo.iota dim = 0 : tensor<100xf32>
           %sorted, %y = "stablehlo.sort"(%keys, %places) ({{
           ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
             %is_before = stablehlo.compare LE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
             stablehlo.return %is_before : tensor<i1> }}) {{dimension = 0 : i64, is_stable = false}}
             : (tensor<100xf32>, tensor<100xf32>) -> (tensor<100xf32>, tensor<100xf32>)"#
    );
    let mut places = run(subject, &body, POWERS, 100)?;
    places.sort_by(f32::total_cmp);
    expect!(places.into_iter().eq((0..100_u8).map(f32::from)), "the sorted array is not a permutation");
    Ok(())
}
