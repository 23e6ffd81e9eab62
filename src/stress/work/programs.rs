//! The programs of `pjrt stress --work`, each with what it must compute.
//!
//! On each device, every argument and result is an `f32[4]` of one whole number below [`MODULUS`], so results
//! are exact on any hardware.

use pjrt::{Client, CompileOptions, DeviceAssignment, Executable, ffi};

pub const MODULUS: u32 = 251;
/// In the message of every failure that the work causes itself.
pub const ON_PURPOSE: &str = "failed on purpose";

/// The name of a portable program that only reads its argument, and that the CPU plugin queues.
pub const HEAVY: &str = "heavy";

const ARRAY: &str = "tensor<4xf32>";
const DONATED: &str = "{tf.aliasing_output = 0 : i32}";

/// Takes the first argument of the device at a place, its second if there is one, and each device's first.
type Model = fn(usize, u32, &[u32]) -> u32;

pub struct Program {
    pub name: &'static str,
    pub executable: Executable,
    pub model: Model,
    /// Whether the program calls [`gate`].
    pub is_gated: bool,
    /// Whether one device's failure is that of all.
    pub is_collective: bool,
}

/// The numbers on which the handler fails.
pub fn fails_gate(number: u32) -> bool {
    number.is_multiple_of(16)
}

fn gate(x: &[f32], ones: &mut [f32]) -> ffi::Result {
    if fails_gate(x[0] as u32) {
        return Err(ON_PURPOSE.into());
    }
    ones.fill(1.0);
    Ok(())
}

const GATE: &str = "%ones = stablehlo.custom_call @pjrt_stress_gate(%x) {api_version = 4 : i32, backend_config = {}} \
    : (tensor<4xf32>) -> tensor<4xf32>";

/// Makes `%y` the `operand` plus 1023, with enough arithmetic that the CPU plugin queues the run.
fn heavy(operand: &str) -> String {
    format!(
        "%wide = stablehlo.broadcast_in_dim {operand}, dims = [0] : ({ARRAY}) -> tensor<4x1024xf32>
         %steps = stablehlo.iota dim = 1 : tensor<4x1024xf32>
         %ramp = stablehlo.add %wide, %steps : tensor<4x1024xf32>
         %zero = stablehlo.constant dense<0.0> : tensor<f32>
         %y = stablehlo.reduce(%ramp init: %zero) applies stablehlo.maximum across dimensions = [1]
           : (tensor<4x1024xf32>, tensor<f32>) -> {ARRAY}"
    )
}

/// Sums `operand` over each group of `size` neighbours among `devices` replicas.
fn all_reduce(operand: &str, devices: usize, size: usize) -> String {
    let ids: Vec<_> = (0..devices).collect();
    let groups: Vec<_> = ids.chunks(size).collect();
    format!(
        r#""stablehlo.all_reduce"({operand}) ({{
           ^bb0(%a: tensor<f32>, %b: tensor<f32>):
             %sum = stablehlo.add %a, %b : tensor<f32>
             stablehlo.return %sum : tensor<f32>
           }}) {{replica_groups = dense<{groups:?}> : tensor<{}x{size}xi64>}} : ({ARRAY}) -> {ARRAY}"#,
        groups.len()
    )
}

/// `body` makes `%y` from `%x`, and perhaps from the `%w` that `more` declares.
fn function(more: &str, body: &str) -> String {
    format!(
        "func.func @main(%x: {ARRAY} {more}) -> {ARRAY} {{
           {body}
           %modulus = stablehlo.constant dense<{MODULUS}.0> : {ARRAY}
           %result = stablehlo.remainder %y, %modulus : {ARRAY}
           return %result : {ARRAY} }}"
    )
}

/// Adds the sum of a whole array to each element, which the partitioner does with a collective.
fn sharded(devices: usize) -> String {
    let whole = format!("tensor<{}xf32>", 4 * devices);
    let sharding = format!(r#"{{mhlo.sharding = "{{devices=[{devices}]<=[{devices}]}}"}}"#);
    format!(
        "func.func @main(%x: {whole} {sharding}) -> ({whole} {sharding}) {{
           %zero = stablehlo.constant dense<0.0> : tensor<f32>
           %total = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
             : ({whole}, tensor<f32>) -> tensor<f32>
           %spread = stablehlo.broadcast_in_dim %total, dims = [] : (tensor<f32>) -> {whole}
           %y = stablehlo.add %x, %spread : {whole}
           %modulus = stablehlo.constant dense<{MODULUS}.0> : {whole}
           %result = stablehlo.remainder %y, %modulus : {whole}
           return %result : {whole} }}"
    )
}

