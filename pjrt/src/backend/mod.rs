//! The only module that tells one plugin from another.
//!
//! A plugin's file gives its [`Identity`], which is what loading needs. Its platform and its function table
//! give its [`Quirks`]. Other code asks these for a behaviour, and never tests a platform's name or a faulty
//! version: `.ci/quirks` refuses that.

pub(crate) mod mends;
mod quirks;
pub(crate) mod sizes;

pub(crate) use quirks::Quirks;

/// How many runs XLA's CPU client lets a device have in flight.
pub(crate) const RUNS_PER_DEVICE: u32 = 32;

/// Returns the number that XLA's CPU client sizes its pool by in place of the number of cores, if one is set.
pub(crate) fn requested_threads() -> Option<usize> {
    let number = |name| std::env::var(name).ok()?.trim().parse::<i32>().ok();
    number("PJRT_NPROC").or_else(|| number("NPROC")).map(|count| count.max(0) as usize)
}

/// Returns the number of cores that this thread may run on. Unlike the standard library, XLA ignores a container's quota.
pub(crate) fn schedulable_cores() -> usize {
    #[cfg(target_os = "linux")]
    {
        let mut mask = [0_u64; 128];
        // SAFETY: it writes at most that many bytes.
        if unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) } == 0 {
            return mask.iter().map(|word| word.count_ones() as usize).sum();
        }
    }
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// Removes what XLA's CPU client puts before a message each time that it passes a failure on.
pub(crate) fn original_message(mut message: &str) -> &str {
    const WRAPPERS: [&str; 4] = [
        "Buffer Definition Event: ",
        "Compute error: ",
        "Error dispatching computation: ",
        "Error preparing computation: ",
    ];
    while let Some(inner) = WRAPPERS.iter().find_map(|wrapper| message.strip_prefix(wrapper)) {
        message = inner;
    }
    message
}

/// Whether a message is that of a failed allocation, XLA's or ours. The CPU client changes the code of a run's failure.
pub(crate) fn means_out_of_memory(message: &str) -> bool {
    let follows_with_size = |words: &str| {
        message
            .split(words)
            .skip(1)
            .any(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(" bytes"))
    };
    ["Out of memory allocating ", "cannot allocate "].into_iter().any(follows_with_size)
}

/// Whether a message is a plugin's report that the machine has none of its devices: Tenstorrent's, or that of XLA's GPU client.
pub(crate) fn means_no_devices(message: &str) -> bool {
    ["No chips detected", "No visible GPU devices"].iter().any(|words| message.contains(words))
}

/// What a plugin needs in order to make a client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hardware {
    TpuChips,
    NvidiaDriver,
    /// A driver that makes one of these files, or a simulator that one of these variables names.
    Driver {
        files: &'static [&'static str],
        variables: &'static [&'static str],
    },
}

impl Hardware {
    /// Returns what the plugin of this platform needs, if that is known.
    pub fn of(platform: &str) -> Option<Self> {
        match platform {
            "tpu" => Some(Self::TpuChips),
            "cuda" => Some(Self::NvidiaDriver),
            "rocm" => Some(Self::Driver { files: &["/dev/kfd", "/dev/dxg"], variables: &[] }),
            "tt" => Some(Self::Driver {
                files: &["/dev/tenstorrent"],
                variables: &["TT_METAL_MOCK_CLUSTER_DESC_PATH", "TT_METAL_SIMULATOR"],
            }),
            _ => None,
        }
    }
}

/// The facts about a plugin that are known before any of its code has run.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// The platform that it seems to be. Only a client or a topology can say for certain.
    pub platform: String,
    pub hardware: Option<Hardware>,
    /// The plugin exits on malformed `TPU_*` variables, asks a cloud server for metadata, and takes a machine-wide lock.
    pub needs_tpu_environment: bool,
    /// The plugin needs NVIDIA's libraries, which may be in Python packages that the dynamic linker does not search.
    pub needs_cuda_libraries: bool,
    /// The plugin's client runs programs on threads whose name is too long for Linux, so they keep their creator's.
    pub has_unnamed_workers: bool,
}

/// The evidence in a plugin's file.
pub(crate) struct Evidence<'a> {
    /// The name that it was found under.
    pub name: &'a str,
    pub file_name: &'a str,
    /// The platform that the file's name stands for.
    pub platform_of_file: Option<&'a str>,
    pub exports_tpu_symbols: bool,
}

impl Identity {
    pub fn of(evidence: &Evidence<'_>) -> Self {
        // A library that has been stripped of its symbols is still known by its file's name.
        let is_libtpu = evidence.exports_tpu_symbols || evidence.file_name.starts_with("libtpu.so");
        let is_cuda = evidence.name == "cuda" || evidence.platform_of_file == Some("cuda");
        let platform = match (is_libtpu, is_cuda) {
            (true, _) => "tpu",
            (_, true) => "cuda",
            _ => evidence.name,
        };
        Self {
            platform: platform.to_owned(),
            hardware: Hardware::of(platform),
            needs_tpu_environment: is_libtpu,
            needs_cuda_libraries: is_cuda,
            has_unnamed_workers: platform == "cpu" || evidence.platform_of_file == Some("cpu"),
        }
    }
}
