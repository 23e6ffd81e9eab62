//! All that must be one to a process, however many copies of this library it has.
//!
//! Each shared library that links this crate has statics of its own, and may be of another version. So the first copy
//! to be used leads: the others find its [`Shared`], and call it. docs/hosts.md describes that struct and [`Member`],
//! which are a stored format. A field may be added at the end of either, and none may change.

pub(crate) mod block;
pub(crate) mod environment;
mod exit;
pub(crate) mod gate;
pub(crate) mod handlers;
#[cfg(target_os = "linux")]
pub(crate) mod image;
pub(crate) mod imports;
mod leader;
pub(crate) mod library;
pub(crate) mod pool;
mod registry;
#[cfg(all(test, loom))]
mod registry_model;
pub(crate) mod signals;
pub(crate) mod turn;
pub(crate) mod workers;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};

pub use exit::exit;
pub(crate) use exit::{close_before_destructors_of, set_exit_hook, watch_for_exit};

/// Calls the caller's closure, whose address is the argument.
type Callback = unsafe extern "C" fn(*mut c_void) -> u32;

/// What the leader keeps for all copies.
#[repr(C)]
struct Shared {
    size: usize,
    /// The copy that joined last.
    members: AtomicPtr<Member>,
    /// One of the gate's states.
    gate: AtomicU32,
    /// 1 once any plugin has been opened.
    has_plugin: AtomicU32,
    /// Counts runs on several devices, whose collectives find each other by that number, in any client.
    launches: AtomicU32,
    /// What came of waiting for the work at exit, for the exit handlers of every copy.
    drain: AtomicU32,
    with_turn: unsafe extern "C" fn(Callback, *mut c_void),
    start_once: unsafe extern "C" fn(table: usize, Callback, *mut c_void) -> u32,
    lock_handlers: extern "C" fn(plugin: usize, mode: u32),
    unlock_handlers: unsafe extern "C" fn(plugin: usize, mode: u32),
    add_handler: unsafe extern "C" fn(plugin: usize, name: *const u8, length: usize),
    has_handler: unsafe extern "C" fn(plugin: usize, name: *const u8, length: usize) -> bool,
}

/// What each copy offers the others.
#[repr(C)]
struct Member {
    size: usize,
    /// The copy that joined before it.
    next: AtomicPtr<Member>,
    close_gate: extern "C" fn(state: u32),
    /// Counts the threads that it has inside plugins, and the calling thread only if asked to.
    calls: extern "C" fn(with_own: bool) -> usize,
    clients: extern "C" fn() -> usize,
    exit_hook: extern "C" fn(status: c_int),
    /// A [`handlers::Supervise`], or null.
    supervise: AtomicPtr<()>,
}

/// It is in use only if this copy leads.
static LEADER: Shared = Shared {
    size: size_of::<Shared>(),
    members: AtomicPtr::new(std::ptr::null_mut()),
    gate: AtomicU32::new(gate::OPEN),
    has_plugin: AtomicU32::new(0),
    launches: AtomicU32::new(0),
    drain: AtomicU32::new(exit::PENDING),
    with_turn: turn::lead_with_turn,
    start_once: turn::lead_start_once,
    lock_handlers: handlers::lead_lock,
    unlock_handlers: handlers::lead_unlock,
    add_handler: handlers::lead_add,
    has_handler: handlers::lead_has,
};
static MEMBER: Member = Member {
    size: size_of::<Member>(),
    next: AtomicPtr::new(std::ptr::null_mut()),
    close_gate: gate::close,
    calls: gate::calls,
    clients: exit::clients,
    exit_hook: exit::call_own_hook,
    supervise: AtomicPtr::new(std::ptr::null_mut()),
};

/// Returns the leader's state. The first call joins the other copies, and keeps this one mapped for good.
#[inline]
fn shared() -> &'static Shared {
    leader::known().unwrap_or_else(join)
}

#[cold]
fn join() -> &'static Shared {
    // Before anything that a forked child could inherit half-done.
    gate::register_fork_handler();
    leader::elect(&LEADER, |shared| {
        MEMBER.next.store(shared.members.load(SeqCst), SeqCst);
        shared.members.store((&raw const MEMBER).cast_mut(), SeqCst);
        gate::adopt(shared.gate.load(SeqCst));
    })
}

fn members() -> impl Iterator<Item = &'static Member> {
    // SAFETY: each member is a static of a copy that stays mapped.
    let follow = |link: &AtomicPtr<Member>| unsafe { link.load(SeqCst).as_ref() };
    std::iter::successors(leader::known().and_then(|shared| follow(&shared.members)), move |member| {
        follow(&member.next)
    })
}

/// Returns a number that no other run on several devices of this process has had lately.
pub(crate) fn next_launch() -> u32 {
    shared().launches.fetch_add(1, Relaxed)
}

#[test]
fn the_layout_is_that_of_format_1() {
    use std::mem::offset_of;
    macro_rules! offsets {
        ($owner:ty: $($field:ident)*) => { [$(offset_of!($owner, $field)),*] };
    }
    assert_eq!(
        offsets!(Shared: size members gate has_plugin launches drain with_turn start_once lock_handlers unlock_handlers add_handler has_handler),
        [0, 8, 16, 20, 24, 28, 32, 40, 48, 56, 64, 72]
    );
    assert_eq!(
        offsets!(Member: size next close_gate calls clients exit_hook supervise),
        [0, 8, 16, 24, 32, 40, 48]
    );
}
