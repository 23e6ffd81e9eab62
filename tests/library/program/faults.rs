//! Programs that would crash, hang or mislead the plugin.

use pjrt::{CompileOptions, ErrorKind};

use super::*;
use crate::support::{assert_contains, assert_error};

#[track_caller]
pub fn assert_refused(name: &str, kind: ErrorKind, words: &[&str]) {
    let client = client();
    for (format, program) in formats(name) {
        let error = client.compile(program).expect_err(format);
        assert_eq!(error.kind(), kind, "{name}.{format}: {error}");
        // HLO has dashes in the names of its operations.
        assert_contains(error.to_string().replace('-', "_"), words);
    }
}

#[test]
fn collectives_that_do_not_fit_are_refused_with_the_remedy() {
    let refused = |name, words: &[&str]| {
        let remedy =
            ["in @main (", "compiled for 1 replica", "mhlo.num_replicas", "replicas in the compile options"];
        assert_refused(name, ErrorKind::InvalidArgument, &[words, &remedy].concat());
    };
    refused("all_gather_no_replicas", &["all_gather", "groups of 4", "has 1 device"]);
    refused("all_reduce_no_replicas", &["all_reduce", "names replica 1"]);
    refused("permute_no_replicas", &["collective_permute", "names replica 1"]);
}

#[test]
fn no_spelling_hides_a_collective_from_the_check() {
    let client = client();
    let permute = |aliases: &str, attributes: &str, then: &str| {
        format!(
            r#"{aliases} func.func @main(%x: tensor<f32>) -> tensor<f32> {{
              %p = "stablehlo.collective_permute"(%x) {{{attributes}}} : {SCALAR}
              {then}
              return %r : tensor<f32> }}"#
        )
    };
    let (table, negate) =
        ("dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>", "%r = stablehlo.negate %p : tensor<f32>");
    let with = |channel: &str| {
        permute("", &format!("source_target_pairs = {table}, channel_handle = {channel}"), negate)
    };
    let reuses_its_name = r#"%r = "stablehlo.map"(%p) ({ ^bb0(%a: tensor<f32>):
        %r = stablehlo.negate %a : tensor<f32>
        stablehlo.return %r : tensor<f32> }) {dimensions = array<i64>} : (tensor<f32>) -> tensor<f32>"#;
    let (replicas, partitions) = (CompileOptions::new().replicas(2), CompileOptions::new().partitions(2));
    for (program, wrong, right) in [
        (with("#stablehlo.channel_handle<handle = 0, type = 1>"), &partitions, &replicas),
        (with("#stablehlo.channel_handle<type = 1, handle = 1>"), &replicas, &partitions),
        (with("#stablehlo<channel_handle<handle = 1, type = 1>>"), &replicas, &partitions),
        (
            permute(&format!("#a = {table}\n#b = #a\n"), "source_target_pairs = #b", negate),
            &partitions,
            &replicas,
        ),
        (permute("", &format!("source_target_pairs = {table}"), reuses_its_name), &partitions, &replicas),
    ] {
        assert_error(
            client.compile_with(&program, wrong),
            ErrorKind::InvalidArgument,
            &["collective_permute", "names"],
        );
        client.compile_with(&program, right).expect(&program);
    }
}

#[test]
fn each_result_of_a_gather_must_fit() {
    let program = r#"func.func @main(%x: tensor<4xf32>) -> tensor<20xf32> {
      %a, %b = "stablehlo.all_gather"(%x, %x) {all_gather_dim = 0, replica_groups = dense<> : tensor<0x0xi64>}
        : (tensor<4xf32>, tensor<4xf32>) -> (tensor<8xf32>, tensor<20xf32>)
      return %b : tensor<20xf32> }"#;
    let compiled = client().compile_with(program, &CompileOptions::new().replicas(2));
    assert_error(compiled, ErrorKind::InvalidArgument, &["groups of 5", "has 2 devices"]);
}

