//! The rarer questions about devices, errors and programs.

use pjrt::{Client, Code, CompileOptions, DeviceAssignment, ErrorKind, Plugin, ProcessInfo, Result, sys};

use crate::support::{Fake, assert_error, cpu, in_child};

const IDENTITY: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";
pub const PAIR: &str = "func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<i32>) {
  %y = stablehlo.add %x, %x : tensor<2x3xf32>
  %n = stablehlo.constant dense<7> : tensor<i32>
  return %y, %n : tensor<2x3xf32>, tensor<i32>
}";

fn client() -> Client {
    cpu().client().build().unwrap()
}

/// Calls the CPU plugin behind the library's back, and notes that as the library would.
macro_rules! raw {
    ($args:ident { $($field:ident: $value:expr),* }) => {{
        use sys::Function;
        let (plugin, mut args) = (cpu(), sys::$args::new());
        $(args.$field = $value;)*
        let function = sys::$args::slot(plugin.raw_api()).unwrap();
        // SAFETY: each use gives only live handles and numbers.
        assert!(unsafe { function(&mut args) }.is_null());
        if let Some(folder) = option_env!("PJRT_RECORD_CALLS") {
            let name = format!("xla_cpu_pjrt {} {} ok", plugin.api_version(), sys::$args::NAME);
            std::fs::File::create(std::path::Path::new(folder).join(name)).unwrap();
        }
        args
    }};
}

fn list<T: Clone>(start: *const T, length: usize) -> Vec<T> {
    // SAFETY: each use gives a list, not empty, whose owner is alive.
    unsafe { std::slice::from_raw_parts(start, length) }.to_vec()
}

#[test]
fn the_inventory_is_what_the_plugin_would_say() {
    let client = client();
    let handle = client.as_raw();
    for device in client.devices() {
        let (id, hardware) = (device.id(), device.local_hardware_id().unwrap());
        let by_id = raw!(PJRT_Client_LookupDevice_Args { client: handle, id: id });
        assert_eq!(by_id.device, client.device(id).unwrap().as_raw());
        let local =
            raw!(PJRT_Client_LookupAddressableDevice_Args { client: handle, local_hardware_id: hardware });
        assert_eq!(local.addressable_device, client.device_by_hardware_id(hardware).unwrap().as_raw());
        let out = raw!(PJRT_Device_IsAddressable_Args { device: device.as_raw() });
        assert_eq!(out.is_addressable, device.is_addressable());
    }
    let out = raw!(PJRT_Client_AddressableMemories_Args { client: handle });
    let ours: Vec<_> = client.memories().iter().map(pjrt::Memory::as_raw).collect();
    assert_eq!(list(out.addressable_memories, out.num_addressable_memories), ours);
    for memory in client.memories() {
        let out = raw!(PJRT_Memory_AddressableByDevices_Args { memory: memory.as_raw() });
        let ours: Vec<_> = memory.devices().iter().map(pjrt::Device::as_raw).collect();
        assert_eq!(list(out.devices, out.num_devices), ours);
    }
}

#[test]
fn the_signature_is_what_the_plugin_would_say() {
    let pair = client().compile(PAIR).unwrap();
    assert_eq!(format!("{:?}", *pair), "main(f32[2,3]) -> (f32[2,3], s32[])");
    let compiled: &pjrt::Compiled = &pair;
    let out = raw!(PJRT_Executable_OutputElementTypes_Args { executable: compiled.as_raw_compiled() });
    let types = [sys::PJRT_Buffer_Type::PJRT_Buffer_Type_F32, sys::PJRT_Buffer_Type::PJRT_Buffer_Type_S32];
    assert_eq!(list(out.output_types, out.num_output_types), types);
    let out = raw!(PJRT_Executable_OutputDimensions_Args { executable: compiled.as_raw_compiled() });
    assert_eq!((list(out.dim_sizes, out.num_outputs), list(out.dims, 2)), (vec![2, 0], vec![2, 3]));
}

#[test]
fn what_can_be_named_has_not_been_deleted() {
    let client = client();
    let aliased = IDENTITY.replace("%x: tensor<4xf32>", "%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}");
    let (identity, x) = (client.compile(aliased).unwrap(), client.buffer(&[1.0_f32; 4], [4]).unwrap());
    identity.run([&x]).unwrap().wait().unwrap();
    assert!(!raw!(PJRT_Buffer_IsDeleted_Args { buffer: x.as_raw() }).is_deleted);

    assert!(!identity.clone().delete().unwrap());
    assert!(!raw!(PJRT_LoadedExecutable_IsDeleted_Args { executable: identity.as_raw() }).is_deleted);
    let outputs = identity.run([x]).unwrap();
    assert!(identity.delete().unwrap());
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [1.0; 4]);
}

#[test]
fn memories_have_kind_ids_and_long_names() {
    let memories = client().memories();
    for (one, other) in memories.iter().flat_map(|one| memories.iter().map(move |other| (one, other))) {
        assert_eq!(one.kind_id().unwrap() == other.kind_id().unwrap(), one.kind() == other.kind());
        assert_eq!(one.debug_string().unwrap() == other.debug_string().unwrap(), one == other);
    }
}

