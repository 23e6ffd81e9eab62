//! Custom calls. Handlers last as long as the process, so each test uses names of its own.

mod arrays;
mod attributes;
mod combined;
mod data;
mod failures;
mod fake;
pub mod host_transfers;
pub mod registration;

use pjrt::{Buffer, Client, Executable, Outputs, Result};

use crate::support::cpu;

pub const F32_BY_4: &str = "tensor<4xf32>";

fn client() -> Client {
    cpu().client().build().unwrap()
}

/// A program that is one custom call. `attributes` go beside its `api_version`.
pub fn calling(name: &str, operands: &[&str], results: &[&str], attributes: &str) -> String {
    let list =
        |count: usize, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let parameters = list(operands.len(), &|index| format!("%x{index}: {}", operands[index]));
    let xs = list(operands.len(), &|index| format!("%x{index}"));
    let ys = list(results.len(), &|index| format!("%y{index}"));
    let (operands, results) = (operands.join(", "), results.join(", "));
    let attributes = if attributes.is_empty() { "backend_config = {}" } else { attributes };
    format!(
        "func.func @main({parameters}) -> ({results}) {{
           {ys} = stablehlo.custom_call @{name}({xs}) {{api_version = 4 : i32, {attributes}}}
             : ({operands}) -> ({results})
           return {ys} : {results} }}"
    )
}

/// One `f32[4]` in and one out.
fn unary(client: &Client, name: &str, attributes: &str) -> Executable {
    client.compile(calling(name, &[F32_BY_4], &[F32_BY_4], attributes)).unwrap()
}

fn one_to_four(client: &Client) -> Buffer {
    client.buffer(&[1.0_f32, 2.0, 3.0, 4.0], [4]).unwrap()
}

fn floats(run: Result<Outputs>) -> Result<Vec<f32>> {
    run?[0].to_vec()
}

fn run_unary(client: &Client, name: &str, attributes: &str) -> Result<Vec<f32>> {
    floats(unary(client, name, attributes).run([one_to_four(client)]))
}
