//! `pjrt cache`

use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::HumanBytes;
use pjrt::{CompilationCache, Error};
use pjrt_jax::Converter;
use serde_json::json;

use crate::cli::Global;
use crate::{Succeeded, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Remove every entry. Plugins stay installed, and running programs are unharmed
    #[arg(long)]
    clear: bool,
}

/// Returns the entries of a format's folder, with their sizes. Each is a file that is named by a SHA-256.
fn entries(folder: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let listing = match fs::read_dir(folder) {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => return Ok(Vec::new()),
        other => other.map_err(|cause| Error::io("read", folder, cause))?,
    };
    let is_key = |name: &[u8]| name.len() == 64 && name.iter().all(u8::is_ascii_hexdigit);
    let files = listing.flatten().filter(|file| is_key(file.file_name().as_encoded_bytes()));
    Ok(files
        .filter_map(|file| Some((file.path(), file.metadata().ok().filter(fs::Metadata::is_file)?.len())))
        .collect())
}

pub fn run(global: &Global, arguments: &Arguments) -> Result<Succeeded> {
    let mut caches = Vec::new();
    for (name, folder, format) in [
        ("compiled", CompilationCache::default_folder()?, "v1"),
        ("converted", Converter::default_cache_folder()?, "1"),
    ] {
        let entries = entries(&folder.join(format))?;
        for (path, _) in entries.iter().filter(|_| arguments.clear) {
            match fs::remove_file(path) {
                Err(cause) if cause.kind() != NotFound => return Err(Error::io("remove", path, cause).into()),
                _ => {}
            }
        }
        let (count, bytes, folder) =
            (entries.len(), entries.iter().map(|(_, bytes)| bytes).sum(), folder.display());
        if !global.json {
            let noun = if count == 1 { "entry" } else { "entries" };
            let place = if arguments.clear { "removed from" } else { "in" };
            output::text(format!("{name}: {count} {noun} ({}) {place} {folder}", HumanBytes(bytes)))?;
        }
        caches.push(json!({"name": name, "folder": folder.to_string(), "entries": count, "bytes": bytes}));
    }
    if global.json {
        output::json(&json!({"caches": caches, "cleared": arguments.clear}))?;
    }
    Ok(true)
}
