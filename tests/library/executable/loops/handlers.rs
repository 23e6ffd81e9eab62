//! A handler's failure on one device ends the run on all, whatever the program does with its result.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use pjrt::ErrorKind;
use pjrt::ffi::{self, Call};

use super::*;
use crate::support::{assert_contains, assert_error};

/// The device on which the handlers fail, or -1, and at which of its calls, from 0.
static FAILS_ON: AtomicI32 = AtomicI32::new(-1);
static FAILS_AT: AtomicI32 = AtomicI32::new(0);
static CALLS: [AtomicI32; 4] = [const { AtomicI32::new(0) }; 4];

const INT: &str = "tensor<i32>";
/// Large enough that the plugin runs a program's independent operations at once.
const STATE: &str = "tensor<4096xf32>";

fn count(call: &Call) -> ffi::Result<i32> {
    let device = call.device_ordinal()?;
    let number = CALLS[device as usize].fetch_add(1, SeqCst);
    if (device, number) == (FAILS_ON.load(SeqCst), FAILS_AT.load(SeqCst)) {
        Err("out of luck".into())
    } else {
        Ok(number)
    }
}

/// `one` gives 1, `own_id_plus_one` that, and `three_ones` gives 1 three times and then 0. Each takes any operands.
fn register(client: &Client) {
    let register = |name, value: fn(i32, i32) -> i32| {
        let handler = move |call: &Call| {
            call.output::<i32>(0)?[0] = value(count(call)?, call.device_ordinal()?);
            Ok(())
        };
        client.plugin().register_handler(name, handler).unwrap();
    };
    register("one", |_, _| 1);
    register("own_id_plus_one", |_, device| device + 1);
    register("three_ones", |number, _| (number < 3).into());
}

/// A call that gives an `i32`. With an operand, which is a state, it comes after whatever computes that.
fn ask(handler: &str, operand: &str) -> String {
    let operands = if operand.is_empty() { "" } else { STATE };
    format!(
        "stablehlo.custom_call @{handler}({operand}) {{api_version = 4 : i32, has_side_effect = true, backend_config = {{}}}}
           : ({operands}) -> {INT}"
    )
}

fn total(operand: &str, of: &str) -> String {
    let scalar = if of == INT { INT } else { "tensor<f32>" };
    format!(
        r#""stablehlo.all_reduce"({operand}) ({{
           ^bb0(%a: {scalar}, %b: {scalar}):
             %sum = stablehlo.add %a, %b : {scalar}
             stablehlo.return %sum : {scalar}
           }}) {{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}} : ({of}) -> {of}"#
    )
}

/// Sums `state` over the devices if `selector` is 1, and leaves it if that is 0.
fn sum_if(selector: &str, state: &str) -> String {
    format!(
        r#""stablehlo.case"({selector}) ({{ stablehlo.return {state} : {STATE} }}, {{
             %summed = {}
             stablehlo.return %summed : {STATE}
           }}) : ({INT}) -> {STATE}"#,
        total(state, STATE)
    )
}

/// A loop over the integer `%i`, from `start`, and the state `%v`. `condition` makes `%go`, and `body` makes `%j` and `%w`.
fn repeat(start: &str, condition: &str, body: &str) -> String {
    format!(
        "%end, %r = stablehlo.while(%i = {start}, %v = %s) : {INT}, {STATE}
         cond {{ {condition}\n stablehlo.return %go : tensor<i1> }}
         do {{ {body}\n stablehlo.return %j, %w : {INT}, {STATE} }}"
    )
}

fn compare(how: &str, left: &str, right: &str) -> String {
    format!("%go = stablehlo.compare {how}, {left}, {right} : ({INT}, {INT}) -> tensor<i1>")
}

/// `body` makes the state `%r` from `%s`, which is all ones. It may use the integers `%c0`, `%c1`, `%c3` and `%id`.
fn program(body: &str) -> String {
    format!(
        "module attributes {{mhlo.num_replicas = 4 : i32}} {{ func.func @main(%x: {ARRAY}) -> {ARRAY} {{
           %wide = stablehlo.broadcast_in_dim %x, dims = [1] : ({ARRAY}) -> tensor<1024x4xf32>
           %s = stablehlo.reshape %wide : (tensor<1024x4xf32>) -> {STATE}
           %c0 = stablehlo.constant dense<0> : {INT}
           %c1 = stablehlo.constant dense<1> : {INT}
           %c3 = stablehlo.constant dense<3> : {INT}
           %unsigned = stablehlo.replica_id : tensor<ui32>
           %id = stablehlo.convert %unsigned : (tensor<ui32>) -> {INT}
           {body}
           %y = stablehlo.slice %r [0:4] : ({STATE}) -> {ARRAY}
           return %y : {ARRAY} }} }}"
    )
}

