//! A private copy of the fake plugin. `tests/fake-plugin/src/faults.rs` lists its faults.

use std::env::consts::DLL_SUFFIX;
use std::ffi::{CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_NOW};

/// Each copy is a new file, so it has statics of its own. Its name, and its platform's, is `fake`.
pub struct Fake {
    path: PathBuf,
    library: OnceLock<Library>,
    pub quirks: Vec<&'static str>,
    _folder: tempfile::TempDir,
}

impl Fake {
    pub fn new(faults: &[&str]) -> Self {
        Self::with_quirks(faults, &[])
    }

    /// Has the library take it for a plugin with these rows of its table of quirks.
    pub fn with_quirks(faults: &[&str], quirks: &[&'static str]) -> Self {
        let folder = super::scratch();
        let path = folder.path().join(format!("pjrt_plugin_fake{DLL_SUFFIX}"));
        std::fs::copy(super::built_library("pjrt_fake_plugin"), &path).unwrap();
        let fake = Self { path, library: OnceLock::new(), quirks: quirks.to_vec(), _folder: folder };
        fake.write(faults);
        fake
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn source(&self) -> pjrt::PluginSource {
        // SAFETY: it is our own plugin, and nothing changes the copy.
        let source = unsafe { pjrt::PluginSource::from_path(&self.path) };
        // SAFETY: `write` has the fake plugin do what the workarounds rely on.
        self.quirks
            .iter()
            .fold(source, |source, quirk| unsafe { pjrt::test_util::force_quirk(source, quirk) })
    }

    pub fn load(&self) -> pjrt::Result<pjrt::Plugin> {
        self.source().load()
    }

    /// Replaces the faults, here and for later processes, and numbers the calls from 1 again.
    pub fn set(&self, faults: &[&str]) {
        self.write(faults);
        // SAFETY: this is its signature in control.rs.
        unsafe { self.symbol::<extern "C" fn()>("fake_reload")() }
    }

    /// One of the plugin's counters in this process, such as `alive` or `calls PJRT_Client_Create`.
    pub fn count(&self, name: &str) -> i64 {
        let name = CString::new(name).unwrap();
        // SAFETY: this is its signature in control.rs, and the name is a C string.
        unsafe { self.symbol::<unsafe extern "C" fn(*const c_char) -> i64>("fake_count")(name.as_ptr()) }
    }

    /// Runs `callback` inside the plugin's next call of `function`. A panic in it aborts.
    pub fn during(&self, function: &str, callback: impl FnOnce() + Send + 'static) {
        type Boxed = Box<dyn FnOnce() + Send>;
        type During = unsafe extern "C" fn(*const c_char, extern "C" fn(*mut c_void), *mut c_void);
        extern "C" fn run(boxed: *mut c_void) {
            // SAFETY: it is the box from below, and the plugin calls back once.
            (unsafe { Box::from_raw(boxed.cast::<Boxed>()) })();
        }
        let function = CString::new(function).unwrap();
        let boxed = Box::into_raw(Box::<Boxed>::new(Box::new(callback)));
        // SAFETY: this is its signature in control.rs, and the name is a C string.
        unsafe { self.symbol::<During>("fake_during")(function.as_ptr(), run, boxed.cast()) }
    }

    /// Finishes the events that `hold-events` has held so far.
    pub fn release_events(&self) {
        // SAFETY: this is its signature in control.rs.
        unsafe { self.symbol::<extern "C" fn()>("fake_release_events")() }
    }

    /// # Safety
    ///
    /// `F` must be the type of the exported function.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> F {
        // SAFETY: it is our own plugin, which has no constructors.
        let open = || unsafe { Library::open(Some(self.path()), RTLD_NOW | libc::RTLD_NODELETE) }.unwrap();
        // SAFETY: the caller's promise. The library is never unloaded.
        *unsafe { self.library.get_or_init(open).get::<F>(name) }.unwrap()
    }

    fn write(&self, faults: &[&str]) {
        // The workaround of this quirk relies on what the plugins that have it can do.
        let implied = self.quirks.contains(&"frees_borrowed_donor_twice").then_some("quirk copies-in-place");
        let lines = [faults, implied.as_slice()].concat();
        std::fs::write(self.path.with_file_name("faults.txt"), lines.join("\n")).unwrap();
    }
}
