//! The lines of `faults.txt`. `F` is a C name, such as `PJRT_Client_Create`.
//!
//! | line | effect |
//! |---|---|
//! | `crash F SIGNAME`, `exit F STATUS` | prints last words and ends the process |
//! | `hang F`, `slow F MILLISECONDS` | never returns; takes longer |
//! | `fail F CODE` | returns an error |
//! | `… after N`, `… times N` | the five above: once N calls have succeeded; in the first N calls |
//! | `fail-call N CODE` | fails the Nth call of any function since the faults were last read |
//! | `exact-sizes F` | complains about the size of the argument struct |
//! | `reply F null\|huge\|misaligned` | spoils the string, array or handle that it returns |
//! | `unterminated` | every string ends at a guard page |
//! | `errors code-fails\|code-returns-itself\|code-ok` | spoils `PJRT_Error_GetCode` |
//! | `table null\|misaligned\|longer`, `table ends-before F`, `table size BYTES` | spoils the table |
//! | `version MAJOR MINOR`, `null-slot F` | likewise |
//! | `extensions TYPE… [loop]`, `extensions none` | a chain of links with no functions, instead of its own |
//! | `devices N`, `remote N` | N devices (default 2); N more of another process |
//! | `kind TEXT` | the devices' kind, with `\xNN` escapes |
//! | `torus X Y Z CORES` | devices have a TPU's coordinates, and those past one torus are in further slices |
//! | `same-ids` | all devices have id 0 |
//! | `leak memory BYTES`, `leak thread`, `leak fd` | for each client |
//! | `chatter` | prints while it creates a client |
//! | `hold-events` | events are not ready until they are released |
//! | `fail-work F CODE` | returns well, but the transfer or run that it starts fails |
//! | `padded` | buffers take more room than their elements |
//! | `off-cpu` | buffers are not in host memory |
//! | `quirk NAME …` | as the module that reads it says |

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::{LazyLock, RwLock};

use crate::{die, libtpu};

const KEYWORDS: &str = "crash exit hang slow fail fail-call exact-sizes reply unterminated errors table \
    version null-slot extensions devices remote kind same-ids leak chatter hold-events fail-work off-cpu \
    padded quirk torus";

static LINES: LazyLock<RwLock<Vec<String>>> = LazyLock::new(|| RwLock::new(read()));

pub fn reload() {
    *LINES.write().unwrap() = read();
}

fn read() -> Vec<String> {
    // SAFETY: zeros are a valid `Dl_info`. The address is in this library, so `dladdr` succeeds and
    // gives a name that lasts as long as the library.
    let library = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(read as *const libc::c_void, &mut info);
        Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
    };
    let text = std::fs::read_to_string(library.with_file_name("faults.txt")).unwrap_or_default();
    let implied = libtpu::FAULTS.into_iter().filter(|_| libtpu::is_on());
    let lines: Vec<String> =
        text.lines().filter(|line| !line.is_empty()).chain(implied).map(str::to_owned).collect();
    for line in &lines {
        if !KEYWORDS.split(' ').any(|keyword| line.split(' ').next() == Some(keyword)) {
            die(format!("{line:?} is not a fault"));
        }
    }
    lines
}

/// The rest of the first line that starts with these words.
pub fn find(words: &[&str]) -> Option<String> {
    LINES.read().unwrap().iter().find_map(|line| {
        let rest = words.iter().try_fold(line.as_str(), |rest, word| {
            let (first, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            (first == *word).then_some(rest)
        });
        rest.map(str::to_owned)
    })
}

pub fn has(words: &[&str]) -> bool {
    find(words).is_some()
}

pub fn number<T: FromStr>(words: &[&str]) -> Option<T> {
    find(words).map(|rest| parse(&rest))
}

pub fn parse<T: FromStr>(word: &str) -> T {
    word.parse().unwrap_or_else(|_| die(format!("{word:?} is not a number")))
}

pub fn unescape(text: &str) -> Vec<u8> {
    let mut parts = text.split("\\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for (digits, rest) in parts.map(|part| part.split_at(2)) {
        bytes.push(u8::from_str_radix(digits, 16).unwrap());
        bytes.extend(rest.bytes());
    }
    bytes
}
