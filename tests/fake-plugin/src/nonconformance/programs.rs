//! The conforming plugin's executables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use pjrt_sys::*;

use super::arrays::{facts, record};
use super::{is_wrong, items, require};
use crate::error::{Outcome, Status};
use crate::reply;
use crate::table::{Inner, Table};

const F32: PJRT_Buffer_Type = PJRT_Buffer_Type::PJRT_Buffer_Type_F32;

/// The program of each executable that was compiled, loaded or not, by address.
static TEXTS: Mutex<BTreeMap<usize, Vec<u8>>> = Mutex::new(BTreeMap::new());
static DELETED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
static LAST_SAVED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

fn execute(
    args: &mut PJRT_LoadedExecutable_Execute_Args,
    inner: Inner<'_, PJRT_LoadedExecutable_Execute_Args>,
) -> Outcome {
    require(args.num_args == 1, "it takes one argument")?;
    // SAFETY: there is one argument, and even the oldest options have this field.
    let (input, kept) = unsafe { (**args.argument_lists, (*args.options).num_non_donatable_input_indices) };
    let (mut before, mut after) = (facts(input), facts(input));
    require(before.dims == [4] || is_wrong("argument-size-unchecked"), "the argument has another shape")?;
    require(before.element == F32 || is_wrong("argument-type-unchecked"), "the argument has another type")?;

    let (mut plain, mut options) = (*args, PJRT_ExecuteOptions::new());
    let index = [0];
    (options.non_donatable_input_indices, options.num_non_donatable_input_indices) = (index.as_ptr(), kept);
    plain.options = &raw mut options;
    inner(&mut plain)?;
    before.deleted = kept == 0;
    after.negated ^= !is_wrong("miscompiles");
    record(input, before);
    // SAFETY: the run has just written it.
    record(unsafe { **args.output_lists }, after);
    Ok(())
}

pub fn install(table: &mut Table) {
    table.wrap(execute);
    table.wrap(|args: &mut PJRT_Client_Compile_Args, inner| {
        // SAFETY: it is this call's program.
        let text: &[u8] = unsafe { items((*args.program).code.cast(), (*args.program).code_size) };
        let is_a_program = text.starts_with(b"func.func") && text.ends_with(b"}");
        if text.starts_with(b"//") || String::from_utf8_lossy(text).contains("stablehlo.constant") {
            return Err(Status::new(PJRT_Error_Code::PJRT_Error_Code_UNIMPLEMENTED.0, "it has no compiler"));
        }
        require(is_a_program || is_wrong("compiles-anything"), "it is not a program")?;
        inner(args)?;
        TEXTS.lock().unwrap().insert(args.executable.addr(), text.to_vec());
        Ok(())
    });
    table.wrap(|args: &mut PJRT_LoadedExecutable_GetExecutable_Args, inner| {
        inner(args)?;
        let mut texts = TEXTS.lock().unwrap();
        let text = texts.get(&args.loaded_executable.addr()).cloned().unwrap_or_default();
        texts.insert(args.executable.addr(), text);
        Ok(())
    });
    table.add(|args: &mut PJRT_Compile_Args| {
        let client = ask!(PJRT_Client_Create_Args { num_options: 0 }).client;
        let loaded = ask!(PJRT_Client_Compile_Args { client: client, program: args.program }).executable;
        args.executable =
            ask!(PJRT_LoadedExecutable_GetExecutable_Args { loaded_executable: loaded }).executable;
        Ok(())
    });
    table.wrap(|args: &mut PJRT_Executable_Serialize_Args, inner| {
        inner(args)?;
        // SAFETY: they are our own bytes.
        let saved = unsafe { items(args.serialized_bytes.cast(), args.serialized_bytes_size) };
        *LAST_SAVED.lock().unwrap() = saved.to_vec();
        Ok(())
    });
    table.wrap(|args: &mut PJRT_Executable_DeserializeAndLoad_Args, inner| {
        let whole = LAST_SAVED.lock().unwrap();
        // SAFETY: they are this call's bytes.
        let given: &[u8] =
            unsafe { items(args.serialized_executable.cast(), args.serialized_executable_size) };
        require(given == *whole || is_wrong("loads-anything"), "it is not a saved executable")?;
        (args.serialized_executable, args.serialized_executable_size) = (whole.as_ptr().cast(), whole.len());
        inner(args)
    });
    install_metadata(table);
}

fn install_metadata(table: &mut Table) {
    table.add(|args: &mut PJRT_Executable_OutputElementTypes_Args| {
        static TYPES: [PJRT_Buffer_Type; 1] = [F32];
        (args.output_types, args.num_output_types) = (TYPES.as_ptr().cast_mut(), TYPES.len());
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_OutputDimensions_Args| {
        (args.num_outputs, args.dim_sizes, args.dims) = (1, &1, &4);
        Ok(())
    });
    table.add(|args: &mut PJRT_Executable_Fingerprint_Args| {
        (args.executable_fingerprint, args.executable_fingerprint_size) =
            reply::text(args, &TEXTS.lock().unwrap()[&args.executable.addr()]);
        Ok(())
    });
    table.add(|args: &mut PJRT_LoadedExecutable_Delete_Args| {
        DELETED.lock().unwrap().insert(args.executable.addr());
        Ok(())
    });
    table.add(|args: &mut PJRT_LoadedExecutable_IsDeleted_Args| {
        args.is_deleted = DELETED.lock().unwrap().contains(&args.executable.addr());
        Ok(())
    });
}
