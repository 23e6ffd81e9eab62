//! What a TPU needs done otherwise than a CPU or a GPU does.

use pjrt::{Arg, ElementType};

use crate::support::{Fake, in_child};

pub const COUNT: usize = 5000;

/// Adds its first and last parameters, of which the last is donatable.
pub fn wide_program(count: usize, sharding: &str) -> String {
    let parameter = |index: usize| {
        let donor = if index + 1 == count { "tf.aliasing_output = 0 : i32, " } else { "" };
        format!("%p{index}: tensor<2xi32> {{{donor}mhlo.sharding = \"{sharding}\"}}")
    };
    let parameters = (0..count).map(parameter).collect::<Vec<_>>().join(", ");
    format!(
        "func.func @main({parameters}) -> (tensor<2xi32> {{mhlo.sharding = \"{sharding}\"}}) {{
           %sum = stablehlo.add %p0, %p{} : tensor<2xi32>
           return %sum : tensor<2xi32> }}",
        count - 1
    )
}

/// XLA's CPU compiler makes the tuple as the TPU's does, and can run the result.
#[test]
fn tupled_parameters_are_still_given_one_by_one() {
    in_child(&["cpu"], || {
        // SAFETY: the CPU plugin takes tupled parameters too.
        let source = unsafe {
            pjrt::test_util::force_quirk(pjrt::PluginSource::find("cpu").unwrap(), "limits_parameters")
        };
        let client = source.load().unwrap().client().build().unwrap();
        for (count, sharding, length) in
            [(2000, "{replicated}", 2), (2001, "{replicated}", 2), (COUNT, "{devices=[2]0,1}", 1)]
        {
            let compiled = client.compile(wide_program(count, sharding)).unwrap();
            // SAFETY: we have just saved it.
            let loaded = unsafe { client.load_executable(&compiled.serialize().unwrap()) }.unwrap();
            let optimized = compiled.optimized_program().unwrap();
            assert_eq!(optimized.code.windows(17).any(|name| name == b"get-tuple-element"), count > 2000);
            for program in [compiled, loaded] {
                let donatable: Vec<_> =
                    (0..count).filter(|at| program.parameters()[*at].is_donatable()).collect();
                assert_eq!(donatable, [count - 1]);
                let upload = |device, value: usize| {
                    client.upload([length]).to(device).copy(&vec![value as i32; length]).unwrap()
                };
                let lists: Vec<Vec<_>> = program
                    .devices()
                    .iter()
                    .map(|device| (1..=count).map(|value| upload(device, value)).collect())
                    .collect();
                let borrowed =
                    program.run_all(lists.iter().map(|list| list.iter().map(Arg::Borrow))).unwrap();
                for outputs in borrowed.iter().chain(&program.run_all(lists).unwrap()) {
                    assert_eq!(outputs[0].to_vec::<i32>().unwrap(), vec![count as i32 + 1; length]);
                }
            }
        }
    });
}

#[test]
fn a_promise_has_the_devices_own_layout() {
    let fake = Fake::new(&["quirk layout {0,1:T(8,128)}"]);
    let client = fake.load().unwrap().client().build().unwrap();
    let (later, promise) = client.upload([2, 3]).promise(ElementType::S32).unwrap();
    assert_eq!(fake.count("promised in [0, 1] with 1 tiles"), 1);
    promise.fulfill(client.buffer(&[7; 6], [2, 3]).unwrap()).unwrap();
    // It had that layout already, and so did not go through the host.
    assert_eq!(fake.count("PJRT_Buffer_ToHostBuffer"), 0);
    later.wait().unwrap();
}
