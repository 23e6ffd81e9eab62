//! The names of parameters and outputs.

use crate::support::{assert_contains, assert_error, pjrt, run};
use library_tests::executable::{client, fixture};
use pjrt::{ErrorKind, Port};

#[test]
fn ports_have_names_in_messages_in_saved_executables_and_in_the_command() {
    let client = client();
    let compiled = client.compile(fixture("several.mlirbc")).unwrap();
    // SAFETY: we have just made it.
    let loaded = unsafe { client.load_executable(&compiled.serialize().unwrap()) }.unwrap();
    for executable in [compiled, loaded] {
        let names = executable.parameters().iter().chain(executable.outputs()).map(Port::name);
        assert!(names.eq(["a", "b", "result[0]", "result[1]", "result[2]"].map(Some)));
        let (right, wrong) = (client.buffer(&[0.0_f32; 6], [2, 3]).unwrap(), client.scalar(1).unwrap());
        assert_error(
            executable.run([right, wrong]),
            ErrorKind::InvalidArgument,
            &["argument 1", r#"parameter is "b""#],
        );
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/exported/several.mlirbc");
    assert_eq!(
        run(&mut pjrt(&["compile", "--plugin=cpu", "--json", path])).exits(0).json()["parameters"][1]["name"],
        "b"
    );
    assert_contains(run(&mut pjrt(&["compile", "--plugin=cpu", path])).exits(0).stdout, &["result[2]"]);
}
