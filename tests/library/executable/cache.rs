//! The compilation cache.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pjrt::{CompilationCache, CompileOptions, ErrorKind};

use super::*;
use crate::support::{Child, any_client, assert_error, run_together, scratch};

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.join("v1").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Compiles and checks one of JAX's programs, and tells whether it came from the cache.
fn hits(client: &Client, cache: &CompilationCache, name: &str, options: CompileOptions) -> bool {
    let before = cache.hits();
    let executable = client.compile_with(fixture(&format!("{name}.mlir")), &options.cache(cache)).unwrap();
    // SAFETY: we have just made it.
    assert_matches_jax(&unsafe { client.load_executable(&executable.serialize().unwrap()) }.unwrap(), name);
    assert_matches_jax(&executable, name);
    cache.hits() > before
}

fn matmul_hits(cache: &CompilationCache) -> bool {
    hits(&any_client(), cache, "matmul", CompileOptions::new())
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn processes_share_it_if_their_flags_agree() {
    if let Some(folder) = Child::case() {
        return println!("hit: {}", matmul_hits(&CompilationCache::open(folder).unwrap()));
    }
    let folder = scratch();
    let child = || Child::new(folder.path().to_str().unwrap());
    run_together((0..4).map(|_| child().0)).into_iter().for_each(|ran| drop(ran.exits(0)));
    assert_eq!(entries(folder.path()).len(), 1);
    assert!(child().passes().stdout.contains("hit: true"));
    let hit_with = |name, value: &str| {
        let mut child = child();
        child.0.env(name, value);
        child.passes().stdout.contains("hit: true")
    };
    assert!(!hit_with("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"));
    assert!(hit_with("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"));
    assert!(!hit_with("LIBTPU_INIT_ARGS", "--xla_tpu_enable_latency_hiding_scheduler=true"));
    let file = folder.path().join("flags");
    for level in [1, 2] {
        fs::write(&file, format!("--xla_backend_optimization_level={level}")).unwrap();
        assert!(!hit_with("XLA_FLAGS", file.to_str().unwrap()));
    }
}

#[test]
fn the_program_its_options_and_the_client_are_in_the_key() {
    let (folder, new) = (scratch(), CompileOptions::new);
    let cache = CompilationCache::open(folder.path()).unwrap();
    let (four, two, unconfigured) = (client(), client_of(2), crate::support::cpu().client().build().unwrap());
    let second = pjrt::DeviceAssignment::new(1, 1, [1]).unwrap();
    for expected in [false, true] {
        for (client, name, options) in [
            (&four, "matmul", new()),
            (&four, "sort", new()),
            (&four, "matmul_shardy", new()),
            (&four, "matmul", new().portable(true)),
            (&four, "matmul", new().device_assignment(&second)),
            (&four, "matmul", new().xla_flag("xla_backend_optimization_level", 1)),
            (&two, "matmul", new()),
            (&unconfigured, "matmul", new()),
        ] {
            assert_eq!(hits(client, &cache, name, options.clone()), expected, "{name} {options:?}");
        }
    }
    assert_eq!((cache.hits(), cache.misses()), (8, 8));
}

#[test]
fn a_bad_entry_is_replaced() {
    let folder = scratch();
    let cache = CompilationCache::open(folder.path()).unwrap();
    assert!(!matmul_hits(&cache));
    let entry = &entries(folder.path())[0];
    let good = fs::read(entry).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    let another = any_client().compile(ADD).unwrap().serialize().unwrap();
    let replaced = || assert_eq!([matmul_hits(&cache), matmul_hits(&cache)], [false, true]);
    for bad in [&[][..], &good[..good.len() / 2], &flipped, &another] {
        fs::write(entry, bad).unwrap();
        replaced();
    }
    chmod(entry, 0o666);
    replaced();
    fs::rename(entry, folder.path().join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", entry).unwrap();
    replaced();
    fs::remove_file(entry).unwrap();
    crate::support::run(std::process::Command::new("mkfifo").arg(entry)).exits(0);
    replaced();
}

#[test]
fn the_entries_used_longest_ago_go_first() {
    let (folder, client) = (scratch(), any_client());
    let cache = CompilationCache::open(folder.path()).unwrap();
    let hit = |cache: &CompilationCache, level: i64| {
        hits(&client, cache, "matmul", CompileOptions::new().xla_flag("xla_dump_max_hlo_modules", level))
    };
    assert!(!hit(&cache, 1) && !hit(&cache, 2));
    let size = entries(folder.path())[0].metadata().unwrap().len();
    let [notes, abandoned] =
        ["notes".into(), "0".repeat(32) + ".partial"].map(|name| folder.path().join("v1").join(name));
    [&notes, &abandoned].into_iter().for_each(|path| fs::write(path, "x").unwrap());
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
    entries(folder.path())
        .iter()
        .for_each(|path| fs::File::open(path).unwrap().set_modified(long_ago).unwrap());

    let cache = cache.max_bytes(size * 5 / 2);
    assert_eq!([1, 3, 1, 3, 2].map(|level| hit(&cache, level)), [true, false, true, true, false]);
    assert!(notes.exists() && !abandoned.exists());
    assert!(!hit(&cache.max_bytes(10), 4));
    assert_eq!(entries(folder.path()), [notes]);
}

#[test]
fn it_is_private() {
    let folder = scratch();
    matmul_hits(&CompilationCache::open(folder.path()).unwrap());
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder.path().join("v1")), mode(&entries(folder.path())[0])), (0o700, 0o600));
    chmod(&folder.path().join("v1"), 0o770);
    assert_error(CompilationCache::open(folder.path()), ErrorKind::Io, &["others can write", "chmod 700"]);
}