#[test]
fn an_executable_says_where_it_runs() {
    let client = client();
    let assignment = DeviceAssignment::new(2, 2, [3, 1, 0, 2]).unwrap();
    let spread = client.compile_with(PAIR, &CompileOptions::new().device_assignment(&assignment)).unwrap();
    // SAFETY: we have just saved it.
    let loaded = unsafe { client.load_executable(&spread.serialize().unwrap()) }.unwrap();
    for executable in [spread, loaded] {
        assert_eq!(executable.device_assignment().unwrap().as_ref(), Some(&assignment));
        let run = || {
            let upload = |device| [client.upload([2, 3]).to(device).copy(&[0.0_f32; 6]).unwrap()];
            let all = executable.run_all(executable.devices().iter().map(upload)).unwrap();
            assert!(all.iter().all(|outputs| outputs.launch_id() == all[0].launch_id()));
            all[0].launch_id()
        };
        assert_ne!(run(), run());
        let places = executable.replicas_and_partitions().unwrap();
        let ids =
            places.iter().map(|(replica, partition)| assignment.device_id(*replica, *partition).unwrap());
        assert!(ids.eq(executable.devices().iter().map(pjrt::Device::id)), "{places:?}");
    }
    let portable = client.compile_with(PAIR, &CompileOptions::new().portable(true)).unwrap();
    assert_eq!(portable.device_assignment().unwrap(), None);
    assert_eq!(portable.replicas_and_partitions().unwrap(), [(0, 0); 4]);
}

#[test]
fn what_the_cpu_plugin_lacks_is_an_error() {
    let client = client();
    let (device, pair) = (client.default_device().unwrap(), client.compile(PAIR).unwrap());
    assert!(pair.code_size().unwrap().is_some());
    assert_error(pair.output_memory_kinds(), ErrorKind::Unsupported, &["UNIMPLEMENTED"]);
    assert_error(pair.compile_options(), ErrorKind::Unsupported, &["GetCompileOptions", "0.81"]);
    assert_error(device.runtime_attributes(), ErrorKind::Unsupported, &["GetAttributes", "0.81"]);
    assert_error(device.announce_work("x"), ErrorKind::Unsupported, &["TrackingEvent", "0.81"]);
    client.update_processes(&[ProcessInfo::connected(1)]).unwrap();
}

#[test]
fn the_fake_hears_about_processes_and_work() {
    let fake = Fake::new(&["remote 1"]);
    let client = fake.load().unwrap().client().build().unwrap();
    let one = [ProcessInfo::connected(5)];
    assert_error(client.update_processes(&one), ErrorKind::InvalidArgument, &["has process 1"]);
    let (failed, left) = (ProcessInfo::failed(6, Code::ABORTED, "é\0"), ProcessInfo::disconnected(7));
    client.update_processes(&[one[0].clone(), ProcessInfo::not_started(), left]).unwrap();
    client.update_processes(&[failed, ProcessInfo::failed(8, Code::ABORTED, "é")]).unwrap();
    for told in
        ["0.5 state 3 error 0:", "1.0 state 1 error 0:", "2.7 state 2 error 0:", "1.8 state 4 error 10:é"]
    {
        assert_eq!(fake.count(&format!("process {told}")), 1, "{told}");
    }

    let (device, remote) = (client.default_device().unwrap(), client.devices().pop().unwrap());
    // SAFETY: nothing has run.
    let poison = |device: &pjrt::Device| unsafe { device.poison_run(3, Code::CANCELLED, "gone") };
    assert_eq!([poison(&device).unwrap(), poison(&device).unwrap()], [true, false]);
    assert_eq!(fake.count("poisoned 3 error 1:gone"), 2);
    let refusals = [
        poison(&remote).map(drop),
        remote.announce_work("").map(drop),
        remote.runtime_attributes().map(drop),
        remote.clear_memory_stats(),
    ];
    for refusal in refusals {
        assert_error(refusal, ErrorKind::InvalidArgument, &["belongs to process 1"]);
    }

    let work = device.announce_work("upload").unwrap().unwrap();
    drop((client, device, remote));
    assert_eq!((fake.count("tracked upload"), fake.count("alive")), (1, 2));
    drop(work);
    assert_eq!(fake.count("alive"), 0);
}

#[test]
fn the_fakes_errors_keep_their_payloads() {
    let fake = Fake::new(&[]);
    let plugin = fake.load().unwrap();
    let both = [("fake/first", &b"\xff\0"[..]), ("fake/second", b"")];
    for (faults, expected) in [
        (["errors payloads", "unterminated"], &both[..]),
        (["errors payloads", "reply PJRT_Error_ForEachPayload huge"], &[]),
        (["errors payloads-fail", ""], &[]),
    ] {
        fake.set(&[&faults[..], &["fail PJRT_Client_Create 7"]].concat());
        let error = assert_error(plugin.client().build(), ErrorKind::Plugin, &["told to fail"]);
        assert_eq!(error.payloads().collect::<Vec<_>>(), expected);
        assert_eq!(fake.count("alive"), 0);
    }
}

