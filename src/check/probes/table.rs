//! The function table, before any of it is called.

use pjrt::ApiVersion;
use pjrt::probing;
use pjrt::supervise::Phase;
use pjrt_sys::*;

use super::{OPEN, Probe, VERSION, probe};
use crate::check::slots::{ALL, ESSENTIAL, LAST_BY_VERSION, SLOT};
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Stop, essential};
use crate::output::count;
use crate::worker::{self, Message};

pub fn probes() -> Vec<Probe> {
    vec![
        probe(OPEN, None, "the file opens, and GetPjrtApi returns a table", open),
        probe(VERSION, OPEN, "the API version is well formed, and one that can be used", version),
        probe("table.size", VERSION, "the table is long enough for every function of its version", size),
        probe("table.slots", OPEN, "no slot inside the table is null", slots),
        probe("table.extensions", OPEN, "the extension chain ends, and has each type once", extensions),
    ]
}

fn open(subject: &Subject<'_>) -> Probed {
    worker::send(&Message::ApiVersion(subject.opened()?.version().to_string()));
    Ok(())
}

fn version(subject: &Subject<'_>) -> Probed {
    essential(probing::check_version(subject.opened()?.version()))
}

fn size(subject: &Subject<'_>) -> Probed {
    let api = subject.opened()?;
    let (size, version) = (api.table.struct_size, api.version());
    expect!(size % SLOT == 0, "its size of {size} bytes ends inside a slot");
    for (_, name, offset) in
        LAST_BY_VERSION.iter().filter(|(minor, ..)| ApiVersion::new(0, *minor) <= version)
    {
        expect!(*offset < size, "its {size} bytes end before {name}, which API {version} has");
    }
    Ok(())
}

fn slots(subject: &Subject<'_>) -> Probed {
    let table = subject.opened()?.table;
    // SAFETY: the offsets are those of slots in our own copy, and a slot is a word.
    let is_null = |offset: usize| unsafe { (&raw const table).byte_add(offset).cast::<usize>().read() } == 0;
    for (name, offset) in ESSENTIAL {
        expect!(!is_null(*offset), "it has no {name}");
    }
    let inside = ALL.iter().filter(|(_, offset)| offset + SLOT <= table.struct_size);
    let empty: Vec<&str> = inside.filter(|(_, offset)| is_null(*offset)).map(|(name, _)| *name).collect();
    if empty.is_empty() {
        return Ok(());
    }
    Err(Stop::Unimplemented(format!("{}: {}", count(empty.len(), "null slot"), empty.join(", "))))
}

fn extensions(subject: &Subject<'_>) -> Probed {
    let mut next = subject.opened()?.table.extension_start;
    Phase::Other("following the extension chain").begin();
    let mut seen: Vec<(*mut PJRT_Extension_Base, PJRT_Extension_Type)> = Vec::new();
    while !next.is_null() {
        let place = seen.len() + 1;
        expect!(next.is_aligned(), "link {place} is misaligned");
        expect!(seen.iter().all(|(link, _)| *link != next), "the chain loops after link {}", seen.len());
        // SAFETY: it is aligned, and if it is not readable then the crash is the result.
        let link = unsafe { next.read() };
        let (name, size) = (probing::extension_name(link.type_), link.struct_size);
        expect!(size >= PJRT_Extension_Base_STRUCT_SIZE, "the {name} extension claims to have {size} bytes");
        // Private extensions share this type.
        let is_private = link.type_ == PJRT_Extension_Type::PJRT_Extension_Type_Unknown;
        expect!(is_private || seen.iter().all(|(_, kind)| *kind != link.type_), "the chain has {name} twice");
        seen.push((next, link.type_));
        next = link.next;
    }
    Ok(())
}
