//! A library as the dynamic linker has mapped it. Its file may have been replaced since.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::Elf64_Phdr as Segment;
use object::elf::{self, Dyn64, Rela64, Sym64};
use object::read::elf::NoteIterator;
use object::{Endianness, pod};

pub(crate) struct Image<'a> {
    base: u64,
    /// Its path, which is empty for the program.
    pub name: &'a CStr,
    pub segments: &'a [Segment],
}

/// Returns the program's own segments, which a library in a namespace of `dlmopen` does not find in its list.
pub(crate) fn program_segments() -> &'static [Segment] {
    // SAFETY: the kernel gives the address and the length of that table, which stays mapped.
    unsafe {
        let start = std::ptr::with_exposed_provenance(libc::getauxval(libc::AT_PHDR) as usize);
        std::slice::from_raw_parts(start, libc::getauxval(libc::AT_PHNUM) as usize)
    }
}

impl Image<'static> {
    /// Returns the library that holds `address`, which must be one that is never unloaded.
    pub fn holding(address: *const c_void) -> Option<Self> {
        Image::find_map(|image| {
            image.segment_with(libc::PT_LOAD, (address.addr() as u64).wrapping_sub(image.base))?;
            // SAFETY: the name and the segments last as long as the library.
            Some(unsafe { std::mem::transmute::<Image<'_>, Self>(image) })
        })
    }

    /// Shows `visit` the program and then each library, until it gives a result. None is unloaded meanwhile.
    pub fn find_map<T>(mut visit: impl FnMut(Image<'_>) -> Option<T>) -> Option<T> {
        type Visit<'v> = &'v mut dyn FnMut(Image<'_>) -> bool;
        unsafe extern "C" fn each(library: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
            // SAFETY: the linker describes a library, with a name and that many segments, and `visit` is ours.
            let (image, visit) = unsafe {
                let library = &*library;
                let segments = std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
                (
                    Image { base: library.dlpi_addr, name: CStr::from_ptr(library.dlpi_name), segments },
                    &mut *visit.cast::<Visit<'_>>(),
                )
            };
            visit(image).into()
        }
        let mut found = None;
        let mut visit: Visit<'_> = &mut |image| {
            found = visit(image);
            found.is_some()
        };
        // SAFETY: `visit` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
        found
    }
}

impl<'a> Image<'a> {
    /// Returns the address of its first segment.
    pub fn start(&self) -> usize {
        let first = self.segments.iter().find(|segment| segment.p_type == libc::PT_LOAD);
        self.base.wrapping_add(first.map_or(0, |segment| segment.p_vaddr)) as usize
    }

    /// Returns the contents of each note of one owner and type.
    pub fn notes(&self, owner: &'static [u8], kind: u32) -> impl Iterator<Item = &'a [u8]> {
        let endian = Endianness::default();
        let segments = self.segments.iter().filter(|segment| segment.p_type == libc::PT_NOTE);
        let lists = segments.filter_map(move |segment| {
            let bytes = self.bytes(segment.p_vaddr, segment.p_filesz)?;
            NoteIterator::<elf::FileHeader64<_>>::new(endian, segment.p_align, bytes).ok()
        });
        let notes = lists.flat_map(|list| list.map_while(Result::ok));
        notes
            .filter(move |note| note.name() == owner && note.n_type(endian).0 == kind)
            .map(|note| note.desc())
    }

    fn segment_with(&self, kind: u32, offset: u64) -> Option<&'a Segment> {
        self.segments.iter().find(|it| it.p_type == kind && offset.wrapping_sub(it.p_vaddr) < it.p_memsz)
    }

    /// Returns a range of a readable segment. Only for what does not change once the library is loaded.
    fn bytes(&self, offset: u64, length: u64) -> Option<&'a [u8]> {
        let segment = self.segment_with(libc::PT_LOAD, offset)?;
        let fits =
            segment.p_flags & libc::PF_R != 0 && length <= segment.p_memsz - (offset - segment.p_vaddr);
        let start = std::ptr::with_exposed_provenance(self.base.wrapping_add(offset) as usize);
        // SAFETY: the range lies in a readable segment of a library that stays loaded for `'a`.
        fits.then(|| unsafe { std::slice::from_raw_parts(start, length as usize) })
    }

    /// Returns the contents of each segment of one kind.
    pub fn contents(&self, kind: u32) -> impl Iterator<Item = &'a [u8]> {
        let segments = self.segments.iter().filter(move |segment| segment.p_type == kind);
        segments.filter_map(|segment| self.bytes(segment.p_vaddr, segment.p_filesz))
    }

    /// Returns the name of each thing that the library imports, and the offset of the slot through which it does.
    pub fn imports(&self) -> Option<Vec<(&'a CStr, u64)>> {
        /// The types of relocation that fill such a slot, on x86-64 and on aarch64.
        const CALLS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };
        let endian = Endianness::default();
        let entries: &[Dyn64<Endianness>] =
            pod::slice_from_all_bytes(self.contents(libc::PT_DYNAMIC).next()?).ok()?;
        let value =
            |tag| entries.iter().find(|it| it.d_tag.get(endian) == tag).map(|it| it.d_val.get(endian));
        // glibc turns these offsets into addresses, and other linkers do not.
        let offset = |tag| value(tag).map(|value| value.checked_sub(self.base).unwrap_or(value));
        let table = |start, size| -> Option<&[Rela64<Endianness>]> {
            pod::slice_from_all_bytes(self.bytes(offset(start)?, value(size)?)?).ok()
        };
        // Nearly all of a plugin's relocations are of its own addresses, and those come first.
        let own = value(elf::DT_RELACOUNT).unwrap_or(0) as usize;
        let others = table(elf::DT_RELA, elf::DT_RELASZ).and_then(|all| all.get(own..));
        let (symbols, names) = (offset(elf::DT_SYMTAB)?, offset(elf::DT_STRTAB)?);
        let names = self.bytes(names, value(elf::DT_STRSZ)?)?;
        let describe = |call: &Rela64<Endianness>| {
            let size = size_of::<Sym64<Endianness>>() as u64;
            let symbol = self.bytes(symbols + u64::from(call.r_sym(endian, false)) * size, size)?;
            let (symbol, _) = pod::from_bytes::<Sym64<Endianness>>(symbol).ok()?;
            let name = CStr::from_bytes_until_nul(names.get(symbol.st_name.get(endian) as usize..)?).ok()?;
            Some((name, call.r_offset.get(endian)))
        };
        let all = table(elf::DT_JMPREL, elf::DT_PLTRELSZ).into_iter().chain(others).flatten();
        Some(all.filter(|it| CALLS.contains(&(it.r_info.get(endian) as u32))).filter_map(describe).collect())
    }

    /// Has this library call what `replace` makes of an imported function, and returns whether it now does.
    ///
    /// # Safety
    ///
    /// The pair must be one of [`imports`](Self::imports). The replacement must have the function's signature and keep
    /// its contract. Calls must not overlap.
    pub unsafe fn redirect(
        &self,
        (function, offset): (&CStr, u64),
        replace: impl Fn(*mut ()) -> *mut (),
    ) -> bool {
        // SAFETY: it takes only a number.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let address =
            |offset: u64| std::ptr::with_exposed_provenance_mut(self.base.wrapping_add(offset) as usize);
        let page = offset - offset % page_size;
        // The linker makes the whole pages of this segment read-only once it has filled them.
        let is_sealed = self
            .segment_with(libc::PT_GNU_RELRO, offset)
            .is_some_and(|it| page + page_size <= it.p_vaddr + it.p_memsz);
        let protect = |access| {
            // SAFETY: the page is the library's data, and stays readable.
            !is_sealed || unsafe { libc::mprotect(address(page), page_size as usize, access) } == 0
        };
        // SAFETY: the slot is an aligned pointer that the linker wrote, and its readers see either function.
        let slot = unsafe { AtomicPtr::<()>::from_ptr(address(offset).cast()) };
        // Until a lazy slot's first call, it leads into the library itself, and that call would overwrite ours.
        let previous = slot.load(Ordering::Relaxed);
        let is_bound = !previous.is_null()
            && self.segment_with(libc::PT_LOAD, (previous.addr() as u64).wrapping_sub(self.base)).is_none();
        let target = if is_bound { previous } else { resolve(function) };
        let is_writable = !target.is_null() && protect(libc::PROT_READ | libc::PROT_WRITE);
        if is_writable {
            slot.store(replace(target), Ordering::Release);
            protect(libc::PROT_READ);
        }
        is_writable
    }
}

fn resolve(function: &CStr) -> *mut () {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr()) }.cast()
}
