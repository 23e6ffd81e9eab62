//! On the real CPU plugin, with programs.

use std::sync::Arc;

use pjrt::ext::RawBuffer;
use pjrt::{Buffer, Client, Code, ElementType, ErrorKind, Executable, HostArray, Shape};

use super::{VALUES, assert_failed, each_with, filled, floats, four_floats, promised, unfilled, unfilled_of};
use crate::support::{Child, assert_error, cpu, eventually, in_child};

const DOUBLED: [f32; 4] = [2.0, 4.0, 6.0, 8.0];

fn client() -> Client {
    if Child::case().is_some() { Client::cpu() } else { cpu().client().build() }.unwrap()
}

fn with_cpu(body: fn(&Client)) {
    body(&client());
}

each_with!(with_cpu: contract);
each_with!(with_cpu: mixed);

/// Doubles four floats, in place if they are donated.
pub fn doubler(client: &Client) -> Executable {
    let text = "func.func @main(%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}) -> tensor<4xf32> {
        %y = stablehlo.add %x, %x : tensor<4xf32>
        return %y : tensor<4xf32>
    }";
    client.compile(text).unwrap()
}

fn run<const N: usize>(program: &Executable, arguments: [Buffer; N]) -> Buffer {
    program.run(arguments).unwrap().into_vec().remove(0)
}

/// The numbers 1 to 6 as a 2 × 3 matrix, laid out by columns.
fn column_major(client: &Client) -> Buffer {
    let text = r#"func.func @main(%x: tensor<2x3xi32>) -> (tensor<2x3xi32> {mhlo.layout_mode = "{0,1}"}) {
        return %x : tensor<2x3xi32>
    }"#;
    run(&client.compile(text).unwrap(), [client.buffer(&[1, 2, 3, 4, 5, 6], [2, 3]).unwrap()])
}

#[test]
fn runs_and_copies_start_before_their_data_is_here() {
    let client = client();
    let double = doubler(&client);
    let ((written, writer), (later, promise)) = (unfilled(&client), promised(&client));
    let source = filled(&client);
    let results = [written, later].map(|x| (x.copy_to(&client.devices()[1]).unwrap(), run(&double, [x])));
    assert!(results.iter().all(|(_, doubled)| !doubled.ready().unwrap().is_ready()));
    writer.fill(VALUES).unwrap();
    promise.fulfill(source).unwrap();
    for (copy, doubled) in results {
        assert_eq!((floats(&copy), floats(&doubled)), (VALUES.into(), DOUBLED.into()));
    }
}

#[test]
fn a_chain_of_donations_starts_behind_an_unfilled_buffer() {
    let client = client();
    let (double, (first, writer)) = (doubler(&client), unfilled(&client));
    let last = (0..20).fold(first, |x, _| run(&double, [x]));
    let unrelated = run(&double, [filled(&client)]);
    writer.fill(VALUES).unwrap();
    assert_eq!((floats(&last), floats(&unrelated)), (VALUES.map(|x| x * 1_048_576.0).into(), DOUBLED.into()));
}

#[test]
fn a_dropped_writer_or_promise_frees_the_device_and_the_client() {
    in_child(&["cpu"], || {
        let client = client();
        let double = doubler(&client);
        let ((written, writer), (later, promise)) = (unfilled(&client), promised(&client));
        let ends = [written, later, filled(&client)].map(|x| run(&double, [x]).ready().unwrap());
        drop((client, double));
        drop((writer, promise));
        assert_eq!(ends.each_ref().map(|end| end.wait().is_ok()), [false, false, true]);
        eventually("no handle is alive", || pjrt::stats().live_handles() == 0);
    });
}

#[test]
fn a_forgotten_writer_holds_up_neither_drops_nor_other_devices_nor_the_exit() {
    in_child(&["cpu"], || {
        let client = client();
        let (double, (buffer, writer)) = (doubler(&client), unfilled(&client));
        let (later, promise) = promised(&client);
        std::mem::forget((writer, promise));
        drop((later.download::<f32>(), later.delete(), run(&double, [buffer]), double));
        assert_eq!(floats(&client.upload([4]).to(&client.devices()[1]).copy(&VALUES).unwrap()), VALUES);
    });
}