#[test]
fn a_folder_that_cannot_be_written_costs_only_time() {
    let folder = scratch();
    let (cache, inner) = (CompilationCache::open(folder.path()).unwrap(), folder.path().join("v1"));
    fs::remove_dir(&inner).unwrap();
    assert_eq!([matmul_hits(&cache), matmul_hits(&cache)], [false, true]);
    chmod(&inner, 0o500);
    assert!(matmul_hits(&cache) && !hits(&any_client(), &cache, "sort", CompileOptions::new()));
    chmod(&inner, 0o700);
    // Permissions do not stop root, but this does.
    fs::remove_dir_all(&inner).unwrap();
    fs::write(&inner, "").unwrap();
    assert_eq!([matmul_hits(&cache), matmul_hits(&cache)], [false, false]);
}

#[test]
fn a_large_folder_is_trimmed_now_and_then_and_not_at_each_miss() {
    const ENTRY: u64 = 1000;
    let (folder, client) = (scratch(), any_client());
    let cache = CompilationCache::open(folder.path()).unwrap().max_bytes(2000 * ENTRY);
    let old_entry = |age: u64| folder.path().join("v1").join(format!("{age:064x}"));
    // A reading of the whole folder would remove this.
    let abandoned = folder.path().join("v1").join("0".repeat(32) + ".partial");
    for (path, age) in (0..1800).map(|age| (old_entry(age), age)).chain([(abandoned.clone(), 0)]) {
        fs::write(&path, [0; ENTRY as usize]).unwrap();
        fs::File::open(path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(10_000 - age))
            .unwrap();
    }
    let mut misses_before_trimming = 0;
    for number in 0..150 {
        let options = CompileOptions::new().xla_flag("xla_dump_max_hlo_modules", number).cache(&cache);
        client.compile_with(ADD, &options).unwrap();
        misses_before_trimming += i32::from(abandoned.exists());
        let sizes = entries(folder.path()).into_iter().map(|path| path.metadata().unwrap().len());
        assert!(sizes.sum::<u64>() <= 2002 * ENTRY);
    }
    assert!((5..150).contains(&misses_before_trimming), "{misses_before_trimming}");
    assert!(old_entry(0).exists() && !old_entry(1799).exists());
}
