//! Calling a model, carefully and carelessly.

use pjrt::ErrorKind::{InvalidArgument, NotFound};
use pjrt_jax::{Input, Model};

use super::cases::Case;
use super::{client, export, model, saved};
use crate::support::assert_error;

#[test]
fn wrong_arguments_are_named() {
    let client = client();
    let (mlp, case) = model(&client, "mlp");
    let mut buffers = case.upload(&client);
    assert_error(mlp.call(&buffers[1..]), InvalidArgument, &["takes 7 more arrays", "\"x\"", "got 6"]);
    assert_error(mlp.call_bound(), InvalidArgument, &["no value for \"params/layers/0/b\""]);
    assert_error(mlp.call_named([("y", &buffers[6])]), NotFound, &["no argument \"y\"", "\"x\""]);
    assert_error(mlp.call_named([("x", &buffers[6]), ("x", &buffers[6])]), InvalidArgument, &["twice"]);
    assert_error(mlp.call_named([("x", Input::seed(1))]), InvalidArgument, &["not one PRNG key"]);
    assert_error(mlp.call(&buffers).unwrap().by_path("logit"), NotFound, &["\"logits\", \"stats/0\""]);
    buffers.swap(5, 6);
    let both = ["\"params/spare\" is f32[8,4], and \"mlp\" takes f32[2]", "\"x\" is f32[2]"];
    assert_error(mlp.call(&buffers), InvalidArgument, &both);
}

#[test]
fn a_seed_is_jaxs_key() {
    let client = client();
    for name in ["key_threefry2x32", "key_rbg"] {
        let (model, case) = model(&client, name);
        case.assert_gave(model.call([Input::seed(42)]));
    }
}

#[test]
fn arguments_come_from_any_device_or_client() {
    let (client, other) = (client(), client());
    for name in ["mlp", "sharded"] {
        let (model, case) = model(&client, name);
        case.assert_gave(model.call(case.upload(&other)));
        let last = client.devices().pop().unwrap();
        case.assert_gave(
            model.call(case.upload(&client).iter().map(|buffer| buffer.copy_to(&last).unwrap())),
        );
    }
}

#[test]
fn a_bound_argument_survives_a_function_that_donates_it() {
    let client = client();
    let (mut update, case) = model(&client, "classes");
    case.inputs.iter().for_each(|input| update.bind(&input.path, input.upload(&client)).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| case.assert_gave(update.call_bound())));
        }
    });
}

#[test]
fn a_call_can_be_awaited() {
    let client = client();
    for name in ["mlp", "sharded"] {
        let (model, case) = model(&client, name);
        case.assert_gave(pollster::block_on(std::sync::Arc::new(model).call_async(case.upload(&client))));
    }
}

#[test]
fn results_are_the_next_calls_arguments() {
    let client = client();
    let (update, case) = model(&client, "classes");
    let buffers = case.upload(&client);
    let mut state = update.call(&buffers).unwrap();
    for _ in 0..99 {
        state = update
            .call(state.into_iter().map(Input::from).chain(buffers[3..].iter().map(Input::from)))
            .unwrap();
    }
    assert_eq!(state.by_path("step").unwrap().to_vec::<i32>().unwrap(), [104]);

    // A sharded result gives the same as its whole value does.
    let (sharded, case) = model(&client, "sharded");
    let buffers = case.upload(&client);
    let first = sharded.call(&buffers).unwrap();
    let whole = client.buffer(&first[0].to_vec::<f32>().unwrap(), [8, 4]).unwrap();
    let again =
        |x: Input<'_>| sharded.call([Input::from(&buffers[0]), x]).unwrap()[0].to_vec::<f32>().unwrap();
    assert_eq!(again((&first[0]).into()), again(whole.into()));
    let (gelu, _) = model(&client, "gelu");
    assert_eq!(gelu.call([&first[0]]).unwrap()[0].shape().dims(), [8, 4]);
}

#[test]
fn a_model_picks_the_size_that_fits() {
    let client = client();
    let (mut mlp, of_8): (Model, _) = model(&client, "mlp");
    of_8.inputs[..6].iter().for_each(|input| mlp.bind(&input.path, input.upload(&client)).unwrap());
    mlp.add_size(&export("mlp_of_2")).unwrap();
    for case in [Case::named(&saved(), "mlp_of_2"), of_8] {
        case.assert_gave(mlp.call([case.inputs[6].upload(&client)]));
    }
    let three = client.buffer(&[0.0_f32; 12], [3, 4]).unwrap();
    assert_error(mlp.call([three]), InvalidArgument, &["\"x\" is f32[3,4]", "takes f32[8,4] or f32[2,4]"]);
    assert_error(mlp.add_size(&export("gelu")), InvalidArgument, &["other arguments"]);
    assert_error(mlp.add_size(&export("mlp_of_2")), pjrt::ErrorKind::AlreadyExists, &["already"]);
    assert_error(model(&client, "gelu").0.add_size(&export("top_k")), InvalidArgument, &["other results"]);
}

#[test]
fn a_result_of_another_layout_is_reordered() {
    let client = client();
    let (double, case) = model(&client, "by_columns");
    let once = double.call(case.upload(&client)).unwrap();
    let expected: Vec<f32> = once[0].to_vec::<f32>().unwrap().iter().map(|x| 2.0 * x).collect();
    assert_eq!(double.call(once).unwrap()[0].to_vec::<f32>().unwrap(), expected);
}
