//! JAX's kernels in programs that JAX would not write, and in processes that do not keep still.

use std::sync::mpsc;

use pjrt::{CompileOptions, ErrorKind};

use super::{child_with_lapack, client, export, model, with_lapack};
use crate::support::{Child, MB, assert_error, run, with_spare_memory};

/// Each real kernel's name, operands, results and attributes, for a batch of 2 and the dimensions m, n and k.
/// `S` is its type and `C` the complex one, and `k` is the lesser of m and n unless it is drawn too.
const CALLS: [&str; 15] = [
    "potrf mxmxS mxmxS,i32 uplo=L",
    "getrf mxnxS mxnxS,kxi32,i32 ",
    "geqrf mxnxS mxnxS,kxS ",
    "geqp3 mxnxS,nxi32 mxnxS,nxi32,kxS ",
    "orgqr mxnxS,kxS mxnxS ",
    "ormqr mxkxS,kxS,mxnxS mxnxS left=true,transpose=false",
    "syevd mxmxS mxmxS,mxS,i32 mode=V,uplo=U",
    "geev mxmxS mxS,mxS,mxmxC,mxmxC,i32 compute_left=V,compute_right=N",
    "gesdd mxnxS mxnxS,kxS,mxkxS,kxnxS,i32 mode=S",
    "gesvd mxnxS mxnxS,kxS,mxmxS,nxnxS,i32 mode=A",
    "sytrd mxmxS mxmxS,mxS,pxS,pxS,i32 uplo=L",
    "gehrd mxmxS mxmxS,pxS,i32 low=1:i32,high=m:i32",
    "gees mxmxS mxmxS,mxmxS,mxS,mxS,i32,i32 mode=V,sort=N",
    "gtsv mxS,mxS,mxS,mxnxS mxS,mxS,mxS,mxnxS,i32 ",
    "trsm mxmxS,mxnxS mxnxS side=L,uplo=L,trans_x=N,diag=N",
];

/// One of [`CALLS`], in which each size, type and letter is wrong once in `odds` times.
fn program(call: &str, random: &mut fastrand::Rng, odds: usize) -> String {
    let [name, operands, results, attributes] = call.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{call}")
    };
    let (m, n) = (random.usize(..6), random.usize(..6));
    let (m, n) = if name == "orgqr" { (m.max(n), m.min(n)) } else { (m, n) };
    let mut spell = |word: &str| {
        let right = match word {
            "m" => m,
            "n" => n,
            "k" => m.min(n),
            "p" => m.saturating_sub(1),
            "1" | "2" => word.parse().unwrap(),
            "S" | "C" if random.usize(..odds) == 0 => return "f32".to_owned(),
            "S" => return "f64".into(),
            "C" => return "complex<f64>".into(),
            "L" | "U" | "V" | "N" | "A" => {
                let letter =
                    if random.usize(..odds) == 0 { random.u8(b'A'..=b'V') } else { word.as_bytes()[0] };
                return format!("{letter} : ui8");
            }
            other => return other.into(),
        };
        if random.usize(..odds) == 0 { random.usize(..7) } else { right }.to_string()
    };
    let mut types = |list: &str| -> Vec<String> {
        let tensor = |each: &str| {
            format!(
                "tensor<{}>",
                format!("2x{each}").split('x').map(&mut spell).collect::<Vec<_>>().join("x")
            )
        };
        list.split(',').map(tensor).collect()
    };
    let (operands, results) = (types(operands), types(results));
    let attribute = |each: &str| {
        let (key, value) = each.split_once('=').unwrap();
        let value = if value == "S" {
            "83 : ui8".into()
        } else {
            value.split(':').map(&mut spell).collect::<Vec<_>>().join(" : ")
        };
        format!("{key} = {value}")
    };
    let attributes = attributes.split_terminator(',').map(attribute).collect::<Vec<_>>().join(", ");
    let names =
        |letter: char, count: usize| (0..count).map(|index| format!("%{letter}{index}")).collect::<Vec<_>>();
    let (xs, ys) = (names('x', operands.len()), names('y', results.len()).join(", "));
    let parameters: Vec<String> =
        xs.iter().zip(&operands).map(|(x, tensor)| format!("{x}: {tensor}")).collect();
    let (parameters, xs, operands, results) =
        (parameters.join(", "), xs.join(", "), operands.join(", "), results.join(", "));
    format!(
        "func.func @main({parameters}) -> ({results}) {{
           {ys} = stablehlo.custom_call @lapack_d{name}_ffi({xs}) {{api_version = 4 : i32, backend_config = {{{attributes}}}}}
             : ({operands}) -> ({results})
           return {ys} : {results} }}"
    )
}

