//! Chooses the program that a trial or a compilation runs as its child.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::plugin::load::reading_environment;
use crate::{Error, ErrorKind, Result};

const VARIABLE: &str = "PJRT_HELPER";
const COMMAND: &str = "pjrt";

/// Whether the program itself has called `trial::hook`, and so will again as a child.
pub(crate) static IS_HOOKED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, PartialEq)]
pub(crate) enum HelperProgram {
    This,
    /// Another program, whose version has to be checked.
    Other(PathBuf),
}

impl HelperProgram {
    /// Takes the program that the user has named, or else this one if it has the hook, or else the command.
    pub fn choose(named: Option<&Path>) -> Result<Self> {
        let (variable, folders) =
            reading_environment(|| Ok((std::env::var_os(VARIABLE), std::env::var_os("PATH"))))?;
        let named = named.map(Path::to_owned).or(variable.filter(|name| !name.is_empty()).map(Into::into));
        let is_hooked = IS_HOOKED.load(Ordering::Relaxed);
        if named.is_none() && is_hooked {
            return Ok(Self::This);
        }
        let name = named.as_deref().unwrap_or(COMMAND.as_ref());
        // As with plugins, the working directory is never searched.
        let found = match name.components().count() {
            1 => std::env::split_paths(&folders.unwrap_or_default())
                .filter(|folder| folder.is_absolute())
                .map(|folder| folder.join(name))
                .find(|file| file.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)),
            _ => std::path::absolute(name).ok().filter(|file| file.exists()),
        };
        let refuse = |kind, message: String| Err(Error::new(kind, message).advise(remedy()));
        match found {
            // It may be an interpreter, or a server that would start a second time.
            Some(file) if !is_hooked && is_this_program(&file) => refuse(
                ErrorKind::InvalidArgument,
                format!("the helper {file:?} is this program, which has no hook"),
            ),
            Some(file) => Ok(Self::Other(file)),
            None if named.is_some() => {
                refuse(ErrorKind::NotFound, format!("the helper {name:?} was not found"))
            }
            None => refuse(
                ErrorKind::Unsupported,
                format!(
                    "there is no helper, since this program has no hook and {COMMAND} is not on the PATH"
                ),
            ),
        }
    }

    pub(super) fn command(&self) -> Command {
        Command::new(match self {
            Self::This => this_program(),
            Self::Other(file) => file.clone(),
        })
    }
}

pub(super) fn remedy() -> String {
    format!(
        "Install the {COMMAND} command from the same release or commit as this library, on the PATH or named in {VARIABLE}. \
         A Rust program can instead name no helper, and call pjrt::trial::hook() at the top of main."
    )
}

fn this_program() -> PathBuf {
    // The link still works if the program's file has been replaced.
    std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into())
}

fn is_this_program(file: &Path) -> bool {
    let identity = |file: &Path| file.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(file) == identity(&this_program())
}
