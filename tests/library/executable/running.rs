//! Arguments, donation and threads.

use pjrt::{Arg, CompileOptions, ErrorKind};

use super::*;
use crate::support::{any_client, assert_error, in_child};

fn address(buffer: &Buffer) -> usize {
    buffer.address().unwrap()
}

#[test]
fn each_wrong_argument_is_named() {
    let (client, other) = (client(), client());
    let add = client.compile(ADD).unwrap();
    let good = client.buffer(&[1.0_f32; 6], [2, 3]).unwrap();
    for count in [0, 1, 3] {
        let got = format!("takes 2 arguments, and got {count}");
        assert_error(add.run(vec![&good; count]), ErrorKind::InvalidArgument, &[&got]);
    }
    let by_columns = r#"func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) {
      return %x : tensor<2x3xf32>
    }"#;
    let [by_columns] = client.compile(by_columns).unwrap().run([&good]).unwrap().into_array().unwrap();
    for (bad, words) in [
        (client.buffer(&[1_i32; 6], [2, 3]), "is s32[2,3], and the program takes f32[2,3]"),
        (client.buffer(&[1.0_f32; 6], [3, 2]), "is f32[3,2], and the program takes f32[2,3]"),
        (client.buffer(&[1.0_f32; 6], [6]), "is f32[6], and the program takes f32[2,3]"),
        (Ok(by_columns), "is f32[2,3] with the layout [0, 1], and the program takes [1, 0]"),
        (good.copy_to(&client.devices()[1]), "is on device 1, and is needed on device 0"),
        (other.buffer(&[1.0_f32; 6], [2, 3]), "belongs to another client"),
    ] {
        let (bad, words) = (bad.unwrap(), ["argument 1 of main", words]);
        assert_error(add.check_arguments(good.device(), [&good, &bad]), ErrorKind::InvalidArgument, &words);
        assert_error(add.run([Arg::Borrow(&good), Arg::Donate(bad)]), ErrorKind::InvalidArgument, &words);
    }
    assert_error(
        add.run_on(&other.devices()[0], [&good, &good]),
        ErrorKind::InvalidArgument,
        &["another client"],
    );
    assert_eq!(floats(&add.run([&good, &good]).unwrap()[0]), [2.0; 6]);
}

#[test]
fn borrowed_inputs_survive_and_donated_ones_are_reused() {
    let client = any_client();
    for program in
        [DOUBLE.to_owned(), DOUBLE.replace("tf.aliasing_output = 0 : i32", "jax.buffer_donor = true")]
    {
        let double = client.compile(program).unwrap();
        assert!(double.parameters()[0].is_donatable());
        let x = client.buffer(&[1.0_f32; 3], [3]).unwrap();
        let [y] = double.run([&x]).unwrap().into_array().unwrap();
        assert_eq!((floats(&y), floats(&x)), (vec![2.0; 3], vec![1.0; 3]));
        let before = address(&y);
        let z = double.run([y]).unwrap();
        assert_eq!((floats(&z[0]), address(&z[0])), (vec![4.0; 3], before));
    }
}

#[test]
fn donation_works_for_each_replica() {
    let double = client().compile_with(DOUBLE, &CompileOptions::new().replicas(4)).unwrap();
    let inputs = one_each(&double, 1.0);
    let doubled = double.run_all(&inputs).unwrap();
    assert_eq!(inputs.iter().map(|[x]| floats(x)[0]).collect::<Vec<_>>(), [1.0, 2.0, 3.0, 4.0]);
    let addresses =
        |all: &[pjrt::Outputs]| all.iter().map(|outputs| address(&outputs[0])).collect::<Vec<_>>();
    let before = addresses(&doubled);
    let again = double.run_all(doubled).unwrap();
    assert_eq!(addresses(&again), before);
    // The first replica borrows, and the others donate.
    let donated = again.into_iter().skip(1).flatten().map(|buffer| [Arg::Donate(buffer)]);
    let mixed = double.run_all([[Arg::Borrow(&inputs[0][0])]].into_iter().chain(donated)).unwrap();
    assert_eq!(
        mixed.iter().map(|outputs| floats(&outputs[0])[0]).collect::<Vec<_>>(),
        [2.0, 16.0, 24.0, 32.0]
    );
    assert_eq!(floats(&inputs[0][0]), [1.0; 3]);
}

#[test]
fn part_of_a_collective_is_refused() {
    in_child(&[], || {
        let total = client().compile(ALL_REDUCE).unwrap();
        let (mut inputs, invalid) = (one_each(&total, 0.0), ErrorKind::InvalidArgument);
        assert_error(total.run(&inputs[0]), invalid, &["4 devices at once", "run_all"]);
        assert_error(total.run_on(&total.devices()[1], &inputs[1]), invalid, &["run_all"]);
        assert_error(total.run_all(&inputs[..3]), invalid, &["4 devices", "3 lists"]);
        inputs.swap(2, 3);
        assert_error(total.run_all(&inputs), invalid, &["is on device 3, and is needed on device 2"]);
    });
}

#[test]
fn outputs_outlive_their_executable_and_client() {
    let outputs = {
        let client = any_client();
        client.compile(DOUBLE).unwrap().run([client.buffer(&[1.0_f32; 3], [3]).unwrap()]).unwrap()
    };
    assert_eq!(floats(&outputs[0]), [2.0; 3]);
}

fn from_threads(work: impl Fn(f32) + Sync) {
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let work = &work;
            scope.spawn(move || (0..50).for_each(|run| work((thread * 1000 + run) as f32)));
        }
    });
}

#[test]
fn threads_keep_their_results_apart() {
    let client = any_client();
    let double = client.compile(DOUBLE).unwrap();
    let shared = client.buffer(&[0.5_f32; 3], [3]).unwrap();
    from_threads(|number| {
        let own = double.run([client.buffer(&[number; 3], [3]).unwrap()]).unwrap();
        assert_eq!(floats(&double.run([&shared]).unwrap()[0]), [1.0; 3]);
        assert_eq!(floats(&own[0]), [2.0 * number; 3]);
    });
}

#[test]
fn threads_keep_their_collectives_apart() {
    in_child(&[], || {
        let client = client();
        let backwards = pjrt::DeviceAssignment::new(4, 1, [3, 2, 1, 0]).unwrap();
        let totals = [CompileOptions::new(), CompileOptions::new().device_assignment(&backwards)]
            .map(|options| client.compile_with(ALL_REDUCE, &options).unwrap());
        from_threads(|number| {
            let total = &totals[number as usize % 2];
            let twice = total.run_all(total.run_all(one_each(total, number)).unwrap()).unwrap();
            twice.iter().for_each(|outputs| assert_eq!(floats(&outputs[0]), [16.0 * number + 24.0; 3]));
        });
    });
}
