//! Compiling for a topology in a helper.

use super::*;

const IDENTITY: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";

fn isolated() -> CompileOptions {
    CompileOptions::new().isolate_compiler(Isolation::new())
}

#[test]
fn the_result_can_be_asked_saved_and_loaded() {
    hooked(&[], || {
        let fake = Fake::new(&["quirk conforming"]);
        let (plugin, client): (Plugin, _) =
            (fake.load().unwrap(), fake.load().unwrap().client().build().unwrap());
        for topology in [plugin.topology("ring").unwrap(), client.topology().unwrap()] {
            let before = fake.count("calls PJRT_Compile");
            let theirs = topology.compile(IDENTITY, &isolated()).unwrap();
            assert_eq!(fake.count("calls PJRT_Compile"), before);
            let ours = topology.compile(IDENTITY, &CompileOptions::new()).unwrap();
            assert_eq!(
                (format!("{theirs:?}"), theirs.parameters()[0].name()),
                (format!("{ours:?}"), Some("x"))
            );
            assert_eq!(theirs.serialize().unwrap(), ours.serialize().unwrap());
            assert_eq!(theirs.fingerprint().unwrap(), ours.fingerprint().unwrap());
            assert_eq!(theirs.optimized_program().unwrap().code, ours.optimized_program().unwrap().code);
            assert_error(theirs.output_memory_kinds(), ErrorKind::Unsupported, &["helper process"]);
            assert!(theirs.as_raw_compiled().is_null());
        }
    });
}

#[test]
fn a_crash_is_an_error() {
    hooked(&[], || {
        let fake = Fake::new(&["quirk conforming", "crash PJRT_Compile SIGSEGV after 1"]);
        let topology = fake.load().unwrap().topology("ring").unwrap();
        for _ in 0..2 {
            topology.compile(IDENTITY, &isolated()).unwrap();
            assert_error(
                topology.compile(IDENTITY, &isolated()),
                ErrorKind::Crashed,
                &["SIGSEGV", "last words"],
            );
        }
    });
}