#[test]
fn the_remedy_for_a_collective_works() {
    let client = client();
    for (name, replicas, expected) in [
        ("all_reduce_no_replicas", 4, &[[6.0_f32; 4]; 4][..]),
        ("permute_no_replicas", 2, &[[1.0; 4], [0.0; 4]]),
    ] {
        for (_, program) in formats(name) {
            let executable = client.compile_with(program, &CompileOptions::new().replicas(replicas)).unwrap();
            let ids: Vec<f32> = (0..replicas).flat_map(|id| [id as f32; 4]).collect();
            let results =
                executable.run_all(executable.split(0, &ids).unwrap().into_iter().map(|x| [x])).unwrap();
            assert_eq!(executable.join::<f32>(0, &results).unwrap().1, expected.concat());
        }
    }
}

#[test]
fn what_the_plugin_cannot_take_is_named_with_the_remedy() {
    let unsupported = |name, words| assert_refused(name, ErrorKind::Unsupported, words);
    unsupported("outfeed", &["outfeed in @main (", "PJRT has no infeed or outfeed", "custom call"]);
    unsupported("unbounded", &["dynamic dimension with no bound in parameter 0", "fixed size"]);
    unsupported("bounded", &["dynamic dimension", "fixed size"]);
    unsupported("quantized", &["uniform_quantize in @main (", "quantised type", "integer arithmetic"]);
    unsupported("dense_resource", &["constant in @main (", "dense_resource", "as an argument"]);
    unsupported("tuple_parameter", &["takes a tuple", "plain tensors"]);
}

#[test]
fn an_operation_that_the_backend_lacks_is_named_with_a_substitute() {
    for (_, program) in formats("collective_broadcast") {
        let compiled = client().compile_with(program, &CompileOptions::new().replicas(2));
        assert_error(
            compiled,
            ErrorKind::Unsupported,
            &["cannot compile", "broadcast in @main (", "stablehlo.all_gather"],
        );
    }
}

#[test]
fn a_sort_that_is_not_strict_gives_a_permutation() {
    let client = client();
    for (format, program) in formats("sort_not_strict") {
        let outputs =
            client.compile(program).unwrap().run([client.buffer(&[1.0_f32; 17], [17]).unwrap()]).unwrap();
        let mut places = outputs[0].to_vec::<i32>().unwrap();
        places.sort();
        assert!(places.into_iter().eq(0..17), "{format}");
    }
}

#[test]
fn a_sort_is_made_stable_however_it_is_written() {
    let (client, text) = (client(), String::from_utf8(formats("sort_not_strict").remove(0).1).unwrap());
    let properties = "<{dimension = 0 : i64, is_stable = false}>";
    for (before, after) in [
        ("", ""),
        ("<{}>", ""),
        ("<{dimension = 0}>", ""),
        ("", "{dimension = 0}"),
        ("", "{is_stable = false}"),
    ] {
        let program = text.replace(properties, before).replace("}) :", &format!("}}) {after} :"));
        // Stability would keep equal keys in order, if the comparator were strict.
        let program = program.replace("LE", "LT");
        let executable = client.compile(&program).unwrap();
        let keys: Vec<f32> = (0..17).map(|place| (place % 2) as f32).collect();
        let places =
            executable.run([client.buffer(&keys, [17]).unwrap()]).unwrap()[0].to_vec::<i32>().unwrap();
        assert!(places.into_iter().eq((0..17).step_by(2).chain((1..17).step_by(2))), "{program}");
    }
}

#[test]
fn uneven_shards_are_padded_and_cropped() {
    let (client, whole): (_, Vec<f32>) = (client(), (1..=12_u8).map(f32::from).collect());
    let doubled: Vec<f32> = whole.iter().map(|x| 2.0 * x).collect();
    for (format, program) in formats("uneven_shards") {
        let compiled = client.compile(program).unwrap();
        // SAFETY: we have just made it.
        let loaded = unsafe { client.load_executable(&compiled.serialize().unwrap()) }.unwrap();
        for executable in [compiled, loaded] {
            assert_eq!(
                executable.whole_shape(&executable.parameters()[0]).unwrap().dims(),
                [6, 2],
                "{format}"
            );
            for data in [whole.clone(), [&whole[..], &[9.0; 4]].concat()] {
                let shards = executable.split(0, &data).unwrap();
                let results = executable.run_all(shards.into_iter().map(|x| [x])).unwrap();
                let (shape, values) = executable.join::<f32>(0, &results).unwrap();
                assert_eq!((shape.dims(), &values), (&[6, 2][..], &doubled));
            }
            assert_error(executable.split(0, &whole[1..]), ErrorKind::InvalidArgument, &["is f32[6,2]"]);
        }
    }
}

