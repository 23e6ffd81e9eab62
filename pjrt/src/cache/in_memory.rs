//! Loaded executables, kept by a key of the user's.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};

use crate::event::raw::refuse_to_block_the_plugin;
use crate::process::gate;
use crate::raw::callback;
use crate::raw::dispatch::dispatch;
use crate::task::{self, Completer, Lane, MAX_QUEUED};
use crate::{Error, ErrorKind, Executable, Result, Task};

/// Keeps executables in memory, and compiles each key once however many threads and tasks ask for it.
///
/// The key is whatever tells your programs apart, such as a graph's hash and its shapes, so a hit does not even write
/// the program. When the cache is full, the entry that was used longest ago leaves it. Clones share one cache.
/// [`CompilationCache`](crate::CompilationCache) is the one on disk.
///
/// ```
/// let (client, cache) = (pjrt::Client::cpu()?, pjrt::ExecutableCache::new(100));
/// let identity = |shape: pjrt::Shape| {
///     let tensor = shape.to_mlir();
///     cache.get_or_compile(shape, || {
///         client.compile(format!("func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}"))
///     })
/// };
/// assert_eq!(identity("f32[2]".parse()?)?, identity("f32[2]".parse()?)?);
/// # Ok::<(), pjrt::Error>(())
/// ```
pub struct ExecutableCache<K>(Arc<Mutex<Entries<K>>>);

struct Entries<K> {
    capacity: usize,
    /// Each executable, and the value of `clock` at its last use.
    compiled: HashMap<K, (Executable, u64)>,
    clock: u64,
    compiling: HashMap<K, Arc<Compilation>>,
    /// What each blocked thread waits for.
    blocked: HashMap<ThreadId, Arc<Compilation>>,
}

/// A compilation that is queued or under way, and who waits for it.
#[derive(Default)]
struct Compilation {
    /// Set under the cache's lock, by the thread that takes it on.
    thread: OnceLock<ThreadId>,
    state: Mutex<Progress>,
    ended: Condvar,
}

#[derive(Default)]
struct Progress {
    outcome: Option<Result<Executable>>,
    tasks: Vec<Completer<Executable>>,
}

impl<K: Hash + Eq + Clone> ExecutableCache<K> {
    /// Makes a cache that keeps up to `capacity` executables.
    pub fn new(capacity: usize) -> Self {
        let entries = Entries {
            capacity,
            compiled: HashMap::new(),
            clock: 0,
            compiling: HashMap::new(),
            blocked: HashMap::new(),
        };
        Self(Arc::new(Mutex::new(entries)))
    }

    /// Returns the executable of a key, if that has been compiled. It never waits for a compilation.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Executable>
    where
        K: Borrow<Q>,
    {
        self.entries().ok()?.get(key)
    }

    /// Returns the executable of a key, calling `compile` on this thread unless another is doing so.
    ///
    /// # Errors
    ///
    /// A failure goes to all who were waiting, and is not kept. A panic in `compile` is [`ErrorKind::Panicked`].
    /// `compile` may ask for other keys, but one that is waiting for this `compile` is [`ErrorKind::Busy`].
    pub fn get_or_compile(&self, key: K, compile: impl FnOnce() -> Result<Executable>) -> Result<Executable> {
        let (mut entries, this_thread) = (self.entries()?, thread::current().id());
        if let Some(executable) = entries.get(&key) {
            return Ok(executable);
        }
        // One that is only queued is taken over, since this thread may be holding up the queue.
        let compilation = entries.compiling.entry(key.clone()).or_default().clone();
        if compilation.thread.set(this_thread).is_ok() {
            drop(entries);
            return self.finish(key, &compilation, run(compile));
        }
        entries.refuse_cycle(&compilation)?;
        refuse_to_block_the_plugin()?;
        entries.blocked.insert(this_thread, compilation.clone());
        drop(entries);
        let outcome = compilation.wait();
        self.0.lock().blocked.remove(&this_thread);
        outcome
    }

    /// Removes a key's executable from the cache, and returns it.
    pub fn remove<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Executable>
    where
        K: Borrow<Q>,
    {
        self.entries().ok()?.compiled.remove(key).map(|(executable, _)| executable)
    }

    /// Removes every executable. Those that are being compiled are still added.
    pub fn clear(&self) {
        let removed = self.entries().map(|mut entries| std::mem::take(&mut entries.compiled));
        drop(removed);
    }

    /// Returns the number of executables that the cache holds.
    pub fn len(&self) -> usize {
        self.entries().map_or(0, |entries| entries.compiled.len())
    }

    /// Returns whether the cache holds no executable.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A forked child may have inherited the lock.
    fn entries(&self) -> Result<parking_lot::MutexGuard<'_, Entries<K>>> {
        gate::refuse_if_forked().map(|()| self.0.lock())
    }

    fn finish(&self, key: K, compilation: &Compilation, outcome: Result<Executable>) -> Result<Executable> {
        let mut entries = self.0.lock();
        entries.compiling.remove(&key);
        let evicted = outcome.as_ref().ok().and_then(|executable| entries.insert(key, executable.clone()));
        drop(entries);
        compilation.end(&outcome);
        drop(evicted);
        outcome
    }
}