/// Call this in a child, which must then [pass in silence](assert_lapack_was_content).
pub fn make_right_and_wrong_calls() {
    let (client, mut random, mut refused) = (client(), fastrand::Rng::with_seed(12), 0);
    for (call, round) in CALLS.iter().flat_map(|call| (0..30).map(move |round| (call, round))) {
        let is_right = round < 12;
        let text = program(call, &mut random, if is_right { usize::MAX } else { 10 });
        let executable = pjrt_jax::compile(&client, &text, &CompileOptions::new()).unwrap();
        let mut noise = |port: &pjrt::Port| {
            let bytes: Vec<u8> = (0..port.shape().byte_count()).map(|_| random.u8(..)).collect();
            client.upload(port.shape().dims()).bytes_of(port.shape().element_type()).copy(&bytes).unwrap()
        };
        let arguments: Vec<_> = executable.parameters().iter().map(&mut noise).collect();
        if let Err(error) = executable.run(arguments).and_then(|outputs| outputs.wait()) {
            assert!(!is_right && !error.to_string().contains("panicked"), "{error}\n{text}");
            refused += 1;
        }
    }
    assert!(refused > 80, "{refused}");
}

/// On an illegal argument, the reference LAPACK exits, and OpenBLAS only prints.
pub fn assert_lapack_was_content(mut child: Child) {
    let ran = child.passes();
    assert!(!(ran.stdout.clone() + &ran.stderr).contains("On entry to"), "{ran:?}");
}

#[test]
fn a_wrong_call_is_an_error_before_lapack_has_it() {
    match Child::case() {
        Some(_) => make_right_and_wrong_calls(),
        None => assert_lapack_was_content(child_with_lapack("")),
    }
}

#[test]
fn one_call_registers_the_kernels_for_any_program() {
    with_lapack(|| {
        let (client, case) = (client(), super::cases::Case::named(&super::saved(), "linalg"));
        let linalg = export("linalg");
        let error = client.compile(linalg.program()).unwrap_err();
        assert!(error.to_string().contains("pjrt-safe-jax"), "{error}");
        (0..2).for_each(|_| pjrt_jax::register_kernels(&client).unwrap());
        let outputs = client.compile(linalg.program()).unwrap().run(case.upload(&client)).unwrap();
        case.outputs[0].assert_near(&outputs[0].to_bytes().unwrap(), "cholesky");
    });
}

#[test]
fn a_callback_into_python_is_explained() {
    let text = "func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %y = stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) {api_version = 4 : i32, backend_config = {}}
        : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32> }";
    let compiled = pjrt_jax::compile(&client(), text, &CompileOptions::new());
    assert_error(compiled, ErrorKind::Unsupported, &["calls back into Python", "jax.debug.print"]);
}

/// A solve that is large enough for OpenBLAS to use its own threads.
fn large_solve(client: &pjrt::Client) -> impl Fn() + Send + Sync + use<> {
    let model = pjrt_jax::Model::new(client, &export("large_solve")).unwrap();
    let twice: Vec<f32> = (0..300 * 300).map(|at| if at % 301 == 0 { 2.0 } else { 0.0 }).collect();
    let twice = client.buffer(&twice, [300, 300]).unwrap();
    move || assert_eq!(model.call([&twice]).unwrap()[0].to_vec::<f32>().unwrap(), [150.0])
}

#[test]
fn many_threads_with_small_stacks_share_lapack() {
    with_lapack(|| {
        let client = client();
        let (solve, (linalg, case)) = (large_solve(&client), model(&client, "linalg"));
        std::thread::scope(|scope| {
            for _ in 0..200 {
                let work = || (solve(), case.assert_gave(linalg.call(case.upload(&client))));
                std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, work).unwrap();
            }
        });
    });
}