#[test]
fn a_forked_child_can_neither_write_nor_fulfil() {
    in_child(&["cpu"], || {
        let client = client();
        let ((buffer, mut writer), (later, promise)) = (unfilled(&client), promised(&client));
        let (empty, source) =
            (unfilled_of(&client, Shape::new(ElementType::F32, [0]).unwrap()), filled(&client));
        // SAFETY: under `in_child` the only other threads are the harness's, the plugin's and the library's.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            // Even an empty piece would be dropped by a thread that the child does not have.
            let outcomes = [
                writer.take::<f32>(0, []),
                empty.1.fill([0_u8; 0]),
                writer.copy(0, &VALUES),
                writer.fill(VALUES),
                promise.fulfill(source),
            ];
            drop((buffer, later));
            let refused =
                |outcome: &pjrt::Result<()>| outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::Forked);
            std::process::exit(outcomes.iter().filter(|outcome| !refused(outcome)).count() as i32);
        }
        let mut status = 0;
        // SAFETY: `status` is a live integer.
        assert_eq!((unsafe { libc::waitpid(pid, &mut status, 0) }, status), (pid, 0));
        writer.fill(VALUES).unwrap();
        promise.fulfill(source).unwrap();
        assert_eq!([floats(&buffer), floats(&later)], [VALUES; 2]);
    });
}

#[test]
fn a_part_of_a_promised_buffer_is_read_while_another_thread_fulfils_it() {
    let client = client();
    for _ in 0..100 {
        let ((later, promise), source) = (promised(&client), filled(&client));
        let keeper = std::thread::spawn(|| promise.fulfill(source));
        assert_eq!(later.download_raw::<f32>(1, 2).unwrap().wait().unwrap(), [2.0, 3.0]);
        keeper.join().unwrap().unwrap();
    }
}

#[test]
fn a_promise_takes_over_only_memory_that_may_be_overwritten() {
    let client = client();
    let (double, lent) = (doubler(&client), Arc::new(HostArray::from_slice(&VALUES).unwrap()));
    struct Shared(Arc<HostArray<f32>>);
    impl AsRef<[f32]> for Shared {
        fn as_ref(&self) -> &[f32] {
            &self.0
        }
    }
    let (later, promise) = promised(&client);
    promise.fulfill(client.upload([4]).zero_copy(Shared(lent.clone())).unwrap()).unwrap();
    assert_eq!((floats(&run(&double, [later])), &lent[..]), (DOUBLED.into(), &VALUES[..]));

    // The plugin aborts on a buffer that has an external reference, as a viewed one does.
    let ((later, promise), viewed) = (promised(&client), filled(&client));
    assert_eq!(viewed.view::<f32>().unwrap(), VALUES);
    promise.fulfill(viewed).unwrap();
    assert_eq!(floats(&later), VALUES);

    let (later, promise) = promised(&client);
    promise.fulfill(run(&double, [filled(&client)])).unwrap();
    assert_eq!(floats(&run(&double, [later])), DOUBLED.map(|x| 2.0 * x));
}

#[test]
fn other_layouts_are_not_mistaken_for_row_major() {
    let (client, rows) = (client(), [1, 2, 3, 4, 5, 6]);
    let (matrix, mut bytes) = (column_major(&client), [0; 4]);
    assert_error(matrix.read_raw(1, &mut [0_i32]), ErrorKind::Unsupported, &["row-major"]);
    matrix.read_raw::<u8>(4, &mut bytes).unwrap();
    assert_eq!(i32::from_ne_bytes(bytes), 4);
    let ready = matrix.ready().unwrap();
    assert_error(matrix.after(ready), ErrorKind::Unsupported, &["not row-major", "0.88"]);

    assert_eq!(column_major(&client).bitcast(ElementType::S32, [6]).unwrap().to_vec::<i32>().unwrap(), rows);
    let (later, promise) = client.upload([2, 3]).promise(ElementType::S32).unwrap();
    promise.fulfill(column_major(&client)).unwrap();
    assert_eq!(later.to_vec::<i32>().unwrap(), rows);
}

