//! What the safe API costs beside the obvious raw calls. docs/performance.md explains the rows.
//!
//! `cargo bench --bench overhead -- [--json] [--threads N] [--general] [--large | --start-up | --compiling | --routes]
//! [--jax PYTHON] [--plugin PATH] [ROW…]`

mod baseline;
mod compiling;
mod measure;
mod programs;
mod routes;
mod rows;
mod start_up;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value as Json, json};

use measure::Row;

fn main() -> pjrt::Result<()> {
    pjrt::trial::hook();
    // A failed check must not leave the other threads waiting for this one.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        pjrt::exit(1)
    }));
    let (mut json, mut threads, mut set, mut python, mut filters) = (false, 1, "", None, Vec::new());
    let (mut general, mut other_plugin) = (false, None);
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--bench" => {}
            "--json" => json = true,
            "--threads" => {
                threads = arguments.next().and_then(|count| count.parse().ok()).expect("--threads N")
            }
            "--general" => general = true,
            "--large" => set = "large",
            "--start-up" => set = "start-up",
            "--compiling" => set = "compiling",
            "--routes" => set = "routes",
            "--jax" => python = arguments.next(),
            "--plugin" => other_plugin = Some(PathBuf::from(arguments.next().expect("--plugin PATH"))),
            _ => filters.push(argument),
        }
    }

    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (client, raw) = other_plugin.map_or_else(|| cpu_clients(scratch), |path| shared_client(&path))?;
    if general {
        pjrt::test_util::use_general_paths_only(&client);
    }
    let mut rows: Vec<Row> = match set {
        "routes" => return routes::print(&client, &raw, python.as_deref(), &filters),
        "large" => rows::large(&client, &raw),
        "compiling" => compiling::rows(&client),
        "start-up" => start_up::rows(&client, client.plugin().source().path(), scratch),
        _ => rows::standard(&client, &raw),
    };

    if client.platform_name() != "cpu" {
        rows.retain(|row| row.name != "client" && !row.name.starts_with("zero_copy"));
    }
    // The baseline has nothing to keep two threads' collectives from deadlocking.
    rows.retain(|row| threads == 1 || row.name != "run_all_collective");
    rows.retain(|row| filters.is_empty() || filters.iter().any(|filter| row.name.contains(filter)));
    assert!(!rows.is_empty(), "no row matches {filters:?}");

    let jax = python.map(|python| jax_times(&python, client.platform_name())).unwrap_or_default();
    let mut results = Vec::new();
    if !json {
        println!(
            "{:<26}{:>14}{:>14}{:>8}{:>14}{:>8}",
            "name", "ours ns", "baseline ns", "ratio", "limit ns", "ratio"
        );
    }
    for row in rows {
        let times = row.measure(threads);
        let (ours, baseline, limit) = (times[0], times[1], times.get(2));
        let ratio = ours / baseline;
        results.push(json!({"name": row.name, "ours_ns": ours, "baseline_ns": baseline, "ratio": ratio, "limit_ns": limit}));
        if !json {
            let jax =
                jax[row.name].as_f64().map(|jax| format!("   JAX {jax:.0} ns, ratio {:.3}", ours / jax));
            let limit = limit.map(|limit| format!("{limit:>14.0}{:>8.3}", ours / limit));
            let rest: String = [limit, jax].into_iter().flatten().collect();
            println!("{:<26}{ours:>14.0}{baseline:>14.0}{ratio:>8.3}{rest}", row.name);
        }
    }
    if json {
        println!("{:#}", Json::from(results));
    }
    Ok(())
}

fn cpu_clients(scratch: &Path) -> pjrt::Result<(pjrt::Client, baseline::Client)> {
    let home = std::env::var_os("PJRT_TEST_HOME").map_or_else(|| scratch.join("pjrt-home"), PathBuf::from);
    let library = pjrt::install::Installer::new("cpu")?.home(&home).install()?.source.path().to_owned();
    // SAFETY: there is no other thread yet.
    unsafe {
        std::env::set_var("PJRT_HOME", &home);
        std::env::remove_var("PJRT_NAMES_AND_LIBRARY_PATHS");
        std::env::remove_var("PJRT_PLUGIN_LIBRARY_PATH");
    }
    Ok((pjrt::Client::cpu()?, baseline::Client::new(baseline::Api::of(&library))))
}

/// An accelerator may have room for only one client, so the baseline uses ours.
fn shared_client(library: &Path) -> pjrt::Result<(pjrt::Client, baseline::Client)> {
    // SAFETY: whoever runs the benchmark has chosen the library.
    let client = unsafe { pjrt::Plugin::from_path(library) }?.client().build()?;
    let raw = baseline::Client::sharing(baseline::Api::of(library), &client);
    Ok((client, raw))
}

fn jax_times(python: &str, platform: &str) -> Json {
    let mut command = Command::new(python);
    command
        .args(["-c", include_str!("jax_baseline.py")])
        .env("JAX_PLATFORMS", platform)
        .env("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        .env("TPU_SKIP_MDS_QUERY", "1");
    let output = command.output().expect("--jax takes a Python that has JAX");
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}
