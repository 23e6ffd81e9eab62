//! What the operating system knows about TPUs, and what libtpu needs before it starts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Error, ErrorKind};

const GOOGLE: &str = "0x1ae0";
/// The PCI classes of Google's devices that are not accelerators: storage, network, display and bridges.
const OTHER_CLASSES: [&str; 4] = ["0x01", "0x02", "0x03", "0x06"];
const LOCK_FILE: &str = "/tmp/libtpu_lockfile";

/// Returns the generation of each TPU chip on the PCI bus. Any other accelerator of Google's is `unknown`.
pub fn chips() -> Vec<&'static str> {
    chips_in(Path::new("/sys/bus/pci/devices"))
}

fn chips_in(bus: &Path) -> Vec<&'static str> {
    let generation = |device: &Path| {
        let read = |name| fs::read_to_string(device.join(name)).ok();
        read("vendor").filter(|vendor| vendor.trim() == GOOGLE)?;
        // A chip may have several functions.
        super::file_name(device).ends_with(".0").then_some(())?;
        Some(match read("device")?.trim() {
            "0x0027" => "v2/v3",
            "0x0056" | "0x005e" => "v4",
            "0x0062" => "v5p",
            "0x0063" => "v5e",
            "0x006f" => "v6e",
            "0x0076" => "7x",
            "0x007c" => "8t",
            "0x0083" => "8i",
            _ if read("class")
                .is_some_and(|class| OTHER_CLASSES.iter().any(|other| class.starts_with(other))) =>
            {
                return None;
            }
            _ => "unknown",
        })
    };
    super::entries(bus).iter().filter_map(|device| generation(device)).collect()
}

/// Returns the id and name of the process that holds libtpu's machine-wide lock.
///
/// The file is never opened: closing it would release a lock that this process holds.
pub fn lock_holder() -> Option<(u32, String)> {
    let file = fs::metadata(LOCK_FILE).ok()?;
    let pid = holder_in(&fs::read_to_string("/proc/locks").ok()?, file.dev(), file.ino())?;
    // The name alone, since a command line can hold secrets.
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_else(|_| "unknown".into());
    Some((pid, name.trim().to_owned()))
}

/// Reads lines such as `1: POSIX ADVISORY WRITE 4242 fe:00:1835 0 EOF`.
pub(crate) fn holder_in(locks: &str, device: u64, inode: u64) -> Option<u32> {
    let device =
        format!("{:02x}:{:02x}", libc::major(device as libc::dev_t), libc::minor(device as libc::dev_t));
    let holders = locks.lines().filter_map(|line| {
        let [_, "POSIX", _, "WRITE", pid, file, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (its_device, its_inode) = file.rsplit_once(':')?;
        (its_inode.parse() == Ok(inode)).then_some((its_device == device, pid.parse().ok()?))
    });
    // On overlayfs and btrfs the two disagree about the device, so it only breaks ties.
    holders.max().map(|(_, pid)| pid)
}

/// Without chips, libtpu would wait for a cloud metadata server, and lock out other processes
/// with nothing to protect.
pub(super) fn prepare_environment() {
    if !chips().is_empty() {
        return;
    }
    let query_skipped = std::env::var_os("TPU_SKIP_MDS_QUERY").is_some_and(|value| value == "1");
    let sharing_chosen = std::env::var_os("ALLOW_MULTIPLE_LIBTPU_LOAD").is_some();
    for (name, settled) in
        [(c"TPU_SKIP_MDS_QUERY", query_skipped), (c"ALLOW_MULTIPLE_LIBTPU_LOAD", sharing_chosen)]
    {
        if !settled {
            crate::process::environment::set(name, c"1");
        }
    }
}

pub(super) fn explain_busy(error: Error) -> Error {
    let holder = match lock_holder() {
        Some((pid, name)) => format!("process {pid} ({name})"),
        None => "another process, perhaps in another container".to_owned(),
    };
    error.explain(ErrorKind::Busy, format!("the TPU is held by {holder}")).advise(format!(
        "Stop that process or wait for it, and try again. Do not delete {LOCK_FILE}: the TPU would still be in use."
    ))
}

pub(crate) fn explain_no_client(error: Error) -> Error {
    if error.kind() != ErrorKind::Plugin || !chips().is_empty() {
        return error;
    }
    error.explain(ErrorKind::NoDevices, "this machine has no TPU chips").advise(
        "Run on a TPU host, or work without hardware through a topology: `pjrt devices --topology v5e:2x2`.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chips_are_told_from_other_devices() {
        let bus = tempfile::tempdir().unwrap();
        for (slot, vendor, device, class) in [
            ("0000:00:04.0", GOOGLE, "0x0063", "0xff0000"),
            ("0000:00:04.1", GOOGLE, "0x0063", "0xff0000"),
            ("0000:00:05.0", GOOGLE, "0x0083", "0x120000"),
            ("0000:00:06.0", GOOGLE, "0x00ff", "0x120000"),
            ("0000:00:07.0", GOOGLE, "0x0042", "0x020000"),
            ("0000:00:08.0", GOOGLE, "0x001f", "0x010802"),
            ("0000:00:09.0", "0x8086", "0x0063", "0x120000"),
        ] {
            let folder = bus.path().join(slot);
            fs::create_dir(&folder).unwrap();
            for (name, value) in [("vendor", vendor), ("device", device), ("class", class)] {
                fs::write(folder.join(name), format!("{value}\n")).unwrap();
            }
        }
        assert_eq!(chips_in(bus.path()), ["v5e", "8i", "unknown"]);
    }

    #[test]
    fn the_holder_is_not_a_waiter_or_another_disks_file() {
        let locks = "1: POSIX  ADVISORY  WRITE 10 08:01:77 0 EOF\n\
                     1: -> POSIX  ADVISORY  WRITE 11 08:01:77 0 EOF\n\
                     2: POSIX  ADVISORY  WRITE 12 08:02:77 0 EOF\n\
                     3: FLOCK  ADVISORY  WRITE 13 08:01:78 0 EOF\n";
        assert_eq!(holder_in(locks, libc::makedev(8, 1), 77), Some(10));
        assert_eq!(holder_in(locks, libc::makedev(8, 1), 78), None);
    }
}
