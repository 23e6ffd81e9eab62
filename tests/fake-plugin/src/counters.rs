//! The plugin's own account of what happened, by name.
//!
//! The names are `calls F`, `successes F`, `created KIND`, `destroyed KIND`, `alive`, `calls` (since
//! the faults were last read), `donations` to runs, `held` work and `failed destructors`.

use std::collections::BTreeMap;
use std::sync::Mutex;

static COUNTS: Mutex<BTreeMap<String, i64>> = Mutex::new(BTreeMap::new());

/// Returns the new count.
pub fn add(name: &str, amount: i64) -> i64 {
    *COUNTS.lock().unwrap().entry(name.to_owned()).and_modify(|count| *count += amount).or_insert(amount)
}

pub fn get(name: &str) -> i64 {
    add(name, 0)
}

pub fn reset(name: &str) {
    COUNTS.lock().unwrap().remove(name);
}
