//! Runs that take and give arrays.

use fastrand::Rng;
use pjrt::ErrorKind::InvalidArgument;
use pjrt::array::{Array, Mesh, PartitionSpec, Placement};
use pjrt::{Client, CompileOptions, DeviceAssignment, ElementType, Executable, Program, Shape};

use super::{assert_counts, client, counting, random_mesh, random_spec};
use crate::support::assert_error;

/// Takes `x` as `from` cuts it, and gives its absolute value as `to` does. It may reuse `x` if they are the same.
pub fn moving(client: &Client, mesh: &Mesh, dims: &[usize], [from, to]: [&PartitionSpec; 2]) -> Executable {
    let tensor = Shape::new(ElementType::S32, dims).unwrap().to_mlir();
    let sharding =
        |spec: &PartitionSpec| format!("sdy.sharding = #sdy.sharding<@mesh, {}>", spec.to_mlir(dims.len()));
    let alias = if from == to { ", tf.aliasing_output = 0 : i32" } else { "" };
    let program = format!(
        r#"sdy.mesh @mesh = {}
           func.func @main(%x: {tensor} {{{}{alias}}} loc("x")) -> ({tensor} {{{}}}) {{
             %y = stablehlo.abs %x : {tensor}
             return %y : {tensor} }}"#,
        mesh.to_mlir(),
        sharding(from),
        sharding(to)
    );
    client.compile_with(program, &CompileOptions::new().device_assignment(&mesh.device_assignment())).unwrap()
}

#[test]
fn the_compiler_places_arrays_as_a_mesh_does() {
    let (client, random) = (client(), &mut Rng::with_seed(15));
    for _ in 0..40 {
        let (mesh, rank) = (random_mesh(random, &client), random.usize(1..=3));
        let [(from, first), (to, second)] = [(); 2].map(|()| random_spec(random, &mesh, rank));
        let dims: Vec<usize> = first.iter().zip(&second).map(|(a, b)| a * b * random.usize(1..=2)).collect();
        let executable = moving(&client, &mesh, &dims, [&from, &to]);
        let [from, to] = [from, to].map(|spec| mesh.placement(spec).unwrap());
        assert_eq!(
            [executable.parameter_placement(0).unwrap(), executable.output_placement(0).unwrap()],
            [&from, &to]
        );
        let [moved] = executable
            .run_arrays([Array::from_slice(&from, &dims, &counting(&dims)).unwrap()])
            .unwrap()
            .into_array()
            .unwrap();
        assert_counts(&moved, &to);
        assert_eq!(mesh.placement(mesh.spec_of(moved.placement()).unwrap()).unwrap(), to);
    }
}

#[test]
fn only_the_last_clone_is_donated() {
    let (client, spec) = (client(), PartitionSpec::from(["x"]));
    let mesh = Mesh::new(&client, [("x", 4)]).unwrap();
    let abs = moving(&client, &mesh, &[8], [&spec, &spec]);
    let x = Array::from_slice(&mesh.placement(spec).unwrap(), [8], &[-1; 8]).unwrap();
    let addresses = |array: &Array| {
        array.shards().iter().map(|shard| shard.view::<i32>().unwrap().as_ptr()).collect::<Vec<_>>()
    };
    let own = addresses(&x);
    for kept in [abs.run_arrays([&x]), abs.run_arrays([x.clone()]), abs.run_arrays_async([&x]).wait()] {
        let kept = kept.unwrap();
        assert_eq!((kept[0].to_vec::<i32>().unwrap(), x.to_vec::<i32>().unwrap()), (vec![1; 8], vec![-1; 8]));
    }
    let donated = abs.run_arrays_async([x]).wait().unwrap();
    assert_eq!((addresses(&donated[0]), donated[0].to_vec::<i32>().unwrap()), (own, vec![1; 8]));
}

#[test]
fn a_wrong_argument_is_refused_by_name() {
    let (client, other, spec) = (client(), client(), PartitionSpec::from(["x"]));
    let mesh = Mesh::new(&client, [("x", 2), ("y", 2)]).unwrap();
    let abs = moving(&client, &mesh, &[4], [&spec, &spec]);
    let run = |placement: pjrt::Result<Placement>, length: usize| {
        abs.run_arrays([Array::from_slice(&placement.unwrap(), [length], &counting(&[length])).unwrap()])
    };
    // These shards have the right shape, and are on the right devices.
    let words = [
        r#"is cut [2] over devices {0, 2} {1, 3} by P("y")"#,
        "takes it cut [2] over devices {0, 1} {2, 3}",
        "\"x\")",
        "reshard",
    ];
    assert_error(run(mesh.placement(["y"]), 4), InvalidArgument, &words);
    assert_error(run(mesh.replicated(), 4), InvalidArgument, &["replicated on devices {0, 1, 2, 3}"]);
    // So have these, with their padding.
    assert_error(
        run(mesh.placement(["x"]), 3),
        InvalidArgument,
        &["is s32[3], and the program takes s32[4]"],
    );
    let foreign = Mesh::new(&other, [("x", 2), ("y", 2)]).unwrap();
    assert_error(run(foreign.placement(["x"]), 4), InvalidArgument, &["another client"]);
    assert_error(
        abs.run_arrays([&client.buffer(&[0; 4], [4]).unwrap()]),
        InvalidArgument,
        &["whole on device 0"],
    );
    assert_error(abs.run_arrays(None::<Array>), InvalidArgument, &["takes 1 arguments, and got 0"]);
    assert_error(abs.parameter_placement(1), InvalidArgument, &["no parameter 1"]);

    // Another mesh may put the same shards on the same devices.
    let devices = [1, 0, 3, 2].map(|id| client.device(id).unwrap());
    let same = Mesh::from_devices(&devices, [("a", 2), ("b", 1), ("c", 2)]).unwrap().placement(["a"]);
    assert_eq!(run(same, 4).unwrap()[0].to_vec::<i32>().unwrap(), [1, 2, 3, 4]);
}