#[test]
fn the_unwritten_part_of_a_dynamic_array_cannot_be_read() {
    let client = client();
    let text = "func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<4>> {
        %y = stablehlo.set_dimension_size %x, %n, dim = 0
          : (tensor<4xf32>, tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<4>>
        return %y : tensor<?xf32, #stablehlo.bounds<4>>
    }";
    let cut = run(&client.compile(text).unwrap(), [filled(&client), client.scalar(2).unwrap()]);
    assert_error(cut.read_raw(0, &mut [0_u8]), ErrorKind::Unsupported, &["dynamic"]);
    assert_error(
        client.upload_in_pieces([cut.shape().clone()]).start(),
        ErrorKind::InvalidArgument,
        &["f32[<=4]"],
    );
    assert_eq!(floats(&cut.bitcast(ElementType::F32, [2, 1]).unwrap()), VALUES[..2]);
}

#[test]
fn what_would_abort_the_plugin_is_refused() {
    let (client, other) = (client(), client());
    let (foreign, invalid) = (&other.devices()[0], ErrorKind::InvalidArgument);
    assert_error(client.upload_in_pieces([four_floats()]).to(foreign).start(), invalid, &["another client"]);
    assert_error(client.upload([4]).to(foreign).promise(ElementType::F32), invalid, &["another client"]);
    assert_error(promised(&client).1.fulfill(filled(&other)), invalid, &["same client"]);
    let too_new = Shape::new(ElementType::S1, [8]).unwrap();
    assert_error(client.upload_in_pieces([too_new]).start(), ErrorKind::Unsupported, &["0.94"]);
    let huge = Shape::new(ElementType::F32, [1 << 50]).unwrap();
    assert_failed(client.upload_in_pieces([four_floats(), huge]).start(), Code::RESOURCE_EXHAUSTED, "memory");
}

#[test]
fn a_program_can_branch_on_any_byte_that_became_a_boolean() {
    in_child(&["cpu"], || {
        let client = client();
        let text = r#"func.func @main(%flag: tensor<i1>, %x: tensor<2x100000xi32>) -> (tensor<i32>, tensor<1x100000xi32>) {
            %one = stablehlo.convert %flag : (tensor<i1>) -> tensor<i32>
            %zero = stablehlo.constant dense<0> : tensor<i32>
            %row = stablehlo.dynamic_slice %x, %one, %zero, sizes = [1, 100000]
              : (tensor<2x100000xi32>, tensor<i32>, tensor<i32>) -> tensor<1x100000xi32>
            %chosen = "stablehlo.if"(%flag) ({ stablehlo.return %one : tensor<i32> },
                                             { stablehlo.return %zero : tensor<i32> }) : (tensor<i1>) -> tensor<i32>
            return %chosen, %row : tensor<i32>, tensor<1x100000xi32>
        }"#;
        let flag = client.scalar(2_u8).unwrap().bitcast(ElementType::Pred, []).unwrap();
        let rows = client.upload([2, 100_000]).zeros(ElementType::S32).unwrap();
        assert_eq!(run(&client.compile(text).unwrap(), [flag, rows]).to_scalar::<i32>().unwrap(), 1);
    });
}

#[test]
fn a_plugins_own_odd_booleans_are_downloaded_as_true() {
    let (client, bytes) = (client(), HostArray::from_slice(&[0_u8, 1, 2, 255]).unwrap());
    let memory = client.foreign_memory(&Shape::new(ElementType::Pred, [4]).unwrap());
    // SAFETY: the array holds four bytes that nothing else can reach, and no program is given them.
    let buffer = unsafe { memory.into_buffer(bytes.as_ptr().cast(), bytes) }.unwrap();
    assert_eq!(buffer.to_bytes().unwrap(), [0, 1, 1, 1]);
    assert_eq!(buffer.download::<bool>().unwrap().wait().unwrap(), [false, true, true, true]);
}

#[test]
fn what_the_plugin_lacks_is_unsupported() {
    let (client, unsupported) = (client(), ErrorKind::Unsupported);
    assert_error(client.plugin().event(), unsupported, &["PJRT_Event_Set", "0.81"]);
    assert_error(RawBuffer::new(filled(&client)), unsupported, &["extension"]);
    assert_error(client.devices()[0].external_stream(), unsupported, &["extension"]);
    let (packed, writer) = unfilled_of(&client, Shape::new(ElementType::S4, [4]).unwrap());
    assert_error(writer.fill([0_u8; 4]), unsupported, &["TransferLiteral"]);
    assert_failed(packed.wait(), Code::ABORTED, "TransferLiteral");
}
