//! Checking and loading plugins. The tests of the command have the search for them.

pub mod environment;
pub mod inspection;
pub mod loading;
pub mod third_party;
