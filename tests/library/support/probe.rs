//! Stores for tests, and one that shows each request to a closure first.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pjrt::Result;
use pjrt::kv::Store;

pub fn memory() -> Arc<dyn Store> {
    pjrt::kv::open("memory://").unwrap()
}

pub fn file_url(folder: &Path) -> String {
    format!("file://{}", folder.display())
}

pub struct Request<'a> {
    /// The method's name.
    pub verb: &'a str,
    pub key: &'a str,
    /// A get's timeout, which the closure may change.
    pub timeout: Duration,
}

struct Probe<F>(Arc<dyn Store>, F);

/// A request goes on to `store` only if `hook` succeeds.
pub fn probe(
    store: &Arc<dyn Store>,
    hook: impl Fn(&mut Request) -> Result<()> + Send + Sync + 'static,
) -> Arc<dyn Store> {
    Arc::new(Probe(store.clone(), hook))
}

impl<F: Fn(&mut Request) -> Result<()>> Probe<F> {
    fn show(&self, verb: &str, key: &str) -> Result<&dyn Store> {
        self.1(&mut Request { verb, key, timeout: Duration::ZERO }).map(|()| &*self.0)
    }
}

impl<F: Fn(&mut Request) -> Result<()> + Send + Sync + 'static> Store for Probe<F> {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.show("put", key)?.put(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let mut request = Request { verb: "get", key, timeout };
        self.1(&mut request)?;
        self.0.get(key, request.timeout)
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.show("try_get", key)?.try_get(key)
    }

    fn list(&self, prefix: &str) -> Result<Vec<String>> {
        self.show("list", prefix)?.list(prefix)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.show("delete", key)?.delete(key)
    }

    fn address(&self) -> String {
        self.0.address()
    }
}
