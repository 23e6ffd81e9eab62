//! Random programs from tests/generator, against the results of StableHLO's reference interpreter.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use pjrt::{Buffer, Client, Shape};
use serde_json::Value as Json;

use crate::support::{clean, cpu};

fn bytes(hex: &Json) -> Vec<u8> {
    base16ct::lower::decode_vec(hex.as_str().unwrap()).unwrap()
}

fn upload(client: &Client, arrays: &Json) -> pjrt::Result<Vec<Buffer>> {
    let one = |array: &Json| {
        let shape: Shape = array["shape"].as_str().unwrap().parse()?;
        client.upload(shape.dims()).bytes_of(shape.element_type()).copy(&bytes(&array["bytes"]))
    };
    arrays.as_array().unwrap().iter().map(one).collect()
}

/// The two zeros count as one, and so do all NaNs.
fn values(buffer: &Buffer) -> pjrt::Result<(Shape, Vec<String>)> {
    let numbers = buffer.to_f64_vec()?.into_iter().map(|number| (number + 0.0).to_string());
    Ok((buffer.shape().clone(), numbers.collect()))
}

fn fault(client: &Client, case: &Json, code: &[u8]) -> pjrt::Result<Option<String>> {
    let outputs = client.compile(code)?.run(upload(client, &case["inputs"])?)?;
    let given = outputs.iter().map(values).collect::<pjrt::Result<Vec<_>>>()?;
    let right = upload(client, &case["outputs"])?.iter().map(values).collect::<pjrt::Result<Vec<_>>>()?;
    Ok((given != right).then(|| format!("{given:?} is not {right:?}")))
}

/// Returns the number of cases, and the seeds of those that fail. Each is compiled in one of its formats, or in `TEST_FORMAT`.
fn try_all(cases: impl BufRead) -> (usize, Vec<u64>) {
    let (client, mut tried, mut faults) = (cpu().client().build().unwrap(), 0, Vec::new());
    for line in cases.lines() {
        let case: Json = serde_json::from_str(&line.unwrap()).unwrap();
        let (seed, text) = (case["seed"].as_u64().unwrap(), case["text"].as_str().unwrap());
        let format = std::env::var("TEST_FORMAT")
            .unwrap_or(["generic", "custom", "bytecode", "hlo"][seed as usize % 4].into());
        // Should this process die, the last of these is the cause.
        eprintln!("seed {seed}");
        let found = fault(&client, &case, &bytes(&case["formats"][&format]))
            .unwrap_or_else(|error| Some(error.to_string()));
        faults.extend(
            found.inspect(|fault| eprintln!("FAULT {seed} as {format}: {fault}\n{text}")).map(|_| seed),
        );
        tried += 1;
    }
    (tried, faults)
}

/// `TEST_PROGRAMS=FIRST,COUNT` gives other seeds. With `TEST_PROGRAMS=-` it reads the cases, which is what the shrinker needs.
#[test]
fn none_gives_a_wrong_value_crashes_or_is_refused() {
    let seeds = std::env::var("TEST_PROGRAMS").unwrap_or("0,300".into());
    let Some((first, count)) = seeds.split_once(',') else {
        return assert_eq!(try_all(std::io::stdin().lock()).1, [0; 0]);
    };
    let mut python = clean(super::harness::installed("jax-0.12.2/bin/python"));
    python.args(["-B", "-m", "generator", "--first", first, "--count", count]);
    let mut generator = python
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let outcome = try_all(BufReader::new(generator.stdout.take().unwrap()));
    assert!(generator.wait().unwrap().success());
    assert_eq!(outcome, (count.parse().unwrap(), Vec::new()));
}
