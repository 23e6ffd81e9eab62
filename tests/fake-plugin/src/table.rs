//! Builds the function table, spoilt if the faults say so.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use pjrt_sys::*;

use crate::error::{self, Outcome};
use crate::{call, faults, nonconformance, reply};

const WORD: usize = size_of::<usize>();

type Bodies = BTreeMap<&'static str, Box<dyn Any + Send + Sync>>;

type Body<F> = Box<dyn Fn(&mut F) -> Outcome + Send + Sync>;
pub type Inner<'a, F> = &'a dyn Fn(&mut F) -> Outcome;

static BODIES: OnceLock<Bodies> = OnceLock::new();

/// Calls one of the plugin's own functions, without counting it or injecting faults.
pub fn ask<F: Function + 'static>(args: &mut F) -> Outcome {
    BODIES.get().unwrap()[F::NAME].downcast_ref::<Body<F>>().unwrap()(args)
}

pub struct Table {
    bytes: Vec<u8>,
    /// The struct of each extension, in the order of the chain.
    extensions: Vec<(TypeId, Vec<u8>)>,
    bodies: Bodies,
}

impl Table {
    pub fn new() -> Self {
        Self { bytes: vec![0; PJRT_Api_STRUCT_SIZE], extensions: Vec::new(), bodies: Bodies::new() }
    }

