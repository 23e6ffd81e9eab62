//! Buffers, and each element type.

use pjrt::ElementType;
use pjrt::probing;

use super::{CLIENT, Probe, probe};
use crate::check::session::{Buffer, F32, INPUT, Session};
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Stop};

/// Odd, so that narrow elements do not fill their last byte when packed.
const ELEMENTS: usize = 7;

pub fn probes() -> Vec<Probe> {
    let mut probes = vec![
        probe("buffer.shapes", CLIENT, "a scalar, an empty array and one of rank 3 come back whole", shapes),
        probe(
            "buffer.size-query",
            CLIENT,
            "a download with no destination gives the size needed",
            size_query,
        ),
        probe(
            "buffer.placement",
            CLIENT,
            "a buffer is on the device asked for, in its default memory",
            placement,
        ),
        probe("buffer.copy", CLIENT, "a copy to another device is there, with the same values", copy),
        probe("buffer.delete", CLIENT, "a buffer says that it is deleted once it is, and no sooner", delete),
    ];
    probes.extend(ElementType::ALL.iter().map(|&element| {
        let expects = "an array of this type keeps its type and its values";
        probe(&format!("element.{element}"), CLIENT, expects, move |subject| round_trip(subject, element))
    }));
    probes
}

fn shapes(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    for dims in [&[][..], &[3, 0], &[2, 3, 4]] {
        let values: Vec<f32> = (1..=dims.iter().product()).map(|value: i64| value as f32).collect();
        let buffer = session.upload(F32, dims, &values)?;
        let reported =
            call_for_array!(session.api, PJRT_Buffer_Dimensions_Args { buffer } => dims, num_dims)?;
        expect_eq!(reported, dims, "PJRT_Buffer_Dimensions");
        let row_major: Vec<i64> = (0..dims.len() as i64).rev().collect();
        expect_eq!(
            session.floats(buffer, &row_major, values.len())?,
            values,
            "the f32{dims:?} that came back"
        );
    }
    Ok(())
}

fn size_query(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let size = call!(session.api, PJRT_Buffer_ToHostBuffer_Args { src: session.input()? })?.dst_size;
    expect_eq!(size, size_of_val(&INPUT), "the size given for an f32[4]");
    Ok(())
}

fn expect_on(session: &Session, buffer: Buffer, device: &pjrt::Device) -> Probed {
    let reported = call!(session.api, PJRT_Buffer_Device_Args { buffer })?.device;
    expect!(reported == device.as_raw(), "a buffer for device {} says that it is on another", device.id());
    if let Some(default) = device.default_memory() {
        let reported = call!(session.api, PJRT_Buffer_Memory_Args { buffer })?.memory;
        expect!(reported == default.as_raw(), "a buffer for device {} is not in {default}", device.id());
    }
    Ok(())
}

fn placement(subject: &Subject<'_>) -> Probed {
    let mut session = subject.session()?;
    for device in session.facts.addressable_devices() {
        session.device = device.as_raw();
        expect_on(&session, session.input()?, &device)?;
    }
    Ok(())
}

fn copy(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let [_, other, ..] = &session.facts.addressable_devices()[..] else {
        return Err(Stop::Skip("there is only one addressable device".into()));
    };
    let copy = call_for_handle!(session.api, PJRT_Buffer_CopyToDevice_Args {
        buffer: session.input()?, dst_device: other.as_raw()
    } => dst_buffer)?;
    expect_eq!(session.floats(copy, &[0], 4)?, INPUT, "the copy");
    expect_on(&session, copy, other)
}

fn delete(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let buffer = session.input()?;
    expect_eq!(session.is_deleted(buffer)?, false, "PJRT_Buffer_IsDeleted of a new buffer");
    call!(session.api, PJRT_Buffer_Delete_Args { buffer })?;
    expect_eq!(session.is_deleted(buffer)?, true, "PJRT_Buffer_IsDeleted after PJRT_Buffer_Delete");
    call!(session.api, PJRT_Buffer_Destroy_Args { buffer }).map(drop)
}

/// The bits of each byte that matter, where an element takes at least one.
fn mask(element: ElementType) -> u8 {
    u8::MAX >> 8_usize.saturating_sub(element.bits())
}

/// Ordinary values, which no device has a reason to round or to flush to zero.
fn sample(element: ElementType) -> Vec<u8> {
    let bytes = 0..ELEMENTS * element.bytes();
    match element {
        ElementType::Pred => bytes.map(|index| u8::from(index % 3 == 0)).collect(),
        // A TPU holds these as pairs of narrower floats.
        ElementType::F64 | ElementType::C128 => {
            bytes.step_by(8).flat_map(|index| (index as f64 / 32.0 - 0.625).to_ne_bytes()).collect()
        }
        _ => bytes.map(|index| (0x21 + 3 * index as u8) & mask(element)).collect(),
    }
}

fn round_trip(subject: &Subject<'_>, element: ElementType) -> Probed {
    let buffer_type = probing::buffer_type(element, subject.opened()?.version())?;
    let session = subject.session()?;
    let (data, dims, strides) = (sample(element), [ELEMENTS as i64], [element.bytes() as i64]);
    let mut args = session.upload_args(buffer_type, &dims, &data);
    // Without them, narrow elements are taken to be packed.
    (args.byte_strides, args.num_byte_strides) = (strides.as_ptr(), strides.len());
    let buffer = session.send(args)?;

    let reported = call!(session.api, PJRT_Buffer_ElementType_Args { buffer })?.type_;
    expect_eq!(reported.0, buffer_type.0, "PJRT_Buffer_ElementType");
    let mut returned = session.download(buffer, &[0], data.len())?;
    returned.iter_mut().for_each(|byte| *byte &= mask(element));
    expect!(returned == data, "the bytes {data:02x?} came back as {returned:02x?}");
    Ok(())
}