impl<K: Hash + Eq + Clone + Send + 'static> ExecutableCache<K> {
    /// [`get_or_compile`](Self::get_or_compile) as a [`Task`], which is ready at once on a hit.
    ///
    /// `compile` takes its turn with [`Client::compile_async`](crate::Client::compile_async). A task that waits for another's
    /// compilation holds no thread, and the key is still compiled if only some of its tasks are dropped.
    pub fn get_or_compile_async(
        &self,
        key: K,
        compile: impl FnOnce() -> Result<Executable> + Send + 'static,
    ) -> Task<Executable> {
        let mut entries = match self.entries() {
            Ok(entries) => entries,
            Err(error) => return Task::ready(Err(error)),
        };
        if let Some(executable) = entries.get(&key) {
            return Task::ready(Ok(executable));
        }
        let is_first = !entries.compiling.contains_key(&key);
        let compilation = entries.compiling.entry(key.clone()).or_default().clone();
        let waiter = compilation.add_task();
        drop(entries);
        if is_first {
            let cache = self.clone();
            let work = move |turn: Result<_>| {
                if cache.take_on(&key, &compilation) {
                    drop(cache.finish(key, &compilation, turn.and_then(|_turn| run(compile))));
                }
            };
            task::push(vec![Lane::Compiler], Box::new(work));
        }
        waiter
    }

    /// Returns whether this thread is to compile: no other has begun to, and some task is still waiting.
    fn take_on(&self, key: &K, compilation: &Compilation) -> bool {
        let mut entries = self.0.lock();
        if compilation.thread.set(thread::current().id()).is_err() {
            return false;
        }
        let is_wanted = !compilation.state.lock().tasks.iter().all(Completer::is_abandoned);
        if !is_wanted {
            entries.compiling.remove(key);
        }
        is_wanted
    }
}

fn run(compile: impl FnOnce() -> Result<Executable>) -> Result<Executable> {
    task::holding_up_tasks(|| callback::contain("the compilation", compile))
}

impl<K: Hash + Eq + Clone> Entries<K> {
    fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Executable>
    where
        K: Borrow<Q>,
    {
        let (executable, used) = self.compiled.get_mut(key)?;
        self.clock += 1;
        *used = self.clock;
        Some(executable.clone())
    }

    /// Refuses to wait for a compilation that waits, through any others, for this thread.
    fn refuse_cycle(&self, wanted: &Arc<Compilation>) -> Result<()> {
        let awaited_by = |compilation: &&Arc<Compilation>| {
            self.blocked.get(compilation.thread.get()?).filter(|next| next.state.lock().outcome.is_none())
        };
        if std::iter::successors(Some(wanted), awaited_by)
            .any(|each| each.thread.get() == Some(&thread::current().id()))
        {
            return Err(Error::new(
                ErrorKind::Busy,
                "a compilation asked the cache for its own key, or one that waits for it",
            )
            .advise("Give each program a key of its own."));
        }
        Ok(())
    }

    /// Returns the executable that had to leave. The search for it takes far less than the compilation did.
    fn insert(&mut self, key: K, executable: Executable) -> Option<Executable> {
        self.clock += 1;
        self.compiled.insert(key, (executable, self.clock));
        if self.compiled.len() <= self.capacity {
            return None;
        }
        let oldest = self.compiled.iter().min_by_key(|(_, (_, used))| *used)?.0.clone();
        self.compiled.remove(&oldest).map(|(executable, _)| executable)
    }
}

impl Compilation {
    fn wait(&self) -> Result<Executable> {
        let mut state = self.state.lock();
        loop {
            match &state.outcome {
                Some(outcome) => return outcome.clone(),
                None => self.ended.wait(&mut state),
            }
        }
    }

    /// Call under the cache's lock, while it is listed there and so has not ended.
    fn add_task(&self) -> Task<Executable> {
        let tasks = &mut self.state.lock().tasks;
        tasks.retain(|task| !task.is_abandoned());
        if tasks.len() >= MAX_QUEUED {
            return Task::ready(Err(task::queue_is_full()));
        }
        let (task, completer) = Task::pending();
        tasks.push(completer);
        task
    }

    fn end(&self, outcome: &Result<Executable>) {
        let ended = Progress { outcome: Some(outcome.clone()), tasks: Vec::new() };
        let Progress { tasks, .. } = std::mem::replace(&mut *self.state.lock(), ended);
        self.ended.notify_all();
        for task in tasks {
            // A waker is foreign code, and this may be a user's thread.
            let outcome = outcome.clone();
            dispatch(|| task.complete(outcome));
        }
    }
}

impl<K> Clone for ExecutableCache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Hash + Eq + Clone> fmt::Debug for ExecutableCache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecutableCache").field("len", &self.len()).finish()
    }
}
