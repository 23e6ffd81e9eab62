//! A library as the dynamic linker has mapped it. Its file may have been replaced since.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::Elf64_Phdr as Segment;
use object::elf::{self, Dyn64, Rela64, Sym64};
use object::{Endianness, pod};

pub(super) struct Image {
    base: u64,
    pub segments: &'static [Segment],
}

impl Image {
    /// Returns the library that holds `address`, which must be one that is never unloaded.
    pub fn holding(address: *const c_void) -> Option<Self> {
        struct Search {
            address: u64,
            found: Option<Image>,
        }

        unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the linker describes a library, with that many segments, and `search` is ours. The
            // table is kept only for a library that is never unloaded.
            let (base, segments, search) = unsafe {
                let segments = std::slice::from_raw_parts((*library).dlpi_phdr, (*library).dlpi_phnum.into());
                ((*library).dlpi_addr, segments, &mut *search.cast::<Search>())
            };
            let image = Image { base, segments };
            search.found =
                image.segment_with(libc::PT_LOAD, search.address.wrapping_sub(base)).map(|_| image);
            search.found.is_some().into()
        }

        let mut search = Search { address: address.addr() as u64, found: None };
        // SAFETY: `visit` cannot panic, and `search` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.found
    }

    fn segment_with(&self, kind: u32, offset: u64) -> Option<&'static Segment> {
        self.segments.iter().find(|it| it.p_type == kind && offset.wrapping_sub(it.p_vaddr) < it.p_memsz)
    }

    /// Returns a range of a readable segment. Only for what does not change once the library is loaded.
    fn bytes(&self, offset: u64, length: u64) -> Option<&'static [u8]> {
        let segment = self.segment_with(libc::PT_LOAD, offset)?;
        let fits =
            segment.p_flags & libc::PF_R != 0 && length <= segment.p_memsz - (offset - segment.p_vaddr);
        let start = std::ptr::with_exposed_provenance(self.base.wrapping_add(offset) as usize);
        // SAFETY: the range lies in a readable segment of a library that is never unloaded.
        fits.then(|| unsafe { std::slice::from_raw_parts(start, length as usize) })
    }

    /// Returns the contents of each segment of one kind.
    pub fn contents(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        let segments = self.segments.iter().filter(move |segment| segment.p_type == kind);
        segments.filter_map(|segment| self.bytes(segment.p_vaddr, segment.p_filesz))
    }

    /// Returns the offset of the slot through which the library calls another library's function.
    fn slot_of(&self, function: &CStr) -> Option<u64> {
        let endian = Endianness::default();
        let entries: &[Dyn64<Endianness>] =
            pod::slice_from_all_bytes(self.contents(libc::PT_DYNAMIC).next()?).ok()?;
        let value =
            |tag| entries.iter().find(|it| it.d_tag.get(endian) == tag).map(|it| it.d_val.get(endian));
        // glibc turns these offsets into addresses, and other linkers do not.
        let offset = |tag| value(tag).map(|value| value.checked_sub(self.base).unwrap_or(value));
        let (symbols, names) = (offset(elf::DT_SYMTAB)?, offset(elf::DT_STRTAB)?);
        let calls: &[Rela64<Endianness>] =
            pod::slice_from_all_bytes(self.bytes(offset(elf::DT_JMPREL)?, value(elf::DT_PLTRELSZ)?)?).ok()?;
        let is_of_function = |call: &&Rela64<Endianness>| {
            let (size, wanted) = (size_of::<Sym64<Endianness>>() as u64, function.to_bytes_with_nul());
            let symbol = self.bytes(symbols + u64::from(call.r_sym(endian, false)) * size, size);
            let name = symbol.and_then(|bytes| pod::from_bytes::<Sym64<Endianness>>(bytes).ok());
            name.and_then(|(it, _)| {
                self.bytes(names + u64::from(it.st_name.get(endian)), wanted.len() as u64)
            }) == Some(wanted)
        };
        calls.iter().find(is_of_function).map(|call| call.r_offset.get(endian))
    }

    /// Sends this library's calls of an imported function to `replacement`, and returns whether it makes any.
    ///
    /// # Safety
    ///
    /// `replacement` must have the function's signature and keep its contract. Calls must not overlap.
    pub unsafe fn redirect(&self, function: &CStr, replacement: *const ()) -> bool {
        let Some(offset) = self.slot_of(function) else { return false };
        let slot = std::ptr::with_exposed_provenance_mut::<*mut ()>(self.base.wrapping_add(offset) as usize);
        // SAFETY: it takes only a number.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        // The linker makes the whole pages of this segment read-only once it has filled them.
        let is_sealed = self.segment_with(libc::PT_GNU_RELRO, offset).is_some_and(|sealed| {
            offset / (page_size as u64) < (sealed.p_vaddr + sealed.p_memsz) / page_size as u64
        });
        let page = slot.map_addr(|address| address - address % page_size).cast();
        // SAFETY: the page is the library's data, and stays readable.
        let protect = |access| !is_sealed || unsafe { libc::mprotect(page, page_size, access) } == 0;
        if !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        // SAFETY: the slot is an aligned pointer that the linker wrote, and its readers see either function.
        unsafe { AtomicPtr::from_ptr(slot) }.store(replacement.cast_mut(), Ordering::Release);
        protect(libc::PROT_READ);
        true
    }
}
