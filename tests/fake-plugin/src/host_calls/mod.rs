//! What a run calls on the host. A program's text chooses what it does besides giving its argument back:
//!
//! | text | effect |
//! |---|---|
//! | `custom_call @NAME` | calls that handler, with one `f32[4]` each way and no attributes |
//! | `stablehlo.recv` | receives 16 bytes on channel 2, and sends them on channel 1, in two chunks |
//! | `mhlo.num_replicas = 2` | runs on two devices |
//! | `all_reduce` | says that it has a collective, and which handler it calls |
//!
//! | line | effect |
//! |---|---|
//! | `quirk ffi-version OLDEST OWN` | the minor versions of XLA FFI that it takes |
//! | `quirk ffi-silent` | ignores registrations |
//!
//! A run counts `location TEXT`, and adds each incarnation to `incarnation TASK`.

mod ffi;
mod transfers;

use std::ffi::CStr;
use std::sync::Arc;

use pjrt_sys::*;

use crate::counters;
use crate::error::Outcome;
use crate::event::Work;
use crate::table::Table;

#[derive(Clone, Default)]
pub struct Program {
    custom_call: Option<String>,
    echoes: bool,
    has_collective: bool,
    pub is_replicated: bool,
}

impl Program {
    pub fn of(program: &PJRT_Program) -> Self {
        // SAFETY: it is the code of a call that is under way.
        let code = unsafe { std::slice::from_raw_parts(program.code.cast(), program.code_size) };
        let text = String::from_utf8_lossy(code);
        let name = |(_, rest): (&str, &str)| rest.split('(').next().unwrap().to_owned();
        Self {
            custom_call: text.split_once("custom_call @").map(name),
            echoes: text.contains("stablehlo.recv"),
            has_collective: text.contains("all_reduce"),
            is_replicated: text.contains("mhlo.num_replicas = 2"),
        }
    }

    /// The fields of an `HloModuleProto` that hold its code.
    pub fn computations(&self) -> Vec<u8> {
        let message = |field: u8, body: &[u8]| [&[field << 3 | 2, body.len() as u8], body].concat();
        // Fields 26 and 47: the channel, and that it is the host's.
        let transfer = |opcode, channel| {
            message(2, &[&message(2, opcode)[..], &[0xd0, 1, channel, 0xf8, 2, 1]].concat())
        };
        if self.echoes {
            message(3, &[transfer(b"recv", 2), transfer(b"send", 1)].concat())
        } else if self.has_collective {
            // Field 28: the custom call's target.
            let call = |name: &String| {
                let target = [&[0xe2, 1, name.len() as u8], name.as_bytes()].concat();
                message(2, &[message(2, b"custom-call"), target].concat())
            };
            let calls = self.custom_call.as_ref().map(call).unwrap_or_default();
            message(3, &[message(2, &message(2, b"all-reduce")), calls].concat())
        } else {
            Vec::new()
        }
    }

    /// Starts one device's part of a run.
    pub fn start(
        &self,
        args: &PJRT_LoadedExecutable_Execute_Args,
        device: usize,
        input: &Arc<Work>,
    ) -> Arc<Work> {
        // SAFETY: they are this call's options.
        let options = unsafe { &*args.options };
        count(options);
        let body: Box<dyn FnOnce() -> Outcome + Send> = match &self.custom_call {
            Some(name) => Box::new(ffi::prepare(name, options)),
            None if self.echoes => Box::new(transfers::prepare(options, device)),
            None => return Work::start(args, Some(input), || ()),
        };
        let run = Arc::<Work>::default();
        let (ends, input) = (run.clone(), input.clone());
        Work::start(args, None, move || {
            let outcome = body();
            input.then(move |given| ends.finish(given.and(outcome)));
        });
        run
    }
}

fn count(options: &PJRT_ExecuteOptions) {
    // SAFETY: the location is a C string, and the lists have the length that the options give.
    unsafe {
        if !options.call_location.is_null() {
            counters::add(
                &format!("location {}", CStr::from_ptr(options.call_location).to_string_lossy()),
                1,
            );
        }
        for index in 0..options.num_tasks {
            counters::add(
                &format!("incarnation {}", *options.task_ids.add(index)),
                *options.incarnation_ids.add(index),
            );
        }
    }
}

pub fn install(table: &mut Table) {
    ffi::install(table);
    transfers::install(table);
}
