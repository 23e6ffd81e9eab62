//! Finds NVIDIA's libraries and compiler in their Python packages, as JAX does, so that the plugin has them.

use std::path::{Path, PathBuf};

use super::load::reading_environment;
use super::{discover, entries, file_name, inspect, open};

/// NVIDIA's libraries, in dependency order.
const LIBRARIES: [&str; 12] = [
    "libcudart",
    "libnvJitLink",
    "libnvrtc",
    "libcublasLt",
    "libcublas",
    "libnccl",
    "libcupti",
    "libcusparse",
    "libcusolver",
    "libcufft",
    "libnvshmem_host",
    "libcudnn",
];

pub(crate) fn has_driver() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists())
}

/// Returns the folders under `nvidia`, beside the plugin's package or in the active environment, that are for its CUDA.
///
/// From CUDA 13 on, most packages share one folder, such as `cu13`. Before, each had its own.
fn packages(plugin: &Path, site_packages: &[PathBuf]) -> Vec<PathBuf> {
    const ALWAYS_APART: [&str; 3] = ["cudnn", "nccl", "nvshmem"];
    let major_after =
        |prefix: &str, folder: &Path| file_name(folder).strip_prefix(prefix)?.parse::<u32>().ok();
    let wanted = plugin.parent().and_then(|package| major_after("xla_cuda", package));
    let fits = |package: &PathBuf| match (wanted, major_after("cu", package)) {
        (None, _) => true,
        (Some(wanted), Some(own)) => own == wanted,
        (Some(wanted), None) => wanted < 13 || ALWAYS_APART.contains(&&*file_name(package)),
    };
    let is_namespace = |folder: &&Path| folder.ends_with("jax_plugins") || folder.ends_with("xla_plugins");
    let beside = plugin.ancestors().nth(2).filter(is_namespace).and_then(Path::parent);
    let roots = beside.into_iter().chain(site_packages.iter().map(PathBuf::as_path));
    roots.flat_map(|root| entries(&root.join("nvidia"))).filter(fits).collect()
}

/// Returns the folder with the `libdevice` and `ptxas` that a CUDA plugin compiles with: `CUDA_ROOT`, or a Python package's.
/// Without one, the plugin searches the system's usual places.
pub fn data_folder(plugin: &Path) -> Option<PathBuf> {
    let (root, site_packages) =
        reading_environment(|| Ok((std::env::var_os("CUDA_ROOT"), discover::site_packages()))).ok()?;
    root.map(PathBuf::from)
        .into_iter()
        .chain(packages(plugin, &site_packages))
        .find(|folder| folder.join("nvvm/libdevice").is_dir())
}

/// Loads what is under `nvidia/*/lib` beside the plugin's package or in the active environment.
/// A library that will not load is passed over, since the system may have another copy.
///
/// # Safety
///
/// The plugin and the active environment must be trusted.
pub(super) unsafe fn preload(plugin: &Path, site_packages: &[PathBuf]) {
    let files: Vec<PathBuf> =
        packages(plugin, site_packages).iter().flat_map(|package| entries(&package.join("lib"))).collect();
    for library in LIBRARIES {
        let prefix = format!("{library}.so.");
        let found = files.iter().find(|file| file_name(file).starts_with(&prefix));
        if let Some(file) = found.filter(|file| inspect::library(file).is_ok()) {
            // SAFETY: it comes from where the plugin does, or from the environment that the caller trusts.
            drop(unsafe { open::library(file) });
        }
    }
}

#[test]
fn only_packages_of_the_plugins_cuda_are_used() {
    let root = tempfile::tempdir().unwrap();
    for package in ["cu13", "cublas", "cuda_runtime", "cudnn"] {
        std::fs::create_dir_all(root.path().join("nvidia").join(package)).unwrap();
    }
    let found = |plugin: &str| {
        Vec::from_iter(
            packages(plugin.as_ref(), &[root.path().into()]).iter().map(|it| file_name(it).to_string()),
        )
    };
    assert_eq!(found("/missing/jax_plugins/xla_cuda12/plugin.so"), ["cublas", "cuda_runtime", "cudnn"]);
    assert_eq!(found("/missing/jax_plugins/xla_cuda13/plugin.so"), ["cu13", "cudnn"]);
    assert_eq!(found("/missing/plugin.so").len(), 4);
}
