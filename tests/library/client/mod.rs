//! Clients, their devices and their memories.

pub mod devices;
pub mod fake;
pub mod startup_race;
