//! Maxima and minima, which keep NaN however they are computed.

use pjrt::array::Array;

use super::*;

const FLOATS: [&str; 6] = ["f32", "f64", "bf16", "f16", "f8E4M3FN", "f8E5M2"];

/// Each of the program's results is one way to take maxima and minima of a square, done in this type.
fn program(element: &str, n: usize) -> String {
    let ty = |dims: &str, element: &str| format!("tensor<{dims}{element}>");
    let (square, scalar, whole) = (format!("{n}x{n}x"), ty("", element), ty(&format!("{n}x{n}x"), element));
    let mut steps = vec![
        (square.clone(), format!("stablehlo.maximum %x, %zeros : {whole}")),
        (square.clone(), format!("stablehlo.minimum %zeros, %x : {whole}")),
        (square.clone(), format!("stablehlo.clamp %zeros, %x, %zeros : {whole}")),
    ];
    for (name, initial) in [("maximum", "%low"), ("minimum", "%high")] {
        for (axes, dims) in [("1", format!("{n}x")), ("0", format!("{n}x")), ("0, 1", String::new())] {
            let result = ty(&dims, element);
            steps.push((dims, format!("stablehlo.reduce(%x init: {initial}) applies stablehlo.{name} across dimensions = [{axes}] : ({whole}, {scalar}) -> {result}")));
        }
        for window in [2, 6] {
            let dims = format!("{0}x{0}x", n.div_ceil(window));
            steps.push((dims.clone(), format!(
                r#""stablehlo.reduce_window"(%x, {initial}) ({{ ^bb0(%a: {scalar}, %b: {scalar}):
                  %c = stablehlo.{name} %a, %b : {scalar}
                  stablehlo.return %c : {scalar} }}) {{padding = dense<[[0, {0}], [0, {0}]]> : tensor<2x2xi64>,
                  window_dimensions = array<i64: {window}, {window}>, window_strides = array<i64: {window}, {window}>}} : ({whole}, {scalar}) -> {1}"#,
                window - 1, ty(&dims, element)
            )));
        }
    }
    let step = |(at, (dims, step)): (usize, &(String, String))| {
        format!(
            "%s{at} = {step}\n%r{at} = stablehlo.convert %s{at} : ({}) -> {}\n",
            ty(dims, element),
            ty(dims, "f32")
        )
    };
    let results: Vec<_> = steps.iter().map(|(dims, _)| ty(dims, "f32")).collect();
    format!(
        "func.func @main(%input: {0}) -> ({1}) {{
           %x = stablehlo.convert %input : ({0}) -> {whole}
           %zeros = stablehlo.constant dense<0.0> : {whole}
           %low = stablehlo.constant dense<-8.0> : {scalar}
           %high = stablehlo.constant dense<8.0> : {scalar}
           {2} return {3} : {1} }}",
        ty(&square, "f32"),
        results.join(", "),
        steps.iter().enumerate().map(step).collect::<String>(),
        (0..steps.len()).map(|at| format!("%r{at}")).collect::<Vec<_>>().join(", ")
    )
}

/// The same by IEEE 754, in which NaN wins and -0 is below 0.
fn expected(x: &[f32], n: usize) -> Vec<Vec<f32>> {
    let best =
        |is_max: bool, a: f32, b: f32| match (a.is_nan() || b.is_nan(), a.total_cmp(&b).is_gt() == is_max) {
            (true, _) => f32::NAN,
            (_, true) => a,
            _ => b,
        };
    let each = |change: &dyn Fn(f32) -> f32| x.iter().copied().map(change).collect();
    let mut all = vec![
        each(&|x| best(true, x, 0.0)),
        each(&|x| best(false, x, 0.0)),
        each(&|x| best(false, best(true, x, 0.0), 0.0)),
    ];
    for (is_max, initial) in [(true, -8.0), (false, 8.0)] {
        for (rows, columns) in [(1, n), (n, 1), (n, n), (2, 2), (6, 6)] {
            let mut found = vec![initial; n.div_ceil(rows) * n.div_ceil(columns)];
            for (at, x) in x.iter().enumerate() {
                let cell = &mut found[at / n / rows * n.div_ceil(columns) + at % n / columns];
                *cell = best(is_max, *cell, *x);
            }
            all.push(found);
        }
    }
    all
}

fn assert_right(element: &str, n: usize) {
    let (client, mut random) = (client(), fastrand::Rng::with_seed(n as u64));
    // Most rows have one sign, so that every branch of the keys is taken.
    let number = |at: usize| [-1.0, 1.0][at / n % 2] * [0.0, 0.5, 1.0, 3.0, -0.0][random.usize(..5)];
    let mut x: Vec<f32> = (0..n * n).map(number).collect();
    for nan in [f32::NAN, -f32::NAN, f32::NAN] {
        x[random.usize(..n * n)] = nan;
    }
    let outputs =
        client.compile(program(element, n)).unwrap().run([client.buffer(&x, [n, n]).unwrap()]).unwrap();
    for (index, (output, right)) in outputs.iter().zip(expected(&x, n)).enumerate() {
        let is_same = |(a, b): (&f32, f32)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        assert!(floats(output).iter().zip(right).all(is_same), "result {index} of {n} by {n} in {element}");
    }
}

