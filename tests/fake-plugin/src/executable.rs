//! Executables. Whatever the program, it gives back its one `f32[4]`, which it may be donated, on
//! device 0. `host_calls` lists the programs that do more.

use std::sync::Arc;

use pjrt_sys::*;

use crate::client::Client;
use crate::error::Outcome;
use crate::host_calls::Program;
use crate::objects::{self, get};
use crate::table::Table;
use crate::{buffer, die, reply};

pub const SAVED: &str = "a fake executable";

pub struct LoadedExecutable {
    pub devices: Vec<usize>,
    pub program: Program,
}

/// It must not outlive the loaded executable at this address.
pub struct Executable(pub usize);

struct SerializedExecutable;

pub fn load(client: *mut PJRT_Client) -> *mut PJRT_LoadedExecutable {
    load_program(client, Program::default())
}

fn load_program(client: *mut PJRT_Client, program: Program) -> *mut PJRT_LoadedExecutable {
    let devices = get::<Client>(client).handles[..=program.is_replicated.into()].to_vec();
    objects::create(LoadedExecutable { devices, program })
}

pub fn check(handle: *const PJRT_Executable) {
    loaded(handle);
}

fn loaded(handle: *const PJRT_Executable) -> Arc<LoadedExecutable> {
    get(std::ptr::without_provenance::<()>(get::<Executable>(handle).0))
}

/// An `HloModuleProto` with only a signature and an alias.
fn module() -> Vec<u8> {
    let message = |field: u8, body: &[u8]| [&[field << 3 | 2, body.len() as u8], body].concat();
    let f32_by_4 = [2 << 3, 11, 3 << 3, 4];
    let signature = [message(1, &f32_by_4), message(2, &f32_by_4)].concat();
    [message(4, &signature), message(8, &message(1, &[]))].concat()
}

fn execute(args: &mut PJRT_LoadedExecutable_Execute_Args) -> Outcome {
    let loaded = get::<LoadedExecutable>(args.executable);
    if (args.num_devices, args.num_args) != (loaded.devices.len(), 1) {
        die("it takes one argument on each of its devices");
    }
    (0..args.num_devices).for_each(|device| execute_on(args, &loaded.program, device));
    Ok(())
}

fn execute_on(args: &PJRT_LoadedExecutable_Execute_Args, program: &Program, device: usize) {
    // SAFETY: the lists have the lengths that were checked, and the options are this call's.
    let (input, kept) =
        unsafe { (**args.argument_lists.add(device), (*args.options).num_non_donatable_input_indices) };
    let input = buffer::usable(input);
    if input.array.dims != [4] {
        die("the argument has the wrong shape");
    }
    if kept == 0 {
        crate::counters::add("donations", 1);
        input.delete();
    }
    let run = program.start(args, device, &input.produced);
    // SAFETY: the host has made room for one output, and for one event if it wants that.
    unsafe {
        **args.output_lists.add(device) = reply::handle(args, || input.copy(None, run.clone()));
        if !args.device_complete_events.is_null() {
            *args.device_complete_events.add(device) = run.event();
        }
    }
}

pub fn install(table: &mut Table) {
    table.add(execute);
    table.add(|args: &mut PJRT_Client_Compile_Args| {
        // SAFETY: it is this call's program.
        let program = Program::of(unsafe { &*args.program });
        args.executable = reply::handle(args, || load_program(args.client, program));
        Ok(())
    });
    table.add(|args: &mut PJRT_LoadedExecutable_Destroy_Args| {
        objects::destroy::<LoadedExecutable>(args.executable);
        Ok(())
    });
    table.add(|args: &mut PJRT_LoadedExecutable_GetExecutable_Args| {
        args.executable = reply::handle(args, || objects::create(Executable(args.loaded_executable.addr())));
        Ok(())
    });
    table.add(|args: &mut PJRT_LoadedExecutable_AddressableDevices_Args| {
        (args.addressable_devices, args.num_addressable_devices) =
            reply::array(args, &get::<LoadedExecutable>(args.executable).devices);
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_Destroy_Args| {
        check(args.executable);
        objects::destroy::<Executable>(args.executable);
        Ok(())
    });
    install_signature(table);
    install_saving(table);
}

fn install_signature(table: &mut Table) {
    table.add(|args: &mut PJRT_Executable_Name_Args| {
        check(args.executable);
        (args.executable_name, args.executable_name_size) = reply::text(args, "identity");
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_NumReplicas_Args| {
        args.num_replicas = loaded(args.executable).devices.len();
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_NumPartitions_Args| {
        check(args.executable);
        args.num_partitions = 1;
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_NumOutputs_Args| {
        check(args.executable);
        args.num_outputs = 1;
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_OptimizedProgram_Args| {
        let code = [loaded(args.executable).program.computations(), module()].concat();
        // SAFETY: it is this call's program.
        let program = unsafe { &mut *args.program };
        (program.format, program.format_size) = reply::text(args, "hlo");
        if program.code.is_null() {
            program.code_size = code.len();
        } else if program.code_size < code.len() {
            die("there is too little room for the program");
        } else {
            // SAFETY: the room was just checked.
            unsafe { program.code.copy_from(code.as_ptr().cast(), code.len()) };
        }
        Ok(())
    });
}

fn install_saving(table: &mut Table) {
    extern "C" fn delete(serialized: *mut PJRT_SerializedExecutable) {
        objects::destroy::<SerializedExecutable>(serialized);
    }
    table.add(|args: &mut PJRT_Executable_Serialize_Args| {
        check(args.executable);
        (args.serialized_bytes, args.serialized_bytes_size) = reply::text(args, SAVED);
        args.serialized_executable = objects::create(SerializedExecutable);
        args.serialized_executable_deleter = Some(delete);
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_DeserializeAndLoad_Args| {
        let (start, length) = (args.serialized_executable.cast::<u8>(), args.serialized_executable_size);
        // SAFETY: they are this call's bytes.
        if unsafe { std::slice::from_raw_parts(start, length) } != SAVED.as_bytes() {
            die("the saved executable is not its own");
        }
        args.loaded_executable = reply::handle(args, || load(args.client));
        Ok(())
    });
}