    /// Links an extension into the chain, so that its functions can be added.
    pub fn add_extension<T: Versioned + 'static>(&mut self, kind: PJRT_Extension_Type) {
        self.extensions.push((TypeId::of::<T>(), vec![0; T::STRUCT_SIZE]));
        self.write_in::<T>(0, &T::STRUCT_SIZE.to_ne_bytes());
        self.write_in::<T>(offset_of!(PJRT_Extension_Base, type_), &kind.0.to_ne_bytes());
    }

    pub fn remove_extension<T: 'static>(&mut self) {
        self.extensions.retain(|(id, _)| *id != TypeId::of::<T>());
    }

    /// Adds a function that is counted, and that can be told to fail.
    pub fn add<F>(&mut self, body: fn(&mut F) -> Outcome)
    where
        F: Function<Table: 'static, Output = *mut PJRT_Error> + 'static,
    {
        extern "C" fn entry<F: Function + 'static>(args: *mut F) -> *mut PJRT_Error {
            let run = |args: &mut F| call::wrap(F::NAME, || ask(args));
            // SAFETY: every argument struct starts with its size, and is ours for the call. The library gives a
            // plugin of an older version a smaller size, and the whole struct all the same.
            error::to_handle(unsafe {
                let size = args.cast::<usize>().read();
                if size == F::STRUCT_SIZE || (size < F::STRUCT_SIZE && faults::find(&["version"]).is_some()) {
                    run(&mut *args)
                } else {
                    nonconformance::of_another_size(args, run)
                }
            })
        }
        self.bodies.insert(F::NAME, Box::new(Box::new(body) as Body<F>));
        self.fill_slot::<F>(entry::<F> as *const () as usize);
    }

    /// Puts `wrapper` around a function that has been added. It is given the function.
    pub fn wrap<F: Function + 'static>(&mut self, wrapper: fn(&mut F, Inner<'_, F>) -> Outcome) {
        let inner: Body<F> = *self.bodies.remove(F::NAME).expect(F::NAME).downcast().unwrap();
        let body: Body<F> = Box::new(move |args| wrapper(args, &inner));
        self.bodies.insert(F::NAME, Box::new(body));
    }

    /// Adds a function that is neither counted nor told to fail.
    pub fn add_bare<F: Function<Table: 'static>>(&mut self, entry: extern "C" fn(&mut F) -> F::Output) {
        self.fill_slot::<F>(entry as usize);
    }

    fn fill_slot<F: Function<Table: 'static>>(&mut self, entry: usize) {
        if faults::has(&["table", "ends-before", F::NAME]) {
            self.write_in::<F::Table>(0, &F::OFFSET.to_ne_bytes());
        }
        if !faults::has(&["null-slot", F::NAME]) {
            self.write_in::<F::Table>(F::OFFSET, &entry.to_ne_bytes());
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.write_in::<PJRT_Api>(offset, bytes);
    }

    /// Sets a field of the main table or of an extension.
    pub fn write_in<T: 'static>(&mut self, offset: usize, bytes: &[u8]) {
        let extension = self.extensions.iter_mut().find(|(id, _)| *id == TypeId::of::<T>());
        assert!(extension.is_some() || TypeId::of::<T>() == TypeId::of::<PJRT_Api>());
        extension.map_or(&mut self.bytes, |(_, table)| table)[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Like the main table, each ends at a guard page.
    fn publish_extensions(&mut self) -> *mut PJRT_Extension_Base {
        self.extensions.iter_mut().rev().fold(std::ptr::null_mut(), |next: *mut _, (_, bytes)| {
            bytes[offset_of!(PJRT_Extension_Base, next)..][..WORD]
                .copy_from_slice(&next.expose_provenance().to_ne_bytes());
            let size = usize::from_ne_bytes(*bytes.first_chunk().unwrap());
            reply::before_guard_page(&bytes[..size]).as_ptr().cast_mut().cast()
        })
    }

    /// The table always ends at a guard page, so that reading past its size is a segfault.
    pub fn publish(mut self) -> *const PJRT_Api {
        match usize::from_ne_bytes(*self.bytes.first_chunk().unwrap()) {
            0 if faults::has(&["table", "longer"]) => self.bytes.extend([0xaa; 50 * WORD]),
            0 => {}
            shorter => self.bytes.truncate(shorter),
        }
        let size = faults::number(&["table", "size"]).unwrap_or(self.bytes.len());
        self.write(0, &size.to_ne_bytes());
        let chain = faults::find(&["extensions"]).map_or_else(|| self.publish_extensions(), bare_links);
        self.write(offset_of!(PJRT_Api, extension_start), &chain.expose_provenance().to_ne_bytes());

        let version = faults::find(&["version"]).unwrap_or(format!("{PJRT_API_MAJOR} {PJRT_API_MINOR}"));
        let numbers = version.split(' ').flat_map(|number| faults::parse::<i32>(number).to_ne_bytes());
        self.write(offset_of!(PJRT_Api, pjrt_api_version), &PJRT_Api_Version_STRUCT_SIZE.to_ne_bytes());
        self.write(offset_of!(PJRT_Api, pjrt_api_version.major_version), &numbers.collect::<Vec<_>>());

        BODIES.get_or_init(|| self.bodies);
        self.bytes.truncate(size.max(WORD).min(self.bytes.len()).next_multiple_of(WORD));
        let start = reply::before_guard_page(&self.bytes).as_ptr();
        match faults::find(&["table"]).as_deref() {
            Some("null") => std::ptr::null(),
            Some("misaligned") => start.wrapping_add(1).cast(),
            _ => start.cast(),
        }
    }
}

fn bare_links(line: String) -> *mut PJRT_Extension_Base {
    // Keeps the chain reachable, for the leak detector.
    static FIRST: AtomicPtr<PJRT_Extension_Base> = AtomicPtr::new(std::ptr::null_mut());
    if line == "none" {
        return std::ptr::null_mut();
    }
    let link = |kind| {
        let mut link = PJRT_Extension_Base::new();
        link.type_ = PJRT_Extension_Type(faults::parse(kind));
        link
    };
    let links = line.split(' ').filter(|word| *word != "loop").map(link).collect::<Vec<_>>().leak();
    let (count, first) = (links.len(), links.as_mut_ptr());
    for index in 0..count - usize::from(!line.ends_with("loop")) {
        // SAFETY: both indices are below the length of the leaked slice.
        unsafe { (*first.add(index)).next = first.add((index + 1) % count) };
    }
    FIRST.store(first, Ordering::SeqCst);
    FIRST.load(Ordering::SeqCst)
}
