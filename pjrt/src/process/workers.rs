//! Whether XLA's own threads are at work. PJRT cannot say, and to follow each run would slow it.

use std::fs;
use std::time::Duration;

/// Longer than the naps that XLA's threads take on a contended lock.
const QUIET_FOR: Duration = Duration::from_millis(10);

/// Creates a client so that [`are_busy`] finds its threads, if those inherit their creator's name.
pub(crate) fn name_new_threads<T>(create: impl FnOnce() -> T) -> T {
    // It acts on the calling thread, and fails harmlessly without `/proc`.
    const NAME: &str = "/proc/thread-self/comm";
    let Ok(own) = fs::read(NAME) else { return create() };
    let _ = fs::write(NAME, "tf_XLAClient");
    let created = create();
    let _ = fs::write(NAME, own.strip_suffix(b"\n").unwrap_or(&own));
    created
}

/// Whether a run may still be under way on the CPU. Only meaningful once no more can be started.
/// Without `/proc`, the answer is no.
pub(super) fn are_busy() -> bool {
    // Work can pass to a thread that one look has gone by, but not without changing its counts.
    let Some(first) = sleepers() else { return true };
    if first.is_empty() {
        return false;
    }
    std::thread::sleep(QUIET_FOR);
    sleepers() != Some(first)
}

/// How often each of those threads has been switched out, or `None` if one is awake.
fn sleepers() -> Option<Vec<String>> {
    let own = fs::read_link("/proc/thread-self").unwrap_or_default();
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    threads
        .filter(|thread| own.file_name() != Some(&thread.file_name()))
        .filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok())
        .filter(|status| status.starts_with("Name:\ttf_XLA"))
        .map(|status| {
            let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
            status.contains("\nState:\tS").then(|| switches.collect())
        })
        .collect()
}