fn run(executable: &Executable, fails_on: i32, fails_at: i32) -> Result<Vec<Outputs>> {
    CALLS.iter().for_each(|calls| calls.store(0, SeqCst));
    FAILS_ON.store(fails_on, SeqCst);
    FAILS_AT.store(fails_at, SeqCst);
    executable.run_all(ones(executable))
}

/// The program gets no warning, and gives `expected`. Whichever of a device's `calls` fails, the run gives that error.
#[track_caller]
fn survives(body: &str, calls: i32, expected: f32) {
    on_four_threads(|client| {
        let warnings = warnings();
        register(&client);
        let compiled = client.compile(program(body)).unwrap();
        for executable in [client.load_compiled(&compiled).unwrap(), compiled] {
            assert_eq!(warnings(), [""; 0]);
            for (device, call) in (0..40).flat_map(|round| (0..calls).map(move |call| (round % 4, call))) {
                assert_error(run(&executable, device, call), ErrorKind::Plugin, &["failed: out of luck"]);
                assert_all(run(&executable, -1, 0), expected);
            }
        }
    });
}

#[test]
fn its_result_picks_a_branch() {
    on_four_threads(|client| {
        let has_batch = |more: &mut [i32], call: &Call| {
            more[0] = 1;
            count(call).map(drop)
        };
        client.plugin().register_handler("has_batch", has_batch).unwrap();
        let executable = client.compile(case("handler_picks_branch")).unwrap();
        for device in [1, 0] {
            assert_error(
                run(&executable, device, 0),
                ErrorKind::Plugin,
                &["`has_batch` failed: out of luck"],
            );
        }
        assert_all(run(&executable, -1, 0), 2.0);
    });
}

#[test]
fn its_result_picks_a_branch_together_with_the_devices_own_values() {
    let selector = format!("%k = {}\n%same = stablehlo.subtract %k, %id : {INT}", ask("own_id_plus_one", ""));
    survives(&format!("{selector}\n%r = {}", sum_if("%same", "%s")), 1, 4.0);
}

/// Makes `%above` 1 if the sum of `%k` over the devices is above this device's id. A sum of 3 divides the devices.
fn sum_is_above_id() -> String {
    format!(
        "%all = {}\n{}\n%above = stablehlo.convert %go : (tensor<i1>) -> {INT}",
        total("%k", INT),
        compare("GT", "%all", "%id")
    )
}

#[test]
fn the_sum_of_its_results_picks_a_branch_together_with_the_devices_own_values() {
    survives(
        &format!("%k = {}\n{}\n%r = {}", ask("one", ""), sum_is_above_id(), sum_if("%above", "%s")),
        1,
        4.0,
    );
}

#[test]
fn two_calls_in_turn_pick_branches_while_a_collective_runs() {
    let calls = format!(
        "%k = {}
         %float = stablehlo.convert %k : ({INT}) -> tensor<f32>
         %after = stablehlo.broadcast_in_dim %float, dims = [] : (tensor<f32>) -> {STATE}
         %j = {}",
        ask("one", ""),
        ask("one", "%after")
    );
    let branches = format!("%second = {}\n%r = {}", sum_if("%k", "%first"), sum_if("%j", "%second"));
    survives(&format!("%first = {}\n{calls}\n{branches}", total("%s", STATE)), 2, 64.0);
}

#[test]
fn the_results_of_calls_that_overlap_pick_a_branch() {
    let mut body = format!("%k0 = stablehlo.add %c0, %c1 : {INT}\n");
    for call in 1..=8 {
        body += &format!(
            "%c{call}f = stablehlo.constant dense<{call}.0> : {STATE}
             %in{call} = stablehlo.power %s, %c{call}f : {STATE}
             %out{call} = {}
             %k{call} = stablehlo.multiply %k{}, %out{call} : {INT}\n",
            ask("one", &format!("%in{call}")),
            call - 1
        );
    }
    survives(&format!("{body}%r = {}", sum_if("%k8", "%s")), 8, 4.0);
}

