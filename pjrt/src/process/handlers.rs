//! A plugin has one table of handlers, whichever copy of this library registers or calls them.
//!
//! A plugin is known here by the address of its `PJRT_Client_Create`.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::lock_api::{RawRwLock as _, RawRwLockRecursive};
use parking_lot::{Mutex, RawRwLock};
use pjrt_sys::{XLA_FFI_CallFrame, XLA_FFI_Error};

use super::{MEMBER, members, shared};

/// XLA's table has no lock of its own. Registering writes to it, and compiling and loading read it.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// Waits behind a writer, whom overlapping readers could otherwise keep out for ever.
    Read = 0,
    /// Passes a waiting writer, for a thread that an earlier reader may be waiting for.
    ReadAtOnce = 1,
    Write = 2,
}

pub(crate) struct Lock {
    plugin: usize,
    access: Access,
    _stays_on_its_thread: PhantomData<*const ()>,
}

pub(crate) fn lock(plugin: usize, access: Access) -> Lock {
    (shared().lock_handlers)(plugin, access as u32);
    Lock { plugin, access, _stays_on_its_thread: PhantomData }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // SAFETY: this thread took the lock in this way.
        unsafe { (shared().unlock_handlers)(self.plugin, self.access as u32) }
    }
}

pub(crate) fn add(plugin: usize, name: &str) {
    // SAFETY: the name outlives the call.
    unsafe { (shared().add_handler)(plugin, name.as_ptr(), name.len()) }
}

/// Returns whether any copy has registered a handler of this name.
pub(crate) fn has(plugin: usize, name: &str) -> bool {
    // SAFETY: the name outlives the call.
    unsafe { (shared().has_handler)(plugin, name.as_ptr(), name.len()) }
}

/// One call of a handler, as its copy offers it to the copy that started the run.
#[repr(C)]
pub(crate) struct Offer {
    pub size: usize,
    pub plugin: usize,
    pub frame: *mut XLA_FFI_CallFrame,
    pub name: *const u8,
    pub name_length: usize,
    /// Calls the handler, and returns null or an error for the caller to free.
    pub call: unsafe extern "C" fn(*mut XLA_FFI_CallFrame, handler: *const c_void) -> *mut XLA_FFI_Error,
    pub handler: *const c_void,
    /// What the plugin is to be told, once a copy has taken the offer.
    pub outcome: *mut XLA_FFI_Error,
    pub has_host_memory: bool,
}

/// Takes the offer and returns `true`, if the run is this copy's and it has to follow the run's failures.
pub(crate) type Supervise = unsafe extern "C" fn(&mut Offer) -> bool;

pub(crate) fn set_supervisor(supervise: Supervise) {
    MEMBER.supervise.store(supervise as *mut (), SeqCst);
}

/// Returns whether another copy has taken the offer.
///
/// # Safety
///
/// The offer must be of a call that is under way.
pub(crate) unsafe fn offer_to_others(offer: &mut Offer) -> bool {
    members().filter(|member| !std::ptr::eq(*member, &MEMBER)).any(|member| {
        // SAFETY: the field is null or such a function, of a copy that stays mapped.
        let supervise =
            unsafe { std::mem::transmute::<*mut (), Option<Supervise>>(member.supervise.load(SeqCst)) };
        // SAFETY: the caller's promise.
        supervise.is_some_and(|supervise| unsafe { supervise(offer) })
    })
}

/// What the leader keeps for one plugin. Plugins forget nothing, so this is never dropped.
struct Table {
    plugin: usize,
    lock: RawRwLock,
    names: Mutex<Vec<Vec<u8>>>,
}

fn table(plugin: usize) -> &'static Table {
    static ALL: Mutex<Vec<&'static Table>> = Mutex::new(Vec::new());
    let mut all = ALL.lock();
    all.iter().copied().find(|table| table.plugin == plugin).unwrap_or_else(|| {
        let new = &*Box::leak(Box::new(Table { plugin, lock: RawRwLock::INIT, names: Mutex::default() }));
        all.push(new);
        new
    })
}

pub(super) extern "C" fn lead_lock(plugin: usize, access: u32) {
    let lock = &table(plugin).lock;
    match access {
        0 => lock.lock_shared(),
        1 => lock.lock_shared_recursive(),
        _ => lock.lock_exclusive(),
    }
}

pub(super) unsafe extern "C" fn lead_unlock(plugin: usize, access: u32) {
    let lock = &table(plugin).lock;
    // SAFETY: the caller holds the lock in this way.
    unsafe { if access < Access::Write as u32 { lock.unlock_shared() } else { lock.unlock_exclusive() } }
}

pub(super) unsafe extern "C" fn lead_add(plugin: usize, name: *const u8, length: usize) {
    // SAFETY: the caller lends the name.
    table(plugin).names.lock().push(unsafe { std::slice::from_raw_parts(name, length) }.to_vec());
}

pub(super) unsafe extern "C" fn lead_has(plugin: usize, name: *const u8, length: usize) -> bool {
    // SAFETY: the caller lends the name.
    let name = unsafe { std::slice::from_raw_parts(name, length) };
    table(plugin).names.lock().iter().any(|known| known == name)
}
