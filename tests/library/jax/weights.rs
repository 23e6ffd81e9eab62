//! Binding weights by name, from files that the format's own crate writes.

use std::path::Path;

use pjrt::ErrorKind::{Damaged, InvalidArgument, NotFound};
use pjrt::{ElementType, Shape};
use pjrt_jax::{Export, Model, Weights};
use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;

use super::cases::Array;
use super::{client, model, saved};
use crate::executable::overhead::peak_growth;
use crate::support::{Child, assert_error, install, scratch};

pub fn save(path: &Path, arrays: &[Array], name: impl Fn(&str) -> String) {
    let views = arrays.iter().map(|Array { path, shape, bytes }| {
        (name(path), TensorView::new(Dtype::F32, shape.dims().into(), bytes).unwrap())
    });
    safetensors::serialize_to_file(views, None, path).unwrap();
}

fn as_pytorch_names_it(path: &str) -> String {
    path.strip_prefix("params/").unwrap().replace('/', ".")
}

#[test]
fn names_are_whole_paths_or_inside_one_argument() {
    let (client, folder) = (client(), scratch());
    let names: [fn(&str) -> String; 3] = [str::to_owned, |path| path.replace('/', "."), as_pytorch_names_it];
    // The sixth is never used, and need not be there.
    for (name, count) in names.into_iter().zip([6, 5, 5]) {
        let (mut mlp, case) = model(&client, "mlp");
        save(&folder.path().join("model.safetensors"), &case.inputs[..count], name);
        mlp.bind_weights(Weights::open(folder.path()).unwrap()).unwrap();
        case.assert_gave(mlp.call([case.inputs[6].upload(&client)]));
    }
}

#[test]
fn sharded_weights_are_cut_for_their_devices() {
    let (client, folder) = (client(), scratch());
    let (mut sharded, case) = model(&client, "sharded");
    save(&folder.path().join("model.safetensors"), &case.inputs[..1], str::to_owned);
    sharded.bind_weights(Weights::open(folder.path()).unwrap()).unwrap();
    case.assert_gave(sharded.call([case.inputs[1].upload(&client)]));
}

#[test]
fn an_index_names_several_files() {
    let (client, folder) = (client(), scratch());
    let ((mut mlp, case), index) =
        (model(&client, "mlp"), folder.path().join("model.safetensors.index.json"));
    let mut map = json!({});
    for (part, file) in case.inputs[..6].chunks(3).zip(["a.safetensors", "b.safetensors"]) {
        save(&folder.path().join(file), part, as_pytorch_names_it);
        part.iter().for_each(|array| map[as_pytorch_names_it(&array.path)] = file.into());
    }
    let open = |text: String| {
        std::fs::write(&index, text).unwrap();
        Weights::open(folder.path())
    };
    let clean = format!("{:#}", json!({"metadata": {"total_size": 1}, "weight_map": map}));
    for text in [clean.clone(), format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"))] {
        mlp.bind_weights(open(text).unwrap()).unwrap();
        case.assert_gave(mlp.call([case.inputs[6].upload(&client)]));
    }
    assert_error(open(clean.replace("b.safe", "c.safe")), NotFound, &["c.safetensors"]);
    assert_error(open(clean.replace("b.safe", "../b.safe")), Damaged, &["outside its folder"]);
    assert_error(open(clean.replace("weight_map", "weights")), Damaged, &["no weight_map"]);
    assert_error(open(clean[..40].into()), Damaged, &["not an index"]);
}

#[test]
fn every_wrong_weight_is_reported_together_and_none_is_bound() {
    let (client, folder) = (client(), scratch());
    let (mut mlp, case) = model(&client, "mlp");
    let mut arrays = case.inputs[1..5].to_vec();
    arrays[0].shape = Shape::new(ElementType::F32, [6, 4]).unwrap();
    arrays[1].path = "params/head".into();
    save(&folder.path().join("model.safetensors"), &arrays, as_pytorch_names_it);
    let open = || Weights::open(folder.path()).unwrap();
    let list = "\n  extra: \"head\", f32[3]\n  misshapen: \"layers.0.w\" is f32[6,4], not f32[4,6]\
                \n  missing: \"layers/0/b\", f32[6]\n  missing: \"layers/1/b\", f32[3]\n";
    assert_error(mlp.bind_weights(open()), InvalidArgument, &[list]);
    let error = assert_error(mlp.bind_weights(open().allow_extra()), InvalidArgument, &["misshapen"]);
    assert!(!error.to_string().contains("head"), "{error}");
    let mut integers = Weights::new();
    integers.insert("layers.0.w", client.buffer(&[0_i32; 24], [4, 6]).unwrap()).unwrap();
    assert_error(
        mlp.bind_weights(integers),
        InvalidArgument,
        &["wrong type: \"layers.0.w\" is s32[4,6], not f32[4,6]"],
    );
    case.assert_gave(mlp.call(case.upload(&client)));
}

#[test]
fn a_hundred_weights_are_held_once() {
    const DIMS: [usize; 2] = [512, 512];
    let Some(folder) = Child::case() else {
        let (folder, shape) = (scratch(), Shape::new(ElementType::F32, DIMS).unwrap());
        let bytes = 1.0_f32.to_ne_bytes().repeat(shape.element_count());
        let array =
            |index: usize| Array { path: index.to_string(), shape: shape.clone(), bytes: bytes.clone() };
        save(
            &folder.path().join("model.safetensors"),
            &(0..100).map(array).collect::<Vec<_>>(),
            str::to_owned,
        );
        install("cpu");
        return drop(Child::new(folder.path().to_str().unwrap()).passes());
    };
    let client = client();
    let open = || Model::new(&client, &Export::open(saved().join("hundred.jax")).unwrap()).unwrap();
    // The compiler's own memory is not what is measured.
    drop(open());
    let growth = peak_growth(|| {
        let mut model = open();
        model.bind_weights(Weights::open(folder).unwrap()).unwrap();
        assert_eq!(model.call_bound().unwrap()[0].to_vec::<f32>().unwrap(), [100.0]);
    });
    assert!((100..125).contains(&(growth >> 20)), "{} MiB for 100 MiB of weights", growth >> 20);
}

#[test]
fn a_name_that_could_be_two_arguments_is_never_guessed() {
    let (client, folder) = (client(), scratch());
    let inside_params = |array: &Array| {
        save(&folder.path().join("model.safetensors"), std::slice::from_ref(array), as_pytorch_names_it);
        Weights::open(folder.path()).unwrap()
    };
    // The unused first argument has the path `0`.
    let (mut shadowed, case) = model(&client, "shadowed");
    shadowed.bind_weights(inside_params(&case.inputs[1])).unwrap();
    case.assert_gave(shadowed.call([case.inputs[0].upload(&client)]));
    let (mut tie, case) = model(&client, "tie");
    let both = ["as whole paths as inside \"params\""];
    assert_error(tie.bind_weights(inside_params(&case.inputs[0])), InvalidArgument, &both);
}
