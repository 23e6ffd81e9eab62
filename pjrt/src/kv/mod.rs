//! Key-value stores, in which the processes of a multi-host job meet.
//!
//! [`open`] makes one from a URL. To use a store of your own, implement [`Store`]. Either way, hand
//! it to a [`Job`](crate::Job), which gives each attempt fresh keys.
//!
//! ```
//! use std::time::Duration;
//!
//! let store = pjrt::kv::open("memory://")?;
//! store.put("greeting", b"hello")?;
//! assert_eq!(store.get("greeting", Duration::from_secs(1))?, b"hello");
//! assert_eq!(store.put("greeting", b"again").unwrap_err().kind(), pjrt::ErrorKind::AlreadyExists);
//! # Ok::<(), pjrt::Error>(())
//! ```

pub(crate) mod bridge;
pub(crate) mod deadline;
pub(crate) mod errors;
#[cfg(feature = "etcd")]
mod etcd;
pub(crate) mod file;
pub(crate) mod fresh;
#[cfg(any(feature = "etcd", feature = "xla"))]
mod grpc;
pub(crate) mod heartbeats;
mod memory;
pub(crate) mod owner;
#[cfg(feature = "redis")]
mod redis;
pub(crate) mod scoped;
#[cfg(any(feature = "etcd", feature = "redis", feature = "xla"))]
mod server_url;
#[cfg(any(feature = "etcd", feature = "redis", feature = "xla"))]
mod tls_files;
#[cfg(any(feature = "etcd", feature = "redis", feature = "xla"))]
mod trust;
pub(crate) mod url;
pub(crate) mod with_deadline;
#[cfg(feature = "xla")]
pub(crate) mod xla;

use std::sync::Arc;
use std::time::Duration;

use scoped::Scoped;

use crate::{Error, ErrorKind, Result};

/// The longest key, with any prefix, that the built-in stores take.
pub const MAX_KEY_BYTES: usize = 16 << 10;
/// The largest value that the built-in stores take.
pub const MAX_VALUE_BYTES: usize = 128 << 20;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// A map from text to bytes that all processes of a job can reach, where each key is written once.
///
/// Plugins call it from many threads at once. An error or a panic reaches them as a PJRT error.
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::{Condvar, Mutex};
/// use std::time::Duration;
/// use pjrt::{Error, Result};
///
/// #[derive(Default)]
/// struct Mine(Mutex<HashMap<String, Vec<u8>>>, Condvar);
///
/// impl pjrt::kv::Store for Mine {
///     fn put(&self, key: &str, value: &[u8]) -> Result<()> {
///         let mut map = self.0.lock().unwrap();
///         if map.contains_key(key) {
///             return Err(Error::key_exists(key));
///         }
///         map.insert(key.into(), value.into());
///         Ok(self.1.notify_all())
///     }
///     fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
///         let map = self.1.wait_timeout_while(self.0.lock().unwrap(), timeout, |map| !map.contains_key(key));
///         map.unwrap().0.get(key).cloned().ok_or_else(|| Error::key_timed_out(key, timeout))
///     }
///     fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
///         Ok(self.0.lock().unwrap().get(key).cloned())
///     }
/// }
///
/// let job = pjrt::Job::builder().store(std::sync::Arc::new(Mine::default())).node(0, 1).join()?;
/// # Ok::<(), pjrt::Error>(())
/// ```
pub trait Store: Send + Sync + 'static {
    /// Sets a key, or fails with [`Error::key_exists`] if it is set. Of racing calls, exactly one wins.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits for a key, or fails with [`Error::key_timed_out`]. `Duration::MAX` means no limit.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;

    /// Reads a key without waiting for it.
    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>>;

    /// The keys that start with `prefix`, in order. Optional: without this and
    /// [`delete`](Self::delete), finished attempts stay in the store.
    fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let _ = prefix;
        Err(errors::cannot(&self.address(), "list"))
    }

    /// Removes one key, if it is there. Optional.
    fn delete(&self, key: &str) -> Result<()> {
        let _ = key;
        Err(errors::cannot(&self.address(), "delete"))
    }

    /// Removes all keys that start with `prefix`. Override it if the store can do so in one request.
    fn delete_prefix(&self, prefix: &str) -> Result<()> {
        self.list(prefix)?.iter().try_for_each(|key| self.delete(key))
    }

    /// Where the store is, for messages. It must not hold a credential.
    fn address(&self) -> String {
        std::any::type_name::<Self>().to_owned()
    }

    /// Returns a built-in store over the same connections, with heartbeats and another timeout.
    #[doc(hidden)]
    fn __built_in(&self, timeout: Duration) -> Option<heartbeats::BuiltIn> {
        let _ = timeout;
        None
    }
}

impl std::fmt::Debug for dyn Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.address()).finish()
    }
}

/// Opens `memory://`, `file:///folder`, `redis://host:port` or `etcd://host:port`; see
/// [Stores](crate::manual::stores). An `xla://` store is reached through a [`Job`](crate::Job).
///
/// A server need not be up yet: each operation keeps trying to reach it for five minutes.
pub fn open(url: &str) -> Result<Arc<dyn Store>> {
    open_with_timeout(url, DEFAULT_TIMEOUT)
}

/// Opens a store as [`open`] does, where each operation other than [`Store::get`] keeps trying for `timeout`.
#[cfg_attr(not(any(feature = "etcd", feature = "redis")), expect(unused_variables))]
pub fn open_with_timeout(url: &str, timeout: Duration) -> Result<Arc<dyn Store>> {
    let url = url.trim();
    let store: Arc<dyn Store> = match url::scheme(url)?.as_str() {
        "memory" => Arc::new(memory::MemoryStore::default()),
        "file" => Arc::new(file::FileStore::open(url::folder(url)?)?),
        #[cfg(feature = "redis")]
        "redis" | "rediss" | "valkey" | "valkeys" => Arc::new(redis::RedisStore::open(url, timeout)?),
        #[cfg(not(feature = "redis"))]
        "redis" | "rediss" | "valkey" | "valkeys" => return Err(needs_feature("redis")),
        #[cfg(feature = "etcd")]
        "etcd" | "etcds" => Arc::new(etcd::EtcdStore::open(url, timeout)?),
        #[cfg(not(feature = "etcd"))]
        "etcd" | "etcds" => return Err(needs_feature("etcd")),
        "xla" => {
            return Err(Error::invalid("an xla:// store serves only the members of its job")
                .advise("Join with Job::builder().store_url(..), and use Job::store."));
        }
        _ => return Err(url::unknown()),
    };
    Ok(Arc::new(Scoped::new(store, String::new())))
}

#[allow(dead_code, reason = "a build with every store has no use for it")]
pub(crate) fn needs_feature(feature: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this program was built without the {feature} store"))
        .advise(format!("Turn on the feature `{feature}` of pjrt-safe."))
}