/// `TEST_ALL_SIZES=1` tries every type at every one of these sizes.
#[test]
fn nan_and_the_sign_of_zero_survive_in_each_type_and_at_each_size() {
    let sizes = [1, 2, 8, 33, 64, 300, 1000, 2048];
    for (turn, element) in FLOATS.into_iter().enumerate() {
        let is_wanted = |n: &usize| {
            std::env::var_os("TEST_ALL_SIZES").is_some() || [[2048, 8], [300, 2]][turn.min(1)].contains(n)
        };
        sizes.into_iter().filter(is_wanted).for_each(|n| assert_right(element, n));
    }
}

/// The expected values follow the specification's `reduce_window`, element by element.
#[test]
fn any_small_window_gives_the_maximum_of_what_it_covers() {
    const DIMS: [usize; 2] = [61, 70];
    let (client, mut random) = (client(), fastrand::Rng::with_seed(1));
    for round in 0..24 {
        let mut two = |range: std::ops::RangeInclusive<usize>| [(); 2].map(|()| random.usize(range.clone()));
        let (window, strides, low, high) = (two(1..=5), two(1..=[3, 80][round / 20]), two(0..=6), two(0..=6));
        let out = [0, 1].map(|axis| (low[axis] + DIMS[axis] + high[axis] - window[axis]) / strides[axis] + 1);
        let (result, sharding) = (
            format!("tensor<{}x{}xf32>", out[0], out[1]),
            ["", r#"{mhlo.sharding = "{devices=[1,2]<=[2]}"}"#][round % 2],
        );
        let program = format!(
            r#"func.func @main(%x: tensor<61x70xf32> {sharding}) -> ({result} {{mhlo.sharding = "{{replicated}}"}}) {{
              %low = stablehlo.constant dense<-900.0> : tensor<f32>
              %y = stablehlo.negate %x : tensor<61x70xf32>
              %z = "stablehlo.reduce_window"(%y, %low) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
                %c = stablehlo.maximum %a, %b : tensor<f32>
                stablehlo.return %c : tensor<f32> }}) {{padding = dense<{:?}> : tensor<2x2xi64>,
                window_dimensions = array<i64: {}, {}>, window_strides = array<i64: {}, {}>}} : (tensor<61x70xf32>, tensor<f32>) -> {result}
              return %z : {result} }}"#,
            [0, 1].map(|axis| [low[axis], high[axis]]),
            window[0],
            window[1],
            strides[0],
            strides[1]
        );
        let x: Vec<f32> = (0..61 * 70)
            .map(|_| if random.u8(..) == 0 { f32::NAN } else { random.i16(1..1000).into() })
            .collect();
        let maximum = |at: usize| {
            let covered = |axis: usize, place: usize| {
                let start = place * strides[axis];
                start.saturating_sub(low[axis])
                    ..(start + window[axis]).saturating_sub(low[axis]).min(DIMS[axis])
            };
            let cells = covered(0, at / out[1])
                .flat_map(|row| covered(1, at % out[1]).map(move |column| row * 70 + column));
            cells
                .map(|cell| -x[cell])
                .fold(-900.0_f32, |best, each| if each.is_nan() || each > best { each } else { best })
        };
        let executable = client.compile(&program).unwrap();
        assert_contains(executable.mends().join(" "), &["large-maximum"]);
        let shards = executable.split(0, &x).unwrap();
        let results = executable.run_all(shards.iter().map(|shard| [shard])).unwrap();
        let right: Vec<f32> = (0..out[0] * out[1]).map(maximum).collect();
        assert!(
            format!("{:?}", executable.join::<f32>(0, &results).unwrap().1) == format!("{right:?}"),
            "{program}"
        );
    }
}

#[test]
fn the_quick_forms_are_the_same_in_every_format() {
    let client = client();
    let x: Vec<f32> = (0..64 * 64)
        .map(|at| if at == 70 { f32::NAN } else { (at % 64) as f32 - (at / 64) as f32 })
        .collect();
    for (format, code) in crate::program::formats("large_maxima") {
        let executable = client.compile(code).unwrap();
        assert_contains(executable.mends().join(" "), &["large-maximum"]);
        let outputs = executable.run([client.buffer(&x, [64, 64]).unwrap()]).unwrap();
        let shown = |index: usize| format!("{:?}", &floats(&outputs[index])[..4]);
        assert_eq!(
            [0, 1, 2].map(shown),
            ["[63.0, NaN, 61.0, 60.0]", "[1.0, 3.0, 5.0, NaN]", "[NaN, 15.0, 23.0, 31.0]"],
            "{format}"
        );
    }
}

#[test]
fn nan_survives_the_collectives_that_the_partitioner_adds() {
    let client = client();
    for (format, code) in crate::program::formats("sharded_maxima") {
        let executable = client.compile(code).unwrap();
        let placement = |parameter| executable.parameter_placement(parameter).unwrap();
        for nan in [0, 2, 4, 6] {
            let x: Vec<f32> = (0..8).map(|at| if at == nan { f32::NAN } else { at as f32 }).collect();
            let inputs = [
                Array::from_slice(placement(0), [8], &x).unwrap(),
                Array::from_slice(placement(1), [8, 1], &[0, 1, 0, 1, 0, 1, 0, 1]).unwrap(),
            ];
            let outputs: [Array; 2] = executable.run_arrays(inputs).unwrap().into_array().unwrap();
            let shown = outputs.map(|each| format!("{:?}", each.to_vec::<f32>().unwrap()));
            assert_eq!(shown, ["[NaN]", "[NaN, 7.0]"], "{format}");
        }
    }
}
