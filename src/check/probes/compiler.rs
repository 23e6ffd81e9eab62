//! The faults of compilers that the library mends, each tried with every mend turned off.

use pjrt::CompileOptions;
use pjrt::supervise::Phase;

use super::{COMPILED, Probe, RUN, probe};
use crate::check::cases::{CASES, Case};
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Stop, essential};

pub fn probes() -> Vec<Probe> {
    let of_case = |case: &'static Case| {
        probe(&format!("compiler.{}", case.name), RUN, case.expects(), |subject| run(subject, case))
    };
    let slow = probe(
        "compiler.constant-pool",
        COMPILED,
        "a large window over constants is left to the run",
        constant_pool,
    );
    CASES.iter().map(of_case).chain([slow]).collect()
}

fn unmended() -> CompileOptions {
    CompileOptions::new().without_mend("all")
}

fn run(subject: &Subject<'_>, case: &Case) -> Probed {
    let client = subject.client()?;
    if client.addressable_devices().len() < case.replicas() {
        return Err(Stop::Skip("it needs two devices".into()));
    }
    let executable = case.compile(&client, case.text.as_bytes(), unmended())?;
    Phase::Running.begin();
    // What has compiled must run.
    essential(case.fault(&executable))?.map_or(Ok(()), |fault| Err(Stop::Fail(fault)))
}

/// Folding takes microseconds for each element, so at a model's sizes it takes minutes. The constant shows that it was done.
fn constant_pool(subject: &Subject<'_>) -> Probed {
    const ELEMENTS: usize = 128 * 128;
    let program = r#"func.func @main() -> tensor<128x128xf32> {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %ones = stablehlo.constant dense<1.0> : tensor<128x128xf32>
      %counts = "stablehlo.reduce_window"(%ones, %zero) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32>
      }) {padding = dense<1> : tensor<2x2xi64>, window_dimensions = array<i64: 3, 3>} : (tensor<128x128xf32>, tensor<f32>) -> tensor<128x128xf32>
      return %counts : tensor<128x128xf32> }"#;
    let optimized = subject.client()?.compile_with(program, &unmended())?.optimized_program()?;
    expect!(
        optimized.code.len() < ELEMENTS * size_of::<f32>(),
        "the compiler worked out all {ELEMENTS} windows itself"
    );
    Ok(())
}