/// The handler's result chooses between a collective and nothing.
fn steered(devices: usize) -> String {
    format!(
        r#"{GATE}
           %first = stablehlo.slice %ones [0:1] : ({ARRAY}) -> tensor<1xf32>
           %one = stablehlo.reshape %first : (tensor<1xf32>) -> tensor<f32>
           %branch = stablehlo.convert %one : (tensor<f32>) -> tensor<i32>
           %y = "stablehlo.case"(%branch) ({{ stablehlo.return %x : {ARRAY} }}, {{
             %total = {}
             stablehlo.return %total : {ARRAY}
           }}) : (tensor<i32>) -> {ARRAY}"#,
        all_reduce("%x", devices, devices)
    )
}

/// Compiles the programs that the client has the devices for. One that calls a handler is left out if the
/// plugin cannot take it, and named in `left_out`.
pub fn compile(client: &Client, left_out: &mut Vec<String>) -> pjrt::Result<Vec<Program>> {
    let ids: Vec<i32> = client.addressable_devices().iter().map(pjrt::Device::id).collect();
    let on = |ids: &[i32]| {
        DeviceAssignment::new(ids.len(), 1, ids).map(|all| CompileOptions::new().device_assignment(&all))
    };
    let portable = || CompileOptions::new().portable(true);
    let gated = format!("{GATE}\n%open = stablehlo.multiply %x, %ones : {ARRAY}\n");
    let both = format!("%both = stablehlo.add %x, %w : {ARRAY}\n{}", heavy("%both"));
    let (plus_1023, sum): (Model, Model) = (|at, _, x| x[at] + 1023, |_, _, x| x.iter().sum());

    let mut sources: Vec<(&str, String, CompileOptions, Model)> = vec![
        ("light", function("", &format!("%y = stablehlo.add %x, %x : {ARRAY}")), portable(), |at, _, x| {
            2 * x[at]
        }),
        (HEAVY, function("", &heavy("%x")), portable(), plus_1023),
        ("update", function(&format!("{DONATED}, %w: {ARRAY}"), &both), portable(), |at, w, x| {
            x[at] + w + 1023
        }),
        ("gated", function("", &(gated.clone() + &heavy("%open"))), portable(), plus_1023),
    ];
    let (count, even) = (ids.len(), ids.len() / 2 * 2);
    if count >= 2 {
        let total = |operand, devices, size| format!("%y = {}", all_reduce(operand, devices, size));
        let partitions = CompileOptions::new().device_assignment(&DeviceAssignment::new(1, count, &ids[..])?);
        let pair: Model = |at, _, x| x[at & !1] + x[at | 1];
        sources.extend([
            ("replicated", function(DONATED, &heavy("%x")), on(&ids)?, plus_1023),
            ("all_reduce", function(DONATED, &total("%x", count, count)), on(&ids)?, sum),
            ("all_reduce of two", function("", &total("%x", 2, 2)), on(&[ids[count - 1], ids[0]])?, sum),
            ("all_reduce in pairs", function("", &total("%x", even, 2)), on(&ids[..even])?, pair),
            ("sharded", sharded(count), partitions, |at, _, x| x[at] + 4 * x.iter().sum::<u32>()),
            ("gated all_reduce", function("", &(gated + &total("%open", count, count))), on(&ids)?, sum),
            ("steered all_reduce", function("", &steered(count)), on(&ids)?, sum),
        ]);
    } else {
        left_out.push("runs on several devices, since there is only one".into());
    }

    let handler = client.plugin().register_handler("pjrt_stress_gate", gate);
    let mut programs = Vec::new();
    for (name, text, options, model) in sources {
        let is_gated = text.contains(GATE);
        let is_collective = text.contains("all_reduce") || text.contains("mhlo.sharding");
        let usable = if is_gated { handler.clone() } else { Ok(()) };
        match usable.and_then(|()| client.compile_with(text, &options)) {
            Ok(executable) => programs.push(Program { name, executable, model, is_gated, is_collective }),
            Err(_) if is_gated => {
                left_out.push(format!("the program `{name}`, since it calls a handler on the host"))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(programs)
}
