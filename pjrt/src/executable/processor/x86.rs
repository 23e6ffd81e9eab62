//! The instruction sets of x86-64, from CPUID. Under valgrind or qemu, `/proc/cpuinfo` describes another processor.
//!
//! Only those that LLVM chooses by itself are listed: XLA's kernels call no instruction for cryptography or tiles.
//! `xla_cpu_max_isa` turns off the wider vectors, but leaves on the host's other sets, which the older processor may lack.
//! Few kernels use those, so the machine code is searched for their opcodes.

use std::arch::x86_64::__cpuid_count;

use object::{Object, ObjectSection, SectionKind};
use once_cell::sync::Lazy;

use Register::{A, B, C, D};
use Use::{Assumed, Searched};

/// The values of `xla_cpu_max_isa`, oldest first.
pub const LEVELS: [&str; 8] =
    ["SSE4_2", "AVX", "AVX2", "AVX512", "AVX512_VNNI", "AVX512_BF16", "AMX", "AMX_FP16"];
/// The level of a set that none of those is sure to have.
const NONE: usize = LEVELS.len();

#[derive(Clone, Copy)]
enum Register {
    A,
    B,
    C,
    D,
}

/// How to tell whether code uses a set that is newer than its level.
#[derive(Clone, Copy)]
enum Use {
    /// It does unless the level is below this one, at which the compiler has the set's registers or encoding.
    Assumed(usize),
    /// It does only if these bytes could start one of the set's instructions.
    Searched(fn(&[u8]) -> bool),
}