fn case(client: &Client, name: &str) -> Executable {
    let path = format!("{}/../programs/faulty/{name}.mlir", env!("CARGO_MANIFEST_DIR"));
    client.compile(Program::from_file(path).unwrap()).unwrap()
}

#[test]
fn a_dimension_need_not_divide() {
    let client = client();
    let placement = Mesh::new(&client, [("x", 4)]).unwrap().placement(["x"]).unwrap();
    let x = Array::from_slice(&placement, [6, 2], &[1.5_f32; 12]).unwrap();
    let [y] = case(&client, "uneven_shards").run_arrays([x]).unwrap().into_array().unwrap();
    assert_eq!((y.to_f64_vec().unwrap(), y.placement()), (vec![3.0; 12], &placement));
}

#[test]
fn a_dynamic_result_has_its_actual_size() {
    let client = client();
    let program = "func.func @main(%x: tensor<4xi32>, %n: tensor<i32>) -> tensor<?xi32, #stablehlo.bounds<4>> {
        %y = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<4xi32>, tensor<i32>) -> tensor<?xi32, #stablehlo.bounds<4>>
        return %y : tensor<?xi32, #stablehlo.bounds<4>> }";
    let arguments = [client.buffer(&[1, 2, 3, 4], [4]).unwrap(), client.scalar(3).unwrap()];
    let [y] = client.compile(program).unwrap().run_arrays(arguments).unwrap().into_array().unwrap();
    assert_eq!([y.shape().to_string(), y.actual_shape().unwrap().to_string()], ["s32[<=4]", "s32[3]"]);
    let halves = Mesh::new(&client, [("x", 2)]).unwrap().placement(["x"]).unwrap();
    assert_eq!(y.to_vec::<i32>().unwrap(), [1, 2, 3]);
    assert_counts(&y.reshard(&halves).unwrap(), &halves);
}

#[test]
fn a_dynamic_result_leaves_its_padding_out() {
    let client = client();
    let program = r#"func.func @main(%x: tensor<3x4xi32> {mhlo.sharding = "{replicated}"}, %n: tensor<i32> {mhlo.sharding = "{replicated}"})
          -> (tensor<3x?xi32, #stablehlo.bounds<?, 4>> {mhlo.sharding = "{devices=[2,1]<=[2]}"}) {
        %y = stablehlo.set_dimension_size %x, %n, dim = 1 : (tensor<3x4xi32>, tensor<i32>) -> tensor<3x?xi32, #stablehlo.bounds<?, 4>>
        return %y : tensor<3x?xi32, #stablehlo.bounds<?, 4>> }"#;
    let mesh = Mesh::new(&client, [("x", 2)]).unwrap();
    let both = mesh.replicated().unwrap();
    let arguments = [
        Array::from_slice(&both, [3, 4], &counting(&[3, 4])).unwrap(),
        Array::from_slice(&both, [], &[3]).unwrap(),
    ];
    let [y] = client.compile(program).unwrap().run_arrays(arguments).unwrap().into_array().unwrap();
    assert_eq!(
        (y.shape().to_string().as_str(), y.to_vec::<i32>().unwrap()),
        ("s32[3,<=4]", vec![1, 2, 3, 5, 6, 7, 9, 10, 11])
    );
    assert_eq!(mesh.spec_of(y.placement()), Some(["x"].into()));
    assert_eq!(Mesh::new(&client, [("x", 3)]).unwrap().spec_of(y.placement()), None);
}

const ABS: &str = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
    %y = stablehlo.abs %x : tensor<2xi32>
    return %y : tensor<2xi32> }";

#[test]
fn replicas_are_stacked_along_the_first_dimension() {
    let client = client();
    let options = CompileOptions::new().device_assignment(&DeviceAssignment::new(3, 1, [5, 0, 2]).unwrap());
    let abs = client.compile_with(ABS, &options).unwrap();
    let stacked = abs.parameter_placement(0).unwrap();
    let flat = Mesh::new(&client, [("x", 3)]).unwrap().placement(["x"]).unwrap();
    let x = Array::from_slice(&flat, [3, 2], &[-1, -2, -3, -4, -5, -6]).unwrap();
    assert_error(abs.run_arrays([&x]), InvalidArgument, &["stacked [3] over devices {5} {0} {2}"]);
    assert_error(Array::from_slice(stacked, [2, 2], &[0; 4]), InvalidArgument, &["each replica"]);
    let [y] = abs.run_arrays([x.reshard(stacked).unwrap()]).unwrap().into_array().unwrap();
    assert_eq!((y.shards()[2].device().id(), y.shards()[2].to_vec::<i32>().unwrap()), (5, vec![1, 2]));
    assert_counts(&y.reshard(&flat).unwrap(), &flat);
}

#[test]
fn a_portable_executable_runs_where_its_array_is() {
    let client = client();
    let abs = client.compile_with(ABS, &CompileOptions::new().portable(true)).unwrap();
    for device in client.devices().iter().rev() {
        let x = Array::from_slice(&device.into(), [2], &[-1, -2]).unwrap();
        assert_counts(&abs.run_arrays([&x]).unwrap()[0], &device.into());
        assert_counts(&abs.run_arrays([&x.shards()[0]]).unwrap()[0], &device.into());
    }
}
