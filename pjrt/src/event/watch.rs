//! Lets all who ask for the end of one piece of work share one callback, which a plugin keeps until that end.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::Event;
use super::raw::RawEvent;
use crate::Result;

/// Empty until somebody asks for work that has not ended.
#[derive(Default)]
pub(crate) struct Watch(OnceBox<Event>);

impl Watch {
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.0.get().is_some()
    }

    /// `has_ended` is the plugin's word, and `raw` gives the plugin's event.
    pub fn event(&self, has_ended: bool, raw: impl FnOnce() -> Result<Arc<RawEvent>>) -> Result<Event> {
        // The shared callback may be a moment behind the plugin, and a new one is called at once.
        if has_ended {
            return Event::of(raw()?, ());
        }
        self.0.get_or_try_init(|| Event::of(raw()?, ()).map(Box::new)).map(Event::another)
    }
}
