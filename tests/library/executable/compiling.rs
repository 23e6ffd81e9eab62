//! What is taken for a program, and what can be asked of the result.

use pjrt::{Arg, ElementType, ErrorKind, Program};

use super::*;
use crate::support::{any_client, assert_contains, assert_error, nth_device, scratch};

#[test]
fn text_may_be_as_editors_save_it() {
    let (client, folder) = (any_client(), scratch());
    let text = format!("\u{feff}\n// é\n{ADD}\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let [windows, old_mac] = ["\r\n", "\r"].map(|ending| text.replace('\n', ending).into_bytes());
    let newline_first = format!("\n{ADD}").into_bytes();
    for bytes in [windows, old_mac, newline_first, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        std::fs::write(folder.path().join("add.mlir"), bytes).unwrap();
        let program = Program::from_file(folder.path().join("add.mlir")).unwrap();
        assert_eq!(client.compile(program).unwrap().parameters().len(), 2);
    }
    assert_error(Program::from_file(folder.path().join("gone")), ErrorKind::NotFound, &["gone"]);
}

#[test]
fn what_is_no_program_is_named() {
    let client = any_client();
    let saved = client.compile(ADD).unwrap().serialize().unwrap();
    for (bytes, words) in [
        (&b""[..], "is empty"),
        (b" \r\n", "is empty"),
        (b"\xff\x00\x81", "not UTF-8"),
        (b"func\0", "not UTF-8"),
        (b"HloModule m\nENTRY e { ROOT x = f32[] constant(1) }", "HLO text"),
        (&saved, "Client::load_executable"),
    ] {
        assert_error(client.compile(bytes), ErrorKind::InvalidArgument, &[words]);
    }
    assert_contains(client.compile(ADD.replace("%x, %y", "%x, %z")).unwrap_err(), &[":2:", "undeclared"]);
    assert_contains(client.compile(ADD.replace("main", "other")).unwrap_err(), &["`main`"]);
    for name in ["matmul.mlirbc", "matmul.pb"] {
        let whole = fixture(name);
        client.compile(&whole[..whole.len() / 2]).unwrap_err();
    }
}

#[test]
fn a_program_may_take_or_give_nothing() {
    let client = any_client();
    let outputs = client.compile("func.func @main() -> () { return }").unwrap().run::<Arg>([]).unwrap();
    assert!(outputs.is_empty());
    outputs.wait().unwrap();
    outputs.ready().unwrap().wait().unwrap();
    let seven = "func.func @main() -> tensor<i32> {
      %seven = stablehlo.constant dense<7> : tensor<i32>
      return %seven : tensor<i32>
    }";
    assert_eq!(client.compile(seven).unwrap().run::<Arg>([]).unwrap()[0].to_scalar::<i32>().unwrap(), 7);
}

#[test]
fn tokens_pass_from_run_to_run() {
    let client = any_client();
    let program =
        "func.func @main(%t: !stablehlo.token, %x: tensor<f32>) -> (!stablehlo.token, tensor<f32>) {
      return %t, %x : !stablehlo.token, tensor<f32>
    }";
    let executable = client.compile(program).unwrap();
    let (token, x) = (client.upload([0]).zeros(ElementType::Pred).unwrap(), client.scalar(2.0_f32).unwrap());
    let first = executable.run([token, x]).unwrap();
    let second = executable.run(&first).unwrap();
    assert_eq!(floats(&second[1]), [2.0]);
    assert_eq!(second[0].to_bytes().unwrap(), [0_u8; 0]);
    second[0].layout().unwrap();
    second[0].copy_to(&nth_device(&client, 1)).unwrap().wait().unwrap();
}

#[test]
fn a_tuple_may_be_given_but_not_taken() {
    let client = any_client();
    let gives = "func.func @main(%x: tensor<f32>) -> tuple<tensor<f32>, tensor<f32>> {
      %pair = stablehlo.tuple %x, %x : tuple<tensor<f32>, tensor<f32>>
      return %pair : tuple<tensor<f32>, tensor<f32>>
    }";
    let run = || client.compile(gives).unwrap().run([client.scalar(1.0_f32).unwrap()]).unwrap();
    assert_eq!(run().into_array().unwrap().each_ref().map(floats), [[1.0], [1.0]]);
    assert_error(run().into_array::<3>(), ErrorKind::InvalidArgument, &["2 outputs, not 3"]);
    let takes =
        "func.func @main(%x: tuple<tensor<f32>>) -> tuple<tensor<f32>> { return %x : tuple<tensor<f32>> }";
    assert_error(client.compile(takes), ErrorKind::Unsupported, &["tuple"]);
}

#[test]
fn an_executable_describes_itself_after_its_client_is_dropped() {
    let compile = |name| any_client().compile(fixture(name)).unwrap();
    let matmul = compile("matmul.mlir");
    assert_eq!(format!("{:?}", *matmul), "jit_matmul(f32[2,3], f32[3,4]) -> (f32[2,4])");
    let port = &matmul.parameters()[0];
    assert_eq!(port.layout().unwrap().minor_to_major(), [1, 0]);
    assert!(port.sharding().is_none() && !port.is_donatable());
    assert_eq!(matmul.cost_analysis().unwrap()["flops"].as_float(), Some(48.0));
    let memory = matmul.memory_use().unwrap();
    assert_eq!((memory.argument_bytes, memory.output_bytes, memory.alias_bytes), (72, 32, 0));
    let optimized = matmul.optimized_program().unwrap();
    assert_eq!(optimized.format, "hlo_with_config");
    assert_contains(String::from_utf8_lossy(&optimized.code), &["jit_matmul"]);
    assert_eq!(matmul.fingerprint().unwrap(), compile("matmul.mlir").fingerprint().unwrap());
    assert_ne!(matmul.fingerprint().unwrap(), compile("sort.mlir").fingerprint().unwrap());
}

#[test]
fn the_cpu_cannot_compile_ahead_of_time() {
    let compiled = client().topology().unwrap().compile(ADD, &pjrt::CompileOptions::new());
    assert_error(compiled, ErrorKind::Unsupported, &["Client::compile"]);
}
