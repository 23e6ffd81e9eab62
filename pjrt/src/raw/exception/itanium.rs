//! Reads and destroys a C++ exception by the Itanium ABI, which libstdc++ and libc++ both follow.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

use libloading::os::unix::{Library, RTLD_LAZY};

use super::{Exception, Thrown};
use crate::process::library::Holder;
use crate::raw::read::MAX_TEXT_BYTES;

/// `_Unwind_Exception`. The thrown object follows it, and the C++ runtime's own fields come before it.
#[repr(C, align(16))]
pub(super) struct UnwindHeader {
    class: u64,
    cleanup: Option<unsafe extern "C" fn(c_int, *mut UnwindHeader)>,
    private: [usize; 2],
}

/// How many words before the header the thrown object's type is, in both runtimes.
const TYPE_OFFSET: usize = 10;

/// `std::type_info`. The fields of the class's bases follow it.
#[repr(C)]
struct TypeInfo {
    vtable: *const *const TypeInfo,
    name: *const c_char,
}

/// One of several bases.
#[repr(C)]
struct Base {
    info: *const TypeInfo,
    /// Its offset, above eight bits of which the lowest says that it is virtual.
    offset_and_flags: isize,
}

/// The class has four letters for the runtime, three for the language, and a 1 for an exception that is thrown again.
pub(super) fn is_cxx(class: u64) -> bool {
    matches!(
        &class.to_be_bytes(),
        [b'G', b'N', b'U', b'C', b'C', b'+', b'+', 0 | 1] | [b'C', b'L', b'N', b'G', b'C', b'+', b'+', 0 | 1]
    )
}

/// # Safety
///
/// `header` must be that of a C++ exception which has just been unwound to the caller, and is not used again.
pub(super) unsafe fn consume(header: NonNull<UnwindHeader>) -> Exception {
    // SAFETY: the exception is alive until the last of these, and the type is its object's.
    unsafe {
        let (object, info) = thrown(header.as_ptr());
        let thrown =
            Thrown { text: text_of(object, info), type_name: name_of(info).to_string_lossy().into() };
        destroy(header.as_ptr());
        Exception(thrown.into())
    }
}

/// Returns the thrown object and its type. One that `std::rethrow_exception` threw has only a pointer to the object.
unsafe fn thrown(header: *const UnwindHeader) -> (*const u8, *const TypeInfo) {
    // SAFETY: a C++ exception has these fields around its header, and so has the first of a rethrown one.
    unsafe {
        let before = |header: *const UnwindHeader, words| header.cast::<*const u8>().sub(words).read();
        let object = match (*header).class.to_be_bytes() {
            [.., 0] => header.add(1).cast(),
            [b'G', ..] => before(header, TYPE_OFFSET),
            _ => before(header, TYPE_OFFSET + 1),
        };
        (object, before(object.cast::<UnwindHeader>().sub(1), TYPE_OFFSET).cast())
    }
}

unsafe fn name_of<'a>(info: *const TypeInfo) -> &'a CStr {
    // SAFETY: the caller gives a `type_info`, whose name is a C string in a library that stays loaded.
    unsafe { CStr::from_ptr((*info).name) }
}

/// `object` must be alive, and of this type.
unsafe fn text_of(object: *const u8, info: *const TypeInfo) -> Option<String> {
    type What = unsafe extern "C" fn(*const u8) -> *const c_char;
    // SAFETY: these two names are those of C strings. `what` follows the two destructors in the table of
    // `std::exception`, is `noexcept`, and gives a C string that lasts as long as the object.
    let text = unsafe {
        let text = match name_of(info).to_bytes() {
            b"PKc" | b"Pc" => object.cast::<*const c_char>().read(),
            _ => as_std_exception(object, info)
                .map(|base| (*base.cast::<*const What>()).add(2).read()(base))?,
        };
        (!text.is_null()).then(|| CStr::from_ptr(text).to_bytes())?
    };
    Some(String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT_BYTES)]).into())
}

/// Returns the part of an object that is a `std::exception`. `object` must be alive, and of this type.
unsafe fn as_std_exception(object: *const u8, info: *const TypeInfo) -> Option<*const u8> {
    // SAFETY: a `type_info` has virtual functions, so its own type is just before its table. That type's name says which
    // fields follow. The offset of a virtual base is in the object's table, at the place that the base's entry gives.
    unsafe {
        if name_of(info) == c"St9exception" {
            return Some(object);
        }
        let fields = info.add(1);
        match name_of((*info).vtable.sub(1).read()).to_bytes() {
            b"N10__cxxabiv120__si_class_type_infoE" => {
                as_std_exception(object, fields.cast::<*const TypeInfo>().read())
            }
            b"N10__cxxabiv121__vmi_class_type_infoE" => {
                let [_flags, count] = fields.cast::<[u32; 2]>().read();
                std::slice::from_raw_parts(fields.byte_add(8).cast::<Base>(), count as usize).iter().find_map(
                    |base| {
                        let offset = match (base.offset_and_flags >> 8, base.offset_and_flags & 1) {
                            (offset, 0) => offset,
                            (place, _) => object.cast::<*const isize>().read().byte_offset(place).read(),
                        };
                        as_std_exception(object.offset(offset), base.info)
                    },
                )
            }
            _ => None,
        }
    }
}

/// Does what an empty `catch (...)` does, so that the thread no longer counts the exception as uncaught.
///
/// A runtime that is linked into the plugin exports nothing. The ABI then only lets us free the exception.
unsafe fn destroy(header: *mut UnwindHeader) {
    const FOREIGN_EXCEPTION_CAUGHT: c_int = 1;
    // SAFETY: the header is alive.
    let Some(cleanup) = (unsafe { (*header).cleanup }) else { return };
    let runtime = Holder::of(cleanup as _).and_then(|runtime| {
        // SAFETY: with `RTLD_NOLOAD` no code runs. These are the ABI's signatures, and the plugin keeps its runtime loaded.
        unsafe {
            let library = Library::open(Some(&runtime.path), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            let begin = *library
                .get::<unsafe extern "C" fn(*mut UnwindHeader) -> *mut c_void>("__cxa_begin_catch")
                .ok()?;
            let end = *library.get::<unsafe extern "C" fn()>("__cxa_end_catch").ok()?;
            (Holder::of(begin as _)?.base == runtime.base).then_some((begin, end))
        }
    });
    match runtime {
        // SAFETY: they are of the runtime that threw it, on the thread that caught it.
        Some((begin, end)) => unsafe { (begin(header), end()).1 },
        // SAFETY: this is how another language ends an exception that it has caught.
        None => unsafe { cleanup(FOREIGN_EXCEPTION_CAUGHT, header) },
    }
}
