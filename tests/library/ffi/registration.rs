//! Registering with the real CPU plugin.

use pjrt::ErrorKind;
use pjrt::ffi::Call;

use super::*;
use crate::support::{assert_error, in_child};

pub fn filling(value: f32) -> impl Fn(&Call) -> pjrt::ffi::Result {
    move |call| {
        call.output(0)?.fill(value);
        Ok(())
    }
}

#[test]
fn closures_of_one_type_are_told_apart_until_there_are_too_many() {
    in_child(&[], || {
        let client = client();
        let register =
            |index: u16| client.plugin().register_handler(&format!("fill_{index}"), filling(index.into()));
        (0..1024).for_each(|index| register(index).unwrap());
        assert_error(register(1024), ErrorKind::Unsupported, &["only 1024 handlers"]);
        for index in [0_u16, 1, 31, 32, 1023] {
            assert_eq!(run_unary(&client, &format!("fill_{index}"), "").unwrap(), [f32::from(index); 4]);
        }
    });
}

#[test]
fn a_name_that_is_taken_is_refused() {
    let plugin = cpu();
    plugin.register_handler("first_come", filling(1.0)).unwrap();
    assert_error(
        plugin.register_handler("first_come", filling(2.0)),
        ErrorKind::AlreadyExists,
        &["`first_come`"],
    );
    assert_eq!(run_unary(&client(), "first_come", "").unwrap(), [1.0; 4]);
    assert_error(plugin.register_handler("", filling(2.0)), ErrorKind::InvalidArgument, &["empty"]);
}

#[test]
fn a_device_handler_on_the_cpu_gets_pointers() {
    let client = client();
    let copy = |call: &Call| {
        assert_error(call.input::<f32>(0), ErrorKind::InvalidArgument, &["operand 0 is on a device"]);
        let bytes = call.output_shapes().next().unwrap().byte_count();
        // SAFETY: the CPU's memory is the host's, and the test's program gives both one shape.
        unsafe { call.output_pointer(0)?.copy_from(call.input_pointer(0)?, bytes) };
        Ok(())
    };
    // SAFETY: it writes all of its output.
    unsafe { client.register_device_handler("raw_copy", copy) }.unwrap();
    assert_eq!(run_unary(&client, "raw_copy", "").unwrap(), [1.0, 2.0, 3.0, 4.0]);
    assert_error(client.plugin().register_handler("raw_copy", filling(0.0)), ErrorKind::AlreadyExists, &[]);
}