#[test]
fn lapack_without_memory_is_an_error_and_works_once_there_is_some() {
    with_lapack(|| {
        // SAFETY: it takes only a number. It turns a hang into a failure.
        unsafe { libc::alarm(120) };
        let client = client();
        let load = |spare: &u64| match with_spare_memory(spare * MB, pjrt_jax::load_lapack) {
            Ok(_) => true,
            refused => (assert_error(refused, ErrorKind::OutOfMemory, &["LAPACK needs", "ulimit"]), false).1,
        };
        assert!((10..).step_by(10).find(load).unwrap() > 60);

        let model = pjrt_jax::Model::new(&client, &export("large_solve")).unwrap();
        let twice: Vec<f32> = (0..300 * 300).map(|at| if at % 301 == 0 { 2.0 } else { 0.0 }).collect();
        let twice = client.buffer(&twice, [300, 300]).unwrap();
        // The plugin's threads get their heaps first.
        client.compile(crate::executable::fixture("matmul.mlirbc")).unwrap();
        let solve = || model.call([&twice])?[0].to_scalar::<f32>();
        let (start, mut solved) = (std::sync::Barrier::new(5), Vec::new());
        for spare in [6, 12, 20, 30, 50, 80, 200, 2000] {
            let outcomes = std::thread::scope(|scope| {
                let wait_and_solve = || (drop(vec![0_u8; 64]), start.wait(), start.wait(), solve()).3;
                let threads = [(); 4].map(|()| scope.spawn(wait_and_solve));
                start.wait();
                with_spare_memory(spare * MB, || (start.wait(), threads.map(|each| each.join().unwrap())).1)
            });
            solved.push(outcomes.iter().filter(|outcome| outcome.is_ok()).count());
            for outcome in outcomes {
                match outcome {
                    Ok(sum) => assert_eq!(sum, 150.0),
                    refused => drop(assert_error(refused, ErrorKind::OutOfMemory, &[])),
                }
            }
        }
        assert!(solved[0] < 4 && solved[7] == 4, "{solved:?}");
    });
}

#[test]
fn a_row_major_handler_of_the_users_sits_between_lapacks_calls() {
    fn numbered(from: &[f32], to: &mut [f32]) -> pjrt::ffi::Result {
        (0..).zip(from).zip(to).for_each(|((at, from), to): ((u8, _), _)| *to = from + f32::from(at));
        Ok(())
    }
    let cholesky = |from: &str, to: &str| {
        format!(
            "%{to}, %{to}_info = stablehlo.custom_call @lapack_spotrf_ffi(%{from}) {{api_version = 4 : i32,
               backend_config = {{uplo = 76 : ui8}}, operand_layouts = [dense<[0, 1]> : tensor<2xindex>],
               result_layouts = [dense<[0, 1]> : tensor<2xindex>, dense<> : tensor<0xindex>]}}
               : (tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<i32>)"
        )
    };
    let text = format!(
        "func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {{ {}
           %b = stablehlo.custom_call @numbered(%a) {{api_version = 4 : i32}} : (tensor<2x2xf32>) -> tensor<2x2xf32>
           {} return %c : tensor<2x2xf32> }}",
        cholesky("x", "a"),
        cholesky("b", "c")
    );
    with_lapack(|| {
        let client = client();
        client.plugin().register_handler("numbered", numbered).unwrap();
        let executable = pjrt_jax::compile(&client, &text, &CompileOptions::new()).unwrap();
        // The factor is [4, 7; 4, 15], with the upper part left alone, and the handler makes that [4, 8; 6, 18].
        let outputs =
            executable.run([client.buffer(&[16.0_f32, 7.0, 16.0, 241.0], [2, 2]).unwrap()]).unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [2.0, 8.0, 3.0, 3.0]);
    });
}

#[test]
fn the_process_may_fork_and_end_inside_lapack() {
    if Child::case().is_none() {
        return (0..10).for_each(|_| drop(run(&mut child_with_lapack("").0).exits(7)));
    }
    // SAFETY: it takes only a number. It turns a hang into a failure.
    unsafe { libc::alarm(120) };
    let (solve, (send, receive)) = (&*Box::leak(Box::new(large_solve(&client()))), mpsc::sync_channel(0));
    for send in vec![send; 3] {
        std::thread::spawn(move || {
            loop {
                solve();
                send.send(()).unwrap();
            }
        });
    }
    for () in receive.iter().take(10) {
        // SAFETY: the child only exits, and `waitpid` takes no status.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(0),
                pid => assert_eq!(libc::waitpid(pid, std::ptr::null_mut(), 0), pid),
            }
        }
    }
    std::process::exit(7);
}
