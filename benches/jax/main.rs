//! Models and linear algebra here, beside JAX itself. docs/performance.md explains the rows.
//!
//! `cargo bench --bench jax -- PYTHON models|linalg [ROW…]`

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pjrt::safetensors::TensorFile;
use pjrt::{Client, CompileOptions};
use pjrt_jax::{Export, Model, Weights};

const ROUNDS: usize = 15;
const SECONDS_OF_A_TURN: f64 = 0.05;
/// Idle threads of OpenBLAS spin for about a tenth of a second, which would slow the other process.
const PAUSE: Duration = Duration::from_millis(200);

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Returns a row's function with its arguments bound, once it has given JAX's result.
fn load(client: &Client, stem: &Path, options: &CompileOptions) -> Result<Model> {
    let mut model = Model::with_options(client, &Export::open(stem.with_extension("jax"))?, options)?;
    let file = TensorFile::open(stem.with_extension("safetensors"))?;
    model.bind_weights(Weights::from(&file).allow_extra())?;
    let ours = model.call_bound()?[0].to_f64_vec()?;
    let jaxs: Vec<f64> = file.tensor("first")?.upload(&client.default_device()?)?.to_vec()?;
    ensure!(
        ours.iter().zip(jaxs).all(|(a, b)| (a - b).abs() < 1e-3 * (1.0 + b.abs())),
        "{stem:?} differs from JAX"
    );
    Ok(model)
}

fn seconds(model: &Model) -> pjrt::Result<f64> {
    let began = Instant::now();
    model.call_bound()?.wait().map(|()| began.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|each| each != "--bench").collect();
    let ([python, suite], filters) = arguments
        .split_first_chunk()
        .context("give a Python that has jax, flatbuffers and safetensors, and then `models` or `linalg`")?;
    pjrt::install::Installer::new("cpu")?.install()?;
    pjrt_jax::lapack_installer()?.install()?;
    let (client, folder) = (Client::cpu()?, tempfile::tempdir()?);

    let mut command = Command::new(python);
    command
        .args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/jax/jax_side.py")])
        .arg(folder.path())
        .arg(suite);
    command.envs([("JAX_PLATFORMS", "cpu"), ("TPU_SKIP_MDS_QUERY", "1")]);
    let mut jax = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut requests, replies) = jax.stdin.take().zip(jax.stdout.take()).expect("both are piped");
    let mut replies = BufReader::new(replies).lines();
    let mut reply = || anyhow::Ok(replies.next().context("Python ended")??);

    let pause = if suite == "linalg" { PAUSE } else { Duration::ZERO };
    let options = [CompileOptions::new(), CompileOptions::new().without_mend("all")];
    println!(
        "{:<20}{:>10}{:>14}{:>10}{:>14}{:>10}",
        "name", "ours ms", "unmended ms", "JAX ms", "to unmended", "to JAX"
    );
    let (mut to_jax, is_wanted) =
        (Vec::new(), |row: &&str| filters.is_empty() || filters.iter().any(|filter| row.contains(filter)));
    for row in reply()?.split(' ').filter(is_wanted) {
        let stem = folder.path().join(row);
        let both = [load(&client, &stem, &options[0])?, load(&client, &stem, &options[1])?];
        let repeats = ((SECONDS_OF_A_TURN / seconds(&both[0])?) as usize).max(3);
        let mut turns: [Vec<f64>; 3] = Default::default();
        for _ in 0..ROUNDS {
            std::thread::sleep(pause);
            for (model, times) in both.iter().zip(&mut turns) {
                times.push(median((0..repeats).map(|_| seconds(model)).collect::<pjrt::Result<_>>()?));
            }
            std::thread::sleep(pause);
            writeln!(requests, "{row} {repeats}")?;
            turns[2].push(reply()?.parse()?);
        }
        let ratios = [1, 2].map(|other| {
            median(turns[0].iter().zip(&turns[other]).map(|(ours, other)| ours / other).collect())
        });
        let [ours, unmended, jaxs] = turns.map(|times| median(times) * 1e3);
        println!("{row:<20}{ours:>10.2}{unmended:>14.2}{jaxs:>10.2}{:>14.2}{:>10.2}", ratios[0], ratios[1]);
        to_jax.push(ratios[1].ln());
    }
    println!("{:<68}{:>10.2}", "geometric mean", (to_jax.iter().sum::<f64>() / to_jax.len() as f64).exp());
    drop(requests);
    jax.wait()?;
    Ok(())
}
