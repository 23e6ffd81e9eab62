//! Where XProf looks for profiles: `LOGDIR/plugins/profile/RUN/HOST.xplane.pb`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::{Error, Result};

/// With its extension, a name still fits the 255 bytes that file systems allow.
const MAX_NAME_BYTES: usize = 200;

pub(super) struct Destination {
    runs: PathBuf,
    run: Option<String>,
    host: String,
}

impl Destination {
    /// Makes the folder of runs now, so that a bad path does not cost a recording.
    pub fn new(log_dir: &Path, run: Option<&str>, host: Option<&str>) -> Result<Self> {
        let (run, host) = (run.map(checked).transpose()?, host.map_or_else(|| Ok(machine_name()), checked)?);
        let runs = log_dir.join("plugins/profile");
        let made = fs::create_dir_all(&runs).and_then(|()| std::path::absolute(&runs));
        Ok(Self { runs: made.map_err(|cause| Error::io("create", &runs, cause))?, run, host })
    }

    /// The file appears whole or not at all.
    pub fn write(&self, bytes: &[u8], started: SystemTime) -> Result<PathBuf> {
        let folder =
            self.make_run(started).map_err(|cause| Error::io("create a run in", &self.runs, cause))?;
        let path = folder.join(format!("{}.xplane.pb", self.host));
        let write = || -> io::Result<File> {
            let mut file = tempfile::Builder::new()
                .suffix(".partial")
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(&folder)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path)?)
        };
        if let Err(cause) = write() {
            // A run with a name may be about to get another host's file.
            if self.run.is_none() {
                let _ = fs::remove_dir(&folder);
            }
            return Err(Error::io("write", &path, cause));
        }
        Ok(path)
    }

    fn make_run(&self, started: SystemTime) -> io::Result<PathBuf> {
        if let Some(folder) = self.run.as_ref().map(|run| self.runs.join(run)) {
            return fs::create_dir_all(&folder).map(|()| folder);
        }
        fs::create_dir_all(&self.runs)?;
        let time = utc(started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        let (mut folder, mut attempt) = (self.runs.join(&time), 1_u64);
        loop {
            match fs::create_dir(&folder) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
                made => return made.map(|()| folder),
            }
            folder.set_file_name(format!("{time}_{attempt}"));
        }
    }
}

fn checked(name: &str) -> Result<String> {
    let is_odd = |letter: char| letter == '/' || letter.is_control();
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.starts_with('.') || name.contains(is_odd) {
        return Err(Error::invalid(format!("{name:?} cannot name a profile's run or host"))
            .advise(format!("Use 1 to {MAX_NAME_BYTES} bytes, with no slash and no dot at the start.")));
    }
    Ok(name.to_owned())
}

fn machine_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the length leaves the last zero of the array alone.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    checked(&name).unwrap_or_else(|_| "localhost".into())
}

/// As in `2025_01_31_23_59_59`. The C library's calendar would read the environment.
fn utc(seconds: u64) -> String {
    let (mut days, mut year, mut month) = (seconds / 86_400, 1970, 1);
    loop {
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = match month {
            2 => 28 + u64::from(is_leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        let Some(rest) = days.checked_sub(length) else { break };
        (days, year, month) = (rest, year + month / 12, month % 12 + 1);
    }
    let [hour, minute, second] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
    format!("{year}_{month:02}_{:02}_{hour:02}_{minute:02}_{second:02}", days + 1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_are_named_by_the_calendar() {
        assert_eq!(super::utc(0), "1970_01_01_00_00_00");
        assert_eq!(super::utc(951_868_799), "2000_02_29_23_59_59");
        assert_eq!(super::utc(1_735_689_599), "2024_12_31_23_59_59");
        assert_eq!(super::utc(4_107_542_400), "2100_03_01_00_00_00");
    }
}