#[test]
fn it_is_a_loops_condition() {
    let condition = format!("%more = {}\n{}", ask("three_ones", ""), compare("NE", "%more", "%c0"));
    let body = format!("%j = stablehlo.add %i, %c1 : {INT}\n%w = {}", total("%v", STATE));
    survives(&repeat("%c0", &condition, &body), 4, 64.0);
}

#[test]
fn its_result_is_the_step_of_a_loop_that_zero_would_never_end() {
    let body = format!("%j = stablehlo.add %i, %step : {INT}\n%w = {}", total("%v", STATE));
    survives(
        &format!("%step = {}\n{}", ask("one", ""), repeat("%c0", &compare("LT", "%i", "%c3"), &body)),
        1,
        64.0,
    );
}

#[test]
fn its_result_picks_a_branch_while_another_collective_runs() {
    survives(
        &format!("%first = {}\n%k = {}\n%r = {}", total("%s", STATE), ask("one", ""), sum_if("%k", "%first")),
        1,
        16.0,
    );
}

/// A training loop: one handler gives the batch, and another, beside the collective, says whether there is more.
#[test]
fn its_result_ends_a_loop_while_the_loops_collective_runs() {
    let body = format!(
        "%batch = {}
         %scale = stablehlo.convert %batch : ({INT}) -> tensor<f32>
         %spread = stablehlo.broadcast_in_dim %scale, dims = [] : (tensor<f32>) -> {STATE}
         %scaled = stablehlo.multiply %v, %spread : {STATE}
         %w = {}
         %j = {}",
        ask("one", ""),
        total("%scaled", STATE),
        ask("more", "")
    );
    on_four_threads(|client| {
        let warnings = warnings();
        register(&client);
        // Each step makes two calls, so the third step is the last.
        let more = |more: &mut [i32], call: &Call| count(call).map(|number| more[0] = (number < 4).into());
        client.plugin().register_handler("more", more).unwrap();
        let executable = client.compile(program(&repeat("%c1", &compare("NE", "%i", "%c0"), &body))).unwrap();
        assert_eq!(warnings(), [""; 0]);
        for round in 0..120 {
            assert_error(run(&executable, round % 4, round / 4 % 6), ErrorKind::Plugin, &["out of luck"]);
            assert_all(run(&executable, -1, 0), 64.0);
        }
    });
}

/// Makes `%k` the handler's result on device 0, and 0 on the others.
fn on_device_0(handler: &str) -> String {
    format!(
        r#"%k = "stablehlo.case"(%id) ({{ %own = {}
             stablehlo.return %own : {INT} }}, {{ stablehlo.return %c0 : {INT} }}) : ({INT}) -> {INT}"#,
        ask(handler, "")
    )
}

#[test]
fn only_one_device_calls_it_in_a_long_loop() {
    on_four_threads(|client| {
        let warnings = warnings();
        register(&client);
        let body = format!(
            "{}\n%j = stablehlo.add %i, %c1 : {INT}\n%w = {}",
            on_device_0("one"),
            total("%v", STATE)
        );
        let limit =
            format!("%limit = stablehlo.constant dense<5000> : {INT}\n{}", compare("LT", "%i", "%limit"));
        let executable = client.compile(program(&repeat("%c0", &limit, &body))).unwrap();
        assert_error(run(&executable, 0, 5), ErrorKind::Plugin, &["out of luck"]);
        assert_eq!((CALLS[0].load(SeqCst), warnings()), (6, vec![]));
    });
}

#[test]
fn only_one_device_calls_it_and_a_collective_spreads_its_decision() {
    on_four_threads(|client| {
        let warnings = warnings();
        register(&client);
        let body =
            format!("{}\n%all = {}\n%r = {}", on_device_0("one"), total("%k", INT), sum_if("%all", "%s"));
        let executable = client.compile(program(&body)).unwrap();
        assert_error(run(&executable, 0, 0), ErrorKind::Plugin, &["out of luck"]);
        assert_all(run(&executable, -1, 0), 4.0);
        assert_eq!(warnings(), [""; 0]);
    });
}