#[test]
fn a_name_that_crashes_shardy_is_refused() {
    for (mesh, axis) in
        [("mesh", "données"), ("mesh", r"donn\C3\A9es"), ("mesh", r"a\\b"), ("grille carrée", "x")]
    {
        let program = format!(
            r#"sdy.mesh @"{mesh}" = <["{axis}"=2]>
               func.func @main(%x: tensor<4xi32> {{sdy.sharding = #sdy.sharding<@"{mesh}", [{{"{axis}"}}]>}}) {{ return }}"#
        );
        assert_error(client().compile(program), ErrorKind::Unsupported, &["ASCII"]);
    }
}

pub const SCALAR: &str = "(tensor<f32>) -> tensor<f32>";

pub fn function(header: &str, body: &str) -> String {
    format!("func.func {header}(%x: tensor<f32>) -> tensor<f32> {{\n{body}\nreturn %y : tensor<f32> }}\n")
}

pub fn calling(header: &str, callee: &str) -> String {
    function(header, &format!("%y = func.call @{callee}(%x) : {SCALAR}"))
}

#[test]
fn recursion_and_missing_bodies_are_refused() {
    let client = client();
    let refused =
        |program: String, words| assert_error(client.compile(program), ErrorKind::InvalidArgument, words);
    refused(
        calling("@main", "main"),
        &["func.call in @main (line 2, column 6)", "no recursion", "stablehlo.while"],
    );
    refused(
        calling("@main", "a") + &calling("private @a", "b") + &calling("private @b", "a"),
        &["in @b (line 8"],
    );
    refused(
        calling("@main", "f") + "func.func private @f" + SCALAR,
        &["@f (line 4", "no body", "custom_call"],
    );
    let huge = "func.func @main(%x: tensor<4294967296x4294967296xf32>) { return }";
    refused(huge.into(), &["2^63 bytes"]);
}

#[test]
fn a_sharding_of_two_sizes_is_refused_on_a_parameter_a_result_and_an_operation() {
    let (client, text) = (client(), String::from_utf8(fixture("psum_gspmd.mlir")).unwrap());
    let places: Vec<usize> = text.match_indices("<=[").map(|(at, _)| at + "<=[".len()).collect();
    assert!(places.len() >= 4);
    for place in places {
        let program = format!("{}3,{}", &text[..place], &text[place..]);
        assert_error(
            client.compile(program),
            ErrorKind::InvalidArgument,
            &["@main (line", "another number of devices"],
        );
    }
}

#[test]
fn faults_that_the_compiler_never_reaches_are_let_through() {
    let client = client();
    let negate = "%y = stablehlo.negate %x : tensor<f32>";
    for program in [
        function("@main", negate) + &calling("private @unused", "unused"),
        function(
            "@main",
            &format!(
                "{negate}\n%q = stablehlo.uniform_quantize %x : (tensor<f32>) -> tensor<!quant.uniform<i8:f32, 0.5>>"
            ),
        ),
        function("@main", &format!("{negate} // \"stablehlo.outfeed\"(%x) func.call @main(%x)")),
        function(
            "@main",
            "%y = stablehlo.negate %x {note = \"stablehlo.infeed dense_resource<a>\"} : tensor<f32>",
        ),
        function(
            "@main",
            &format!(
                "{negate}\n%p = \"stablehlo.collective_permute\"(%x) {{source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>}} : {SCALAR}"
            ),
        ),
    ] {
        let outputs =
            client.compile(&program).expect(&program).run([client.scalar(2.0_f32).unwrap()]).unwrap();
        assert_eq!(floats(&outputs[0]), [-2.0]);
    }
}