/// A set's name; its leaf, subleaf, register and bit in CPUID; the first level that has it; and its use below that.
type Set = (&'static str, (u32, u32, Register, u32), usize, Use);

#[rustfmt::skip]
const SETS: [Set; 39] = [
    ("sse", (1, 0, D, 25), 0, Assumed(0)),
    ("sse2", (1, 0, D, 26), 0, Assumed(0)),
    ("ssse3", (1, 0, C, 9), 0, Assumed(0)),
    ("sse4_1", (1, 0, C, 19), 0, Assumed(0)),
    ("sse4_2", (1, 0, C, 20), 0, Assumed(0)),
    ("popcnt", (1, 0, C, 23), 0, Assumed(0)),
    ("avx", (1, 0, C, 28), 1, Assumed(1)),
    ("avx2", (7, 0, B, 5), 2, Assumed(2)),
    ("fma", (1, 0, C, 12), 2, Assumed(2)),
    ("f16c", (1, 0, C, 29), 2, Searched(|code| vex(code, 2, &[0x13]) || vex(code, 3, &[0x1d]))),
    ("bmi1", (7, 0, B, 3), 2, Searched(|code| vex(code, 2, &[0xf2, 0xf3, 0xf7]) || prefixed(code, &[0xf3], &[0xbc]))),
    ("bmi2", (7, 0, B, 8), 2, Searched(|code| vex(code, 2, &[0xf5, 0xf6, 0xf7]) || vex(code, 3, &[0xf0]))),
    ("abm", (0x8000_0001, 0, C, 5), 2, Searched(|code| prefixed(code, &[0xf3], &[0xbd]))),
    ("movbe", (1, 0, C, 22), 2, Searched(|code| matches!(code, [0x0f, 0x38, 0xf0 | 0xf1, ..]))),
    ("avx512f", (7, 0, B, 16), 3, Assumed(3)),
    ("avx512dq", (7, 0, B, 17), 3, Assumed(3)),
    ("avx512cd", (7, 0, B, 28), 3, Assumed(3)),
    ("avx512bw", (7, 0, B, 30), 3, Assumed(3)),
    ("avx512vl", (7, 0, B, 31), 3, Assumed(3)),
    ("avx512_vnni", (7, 0, C, 11), 4, Assumed(4)),
    ("avx512_bf16", (7, 1, A, 5), 5, Assumed(5)),
    ("avx512ifma", (7, 0, B, 21), 6, Searched(|code| evex(code, 2, &[0xb4, 0xb5]))),
    ("avx512vbmi", (7, 0, C, 1), 6, Searched(|code| evex(code, 2, &[0x75, 0x7d, 0x83, 0x8d]))),
    ("avx512_vbmi2", (7, 0, C, 6), 6, Searched(|code| evex(code, 2, &[0x62, 0x63, 0x70, 0x71, 0x72, 0x73]) || evex(code, 3, &[0x70, 0x71, 0x72, 0x73]))),
    ("avx512_bitalg", (7, 0, C, 12), 6, Searched(|code| evex(code, 2, &[0x54, 0x8f]))),
    ("avx512_vpopcntdq", (7, 0, C, 14), 6, Searched(|code| evex(code, 2, &[0x55]))),
    ("avx512_fp16", (7, 0, D, 23), 6, Assumed(3)),
    ("gfni", (7, 0, C, 8), 6, Searched(gfni)),
    ("avx_vnni", (7, 1, A, 4), 6, Searched(|code| vex(code, 2, &[0x50, 0x51, 0x52, 0x53]))),
    ("avx_ifma", (7, 1, A, 23), NONE, Searched(|code| vex(code, 2, &[0xb4, 0xb5]))),
    ("avx_vnni_int8", (7, 1, D, 4), NONE, Searched(|code| vex(code, 2, &[0x50, 0x51]))),
    ("avx_vnni_int16", (7, 1, D, 10), NONE, Searched(|code| vex(code, 2, &[0xd2, 0xd3]))),
    ("avx_ne_convert", (7, 1, D, 5), NONE, Searched(|code| vex(code, 2, &[0x72, 0xb0, 0xb1]))),
    ("sse4a", (0x8000_0001, 0, C, 6), NONE, Searched(|code| prefixed(code, &[0x66, 0xf2], &[0x78, 0x79]) || prefixed(code, &[0xf2, 0xf3], &[0x2b]))),
    ("fma4", (0x8000_0001, 0, C, 16), NONE, Assumed(2)),
    ("xop", (0x8000_0001, 0, C, 11), NONE, Assumed(2)),
    ("tbm", (0x8000_0001, 0, C, 21), NONE, Assumed(0)),
    ("avx10", (7, 1, D, 19), 7, Assumed(3)),
    ("apx", (7, 1, D, 21), NONE, Assumed(0)),
];

/// An opcode of the map `0F` after one of these prefixes, with or without a REX byte.
fn prefixed(code: &[u8], prefixes: &[u8], opcodes: &[u8]) -> bool {
    matches!(code, [prefix, 0x40..=0x4f, 0x0f, opcode, ..] | [prefix, 0x0f, opcode, ..]
        if prefixes.contains(prefix) && opcodes.contains(opcode))
}

/// An opcode of the map `0F 38`, which is number 2, or `0F 3A`, which is 3.
fn vex(code: &[u8], map: u8, opcodes: &[u8]) -> bool {
    matches!(code, [0xc4, first, _, opcode, ..] if first & 0x1f == map && opcodes.contains(opcode))
}

fn evex(code: &[u8], map: u8, opcodes: &[u8]) -> bool {
    matches!(code, [0x62, first, second, _, opcode, ..] if first & 0xf == map && second & 4 != 0 && opcodes.contains(opcode))
}

fn gfni(code: &[u8]) -> bool {
    matches!(code, [0x0f, 0x38, 0xcf, ..] | [0x0f, 0x3a, 0xce | 0xcf, ..])
        || [vex, evex].iter().any(|encoded| encoded(code, 2, &[0xcf]) || encoded(code, 3, &[0xce, 0xcf]))
}

static HERE: Lazy<Vec<Set>> = Lazy::new(|| SETS.into_iter().filter(is_here).collect());

fn is_here((name, (leaf, subleaf, register, bit), ..): &Set) -> bool {
    #[allow(unused_unsafe, reason = "it is unsafe before Rust 1.94")]
    // SAFETY: every x86-64 processor has the instruction.
    let cpuid = |leaf, subleaf| unsafe { __cpuid_count(leaf, subleaf) };
    let exists =
        *leaf <= cpuid(leaf & 0x8000_0000, 0).eax && (*subleaf == 0 || *subleaf <= cpuid(*leaf, 0).eax);
    // These also ask whether the system saves the registers.
    let is_usable = match *name {
        _ if name.starts_with("avx512") || *name == "avx10" => is_x86_feature_detected!("avx512f"),
        _ if name.starts_with(['f', 'x']) || name.starts_with("avx") => is_x86_feature_detected!("avx"),
        _ => true,
    };
    let all = cpuid(*leaf, *subleaf);
    exists && is_usable && [all.eax, all.ebx, all.ecx, all.edx][*register as usize] >> bit & 1 == 1
}

pub fn lacks(name: &str) -> bool {
    /// Saved executables of format 1 may also list these, which no kernel uses.
    const UNUSED: [&str; 10] = [
        "adx",
        "amx_",
        "avx512_4",
        "avx512_bmm",
        "avx512_vp2",
        "avx512er",
        "avx512pf",
        "pclmul",
        "vaes",
        "vpclmul",
    ];
    name != std::env::consts::ARCH
        && !HERE.iter().any(|set| set.0 == name)
        && !UNUSED.iter().any(|start| name.starts_with(start))
}

pub fn features(max_isa: &str, saved: Option<&[u8]>) -> Vec<String> {
    let level = LEVELS.iter().position(|level| *level == max_isa).unwrap_or(NONE);
    let code = once_cell::unsync::Lazy::new(|| saved.map(machine_code));
    let is_needed = |(_, _, first_level, usage): &&Set| match *usage {
        _ if level >= *first_level => true,
        Assumed(from) => level >= from,
        Searched(starts_instruction) => code.as_ref().is_some_and(|sections| {
            let uses = |code: &&[u8]| (0..code.len()).any(|at| starts_instruction(&code[at..]));
            sections.iter().any(uses)
        }),
    };
    HERE.iter().filter(is_needed).map(|set| set.0.to_owned()).collect()
}

/// Returns the code of the object files inside a saved executable, and none of its constants.
fn machine_code(saved: &[u8]) -> Vec<&[u8]> {
    let starts = memchr::memmem::find_iter(saved, &object::elf::ELFMAG);
    let files = starts
        .filter_map(|start| object::read::elf::ElfFile64::<object::Endianness>::parse(&saved[start..]).ok());
    let mut code = Vec::new();
    for file in files {
        code.extend(
            file.sections().filter(|it| it.kind() == SectionKind::Text).filter_map(|it| it.data().ok()),
        );
    }
    code
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The encodings are from Intel's and AMD's manuals.
    #[test]
    fn an_instruction_is_found_in_its_own_sets_only() {
        let instructions: [(&str, &[u8], &[&str]); 9] = [
            ("vaddps ymm0, ymm1, ymm2", &[0xc5, 0xf4, 0x58, 0xc2], &[]),
            ("vpmulld ymm0, ymm1, ymm2", &[0xc4, 0xe2, 0x75, 0x40, 0xc2], &[]),
            ("extrq xmm8, 8, 0", &[0x66, 0x41, 0x0f, 0x78, 0xc0, 8, 0], &["sse4a"]),
            ("lzcnt eax, ecx", &[0xf3, 0x0f, 0xbd, 0xc1], &["abm"]),
            ("mulx rax, rbx, rcx", &[0xc4, 0xe2, 0xe3, 0xf6, 0xc1], &["bmi2"]),
            ("vcvtph2ps ymm0, xmm1", &[0xc4, 0xe2, 0x7d, 0x13, 0xc1], &["f16c"]),
            ("vgf2p8affineqb ymm0, ymm1, ymm2, 0", &[0xc4, 0xe3, 0xf5, 0xce, 0xc2, 0], &["gfni"]),
            ("vpdpwssd ymm0, ymm1, ymm2", &[0xc4, 0xe2, 0x75, 0x52, 0xc2], &["avx_vnni"]),
            ("vpermb zmm0, zmm1, zmm2", &[0x62, 0xf2, 0x75, 0x48, 0x8d, 0xc2], &["avx512vbmi"]),
        ];
        for (instruction, code, expected) in instructions {
            let found = SETS.iter().filter(|set| matches!(set.3, Searched(starts) if starts(code)));
            assert_eq!(found.map(|set| set.0).collect::<Vec<_>>(), expected, "{instruction}");
        }
    }

    #[test]
    fn cpuid_agrees_with_linux() {
        let all = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let flags: Vec<_> = all.lines().find(|line| line.starts_with("flags")).unwrap().split(' ').collect();
        // Linux does not show the last ten, or only some of them.
        for (name, ..) in &SETS[..29] {
            assert_eq!(!lacks(name), flags.contains(name), "{name}");
        }
    }
}