#[test]
fn its_failure_is_the_only_way_out_of_a_loop() {
    on_four_threads(|client| {
        let warnings = warnings();
        register(&client);
        let forever = "%go = stablehlo.constant dense<true> : tensor<i1>";
        let body = format!("%w = {}\n%j = {}", total("%v", STATE), ask("one", "%w"));
        let executable = client.compile(program(&repeat("%c0", forever, &body))).unwrap();
        assert_error(run(&executable, 2, 50), ErrorKind::Plugin, &["out of luck"]);
        assert_eq!(warnings(), [""; 0]);
    });
}

#[test]
fn a_program_that_cannot_be_made_safe_gets_a_warning_and_still_runs() {
    on_four_threads(|client| {
        let warnings = warnings();
        register(&client);
        let others_take_1 =
            format!("%other = stablehlo.minimum %id, %c1 : {INT}\n%same = stablehlo.add %k, %other : {INT}");
        let beside = format!("%first = {}\n%k = {}", total("%s", STATE), ask("own_id_plus_one", ""));
        let loop_body = format!("%w = {}\n%j = {}", total("%v", STATE), ask("three_ones", ""));
        for (body, expected, words) in [
            (
                format!("{}\n{others_take_1}\n%r = {}", on_device_0("one"), sum_if("%same", "%s")),
                4.0,
                ["`one`", "not every device"],
            ),
            (
                format!(
                    "{beside}\n%same = stablehlo.subtract %k, %id : {INT}\n%r = {}",
                    sum_if("%same", "%first")
                ),
                16.0,
                ["`own_id_plus_one`", "may differ between devices"],
            ),
            (
                format!(
                    "{beside}\n%j = {}\n%gap = stablehlo.subtract %k, %j : {INT}\n\
                     %same = stablehlo.add %gap, %c1 : {INT}\n%r = {}",
                    ask("own_id_plus_one", ""),
                    sum_if("%same", "%first")
                ),
                16.0,
                ["`own_id_plus_one`", "may differ between devices"],
            ),
            (
                format!("{beside}\n{}\n%r = {}", sum_is_above_id(), sum_if("%above", "%first")),
                16.0,
                ["`own_id_plus_one`", "by way of a collective"],
            ),
            (
                format!(
                    "%first = {}\n%k = {}\n%j = {}\n%second = {}\n%r = {}",
                    total("%s", STATE),
                    ask("one", ""),
                    ask("one", "%s"),
                    sum_if("%k", "%first"),
                    sum_if("%j", "%second")
                ),
                64.0,
                ["`one`", "two of its calls may overlap"],
            ),
            (repeat("%c1", &compare("NE", "%i", "%c0"), &loop_body), 256.0, ["zeros", "do not end a loop"]),
        ] {
            let executable = client.compile(program(&body)).unwrap();
            let [warning] = warnings().try_into().unwrap();
            assert_contains(warning, &[&["may strand the devices of"][..], &words].concat());
            assert_all(run(&executable, -1, 0), expected);
        }
    });
}

/// Device 0 gets a zero, and so skips the collective that the others wait at.
#[test]
fn devices_that_are_stranded_all_the_same_give_errors_and_hold_nothing_up() {
    on_four_threads(|client| {
        register(&client);
        let body = format!(
            "{}\n%other = stablehlo.minimum %id, %c1 : {INT}\n%same = stablehlo.add %k, %other : {INT}\n%r = {}",
            on_device_0("one"),
            sum_if("%same", "%s")
        );
        let (executable, single) = (client.compile(program(&body)).unwrap(), queued(&client, ABS, false));
        assert_error(run(&executable, 0, 0), ErrorKind::Plugin, &["out of luck"]);
        let stranded = ["stranded at a collective", "new client"];
        assert_error(run(&executable, -1, 0), ErrorKind::Busy, &stranded);
        assert_error(single.run([filled(&client.devices()[1], 1.0)]), ErrorKind::Busy, &stranded);
        assert_error(client.devices()[1].synchronize(), ErrorKind::Busy, &stranded);
        drop((executable, single, client));
        let executable = Client::cpu().unwrap().compile(program(&body)).unwrap();
        assert_all(run(&executable, -1, 0), 4.0);
    });
}