fn ask_everything(plugin: &Plugin) -> Result<()> {
    let client = plugin.client().build()?;
    let (device, identity) = (client.default_device()?, client.compile(IDENTITY)?);
    assert_eq!(&device.runtime_attributes()?, device.attributes());
    device.clear_memory_stats()?;
    assert_eq!(device.memory_stats()?.unwrap().peak_bytes_in_use, Some(1024));
    assert!(device.announce_work("sweep")?.is_some());
    assert_eq!(identity.parameter_memory_kinds()?, ["device"]);
    assert_eq!(identity.output_memory_kinds()?, ["device"]);
    client.compile_with(IDENTITY, &identity.compile_options()?)?;
    assert_eq!(identity.device_assignment()?.unwrap().device_ids(), [0]);
    assert_eq!(identity.replicas_and_partitions()?, [(0, 0)]);
    assert_eq!(identity.fingerprint()?, b"loaded");
    identity.delete().map(|deleted| assert!(deleted))
}

#[test]
fn sweep_on_the_fake() {
    crate::raw::sweep::sweep(ask_everything);
}

#[test]
fn outputs_come_apart_and_arguments_mix() {
    let client = client();
    let pair = client.compile(PAIR).unwrap();
    let zeros = || client.zeros(pair.parameters()[0].shape()).unwrap();
    let run = || pair.run(pjrt::Args::new().borrow([]).donate([zeros()])).unwrap();
    let ([doubled], rest) = run().into_parts().unwrap();
    assert_eq!((doubled.to_vec::<f32>().unwrap(), rest[0].to_scalar::<i32>().unwrap()), (vec![0.0; 6], 7));
    assert!(run().into_parts::<2>().unwrap().1.is_empty());
    assert_error(run().into_parts::<3>(), ErrorKind::InvalidArgument, &["2 outputs, fewer than 3"]);
}

#[test]
fn element_types_parse_from_their_names() {
    for element_type in pjrt::ElementType::ALL {
        assert_eq!(element_type.to_string().to_uppercase().parse().ok(), Some(*element_type));
    }
    assert_error("float".parse::<pjrt::ElementType>(), ErrorKind::InvalidArgument, &["\"float\"", "f32"]);
}

#[test]
fn an_extension_is_reached_by_its_name() {
    let (plugin, buffer) = (cpu(), client().buffer(&[0; 6], [2, 3]).unwrap());
    // SAFETY: nothing is done with it.
    assert!(unsafe { plugin.raw_extension("Triton") }.is_none());
    let mut ask = sys::PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args::new();
    let mut destroy = sys::PJRT_Layouts_MemoryLayout_Destroy_Args::new();
    // SAFETY: both slots lie inside the struct, the buffer is alive, and the layout is ours to destroy.
    unsafe {
        let start = plugin.raw_extension("Layouts").unwrap();
        assert_eq!((*start).type_, sys::PJRT_Extension_Type::PJRT_Extension_Type_Layouts);
        assert!(
            (*start).struct_size > <sys::PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args as sys::Function>::OFFSET
        );
        let table = start.cast::<sys::PJRT_Layouts_Extension>();
        ask.buffer = buffer.as_raw();
        assert!((*table).PJRT_Layouts_PJRT_Buffer_MemoryLayout.unwrap()(&mut ask).is_null());
        destroy.layout = ask.layout;
        assert!(
            !ask.layout.is_null()
                && (*table).PJRT_Layouts_MemoryLayout_Destroy.unwrap()(&mut destroy).is_null()
        );
    }
}

#[test]
fn the_fakes_layouts_come_from_the_extension_when_nothing_else_has_them() {
    let fake = Fake::new(&["null-slot PJRT_Buffer_GetMemoryLayout"]);
    let client = fake.load().unwrap().client().build().unwrap();
    assert_eq!(client.buffer(&[0; 6], [2, 3]).unwrap().layout().unwrap().minor_to_major(), [1, 0]);
    let identity = client.compile(IDENTITY).unwrap();
    for port in [&identity.parameters()[0], &identity.outputs()[0]] {
        assert_eq!(port.layout().unwrap().minor_to_major(), [0]);
    }
}

/// The plugins are those of the manual's columns, from the first.
pub fn assert_extensions_are_as_listed(names: &[&str]) {
    let rows = include_str!("../../../docs/extensions.md").lines().filter_map(|line| {
        let cells: Vec<&str> = line.strip_prefix("| `")?.split('|').map(str::trim).collect();
        Some((cells[0].trim_end_matches('`'), cells[cells.len() - 5..].to_vec()))
    });
    in_child(names, || {
        for (column, name) in names.iter().enumerate() {
            let listed =
                rows.clone().filter(|(_, marks)| marks[column] == "yes").map(|(name, _)| name.to_owned());
            let actual = std::collections::BTreeSet::from_iter(Plugin::load(name).unwrap().extensions());
            assert_eq!(actual, listed.collect(), "{name}");
        }
    });
}

#[test]
fn the_cpu_plugin_has_the_extensions_that_the_manual_lists() {
    assert_extensions_are_as_listed(&["cpu"]);
}
