//! A framework's shared library in small. It makes only safe calls, and only those that the last release has.

use std::ffi::{CStr, CString, c_char};

use pjrt::ffi::{self, Call};
use pjrt::{Client, CompileOptions, Plugin, Result, RunOptions};

const ARRAY: &str = "tensor<4xf32>";

/// Does what the words of `request` say. Returns `ok` and a result, or an error's kind and message, which are never freed.
///
/// # Safety
///
/// `request` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ask(request: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    let request = unsafe { CStr::from_ptr(request) }.to_string_lossy();
    let reply = serve(&request.split(' ').collect::<Vec<_>>());
    let reply =
        reply.map_or_else(|error| format!("{:?} {error}", error.kind()), |result| format!("ok {result}"));
    CString::new(reply).unwrap().into_raw()
}

fn serve(words: &[&str]) -> Result<String> {
    match *words {
        ["load", plugin] => Plugin::load(plugin).map(|_| pjrt::stats().plugin_initializations.to_string()),
        ["devices", plugin] => devices(plugin).map(|count| count.to_string()),
        ["register", name] => Plugin::load("cpu")?.register_handler(name, triple).map(|()| String::new()),
        ["run", handler] => run(handler, 1.0, &RunOptions::new()),
        ["run-with-data", handler] => run(handler, 1.0, &RunOptions::new().data(10.0_f32)),
        ["sum", handler, first, count] => sum(handler, first.parse().unwrap(), count.parse().unwrap()),
        ["keep-busy", plugin] => keep_busy(plugin.to_owned()),
        ["hook"] => Ok((pjrt::trial::hook(), String::new()).1),
        ["trial", plugin] => {
            Ok(pjrt::trial::Trial::new(&pjrt::PluginSource::find(plugin)?).run()?.to_string())
        }
        ["exit", status] => std::process::exit(status.parse().unwrap()),
        _ => panic!("{words:?} is not a request"),
    }
}

fn devices(plugin: &str) -> Result<usize> {
    let topology =
        if plugin == "cpu" { Client::cpu()?.topology() } else { Plugin::load(plugin)?.topology("v5e:2x2") };
    Ok(topology?.devices().len())
}

/// Multiplies by the run's data, or by 3. It fails on a negative number.
fn triple(x: &[f32], y: &mut [f32], call: &Call) -> ffi::Result {
    if x[0] < 0.0 {
        return Err("it is negative".into());
    }
    y.fill(x[0] * call.data::<f32>().copied().unwrap_or(3.0));
    Ok(())
}

fn calling(handler: &str) -> String {
    format!(
        "%y = stablehlo.custom_call @{handler}(%x) {{api_version = 4 : i32, backend_config = {{}}}} : ({ARRAY}) -> {ARRAY}"
    )
}

fn run(handler: &str, x: f32, options: &RunOptions) -> Result<String> {
    let client = Client::cpu()?;
    let text =
        format!("func.func @main(%x: {ARRAY}) -> {ARRAY} {{ {}\n return %y : {ARRAY} }}", calling(handler));
    let outputs = client.compile(text)?.run_with([client.buffer(&[x; 4], [4])?], options)?;
    Ok(outputs[0].to_vec::<f32>()?[0].to_string())
}

/// Sums `first` and three ones over four devices, after the handler unless that is `-`. All `count` runs must agree.
fn sum(handler: &str, first: f32, count: usize) -> Result<String> {
    let step = if handler == "-" { format!("%y = stablehlo.abs %x : {ARRAY}") } else { calling(handler) };
    let text = format!(
        r#"func.func @main(%x: {ARRAY}) -> {ARRAY} {{ {step}
             %z = "stablehlo.all_reduce"(%y) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
               %s = stablehlo.add %a, %b : tensor<f32>
               stablehlo.return %s : tensor<f32> }}) {{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}} : ({ARRAY}) -> {ARRAY}
             return %z : {ARRAY} }}"#
    );
    let client = Client::cpu()?;
    let executable = client.compile_with(text, &CompileOptions::new().replicas(4))?;
    let mut sums = Vec::new();
    for _ in 0..count {
        let upload = |(device, x)| client.upload([4]).to(device).copy(&[x; 4]).map(|buffer| [buffer]);
        let inputs = executable
            .devices()
            .iter()
            .zip([first, 1.0, 1.0, 1.0])
            .map(upload)
            .collect::<Result<Vec<_>>>()?;
        for outputs in executable.run_all(inputs)? {
            sums.push(outputs[0].to_vec::<f32>()?[0].to_string());
        }
    }
    sums.dedup();
    Ok(sums.join(" "))
}

/// Returns once a thread is using the plugin without end. On the CPU, it multiplies matrices.
fn keep_busy(plugin: String) -> Result<String> {
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::spawn(move || -> Result<()> {
        if plugin != "cpu" {
            loop {
                let _ = started.send(devices(&plugin)?);
            }
        }
        let (client, matrix) = (Client::cpu()?, "tensor<384x384xf32>");
        let square = client.compile(format!(
            "func.func @main(%x: {matrix}) -> {matrix} {{
               %y = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : ({matrix}, {matrix}) -> {matrix}
               return %y : {matrix} }}"
        ))?;
        let x = client.buffer(&vec![1.0_f32; 384 * 384], [384, 384])?;
        loop {
            let (first, _second) = (square.run([&x])?, square.run([&x])?);
            first.wait()?;
            let _ = started.send(0);
        }
    });
    Ok(has_started.recv().unwrap().to_string())
}
