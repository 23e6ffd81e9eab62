//! Verifying an installation, and repairing it.

use std::os::unix::fs::FileExt;

use super::*;

#[test]
fn a_changed_byte_is_found_and_repaired() {
    let (home, wheel) = (scratch(), real_wheel());
    let verify = || run(&mut at(home.path(), &["install", "cpu", "--verify"]));
    let install =
        || run(at(home.path(), &["install", "cpu", "--json", "--from"]).arg(&wheel)).exits(0).json();
    assert_contains(verify().exits(1).stderr, &["cpu@0.0.1 is not installed"]);
    install();
    assert_contains(verify().exits(0).stdout, &["cpu@0.0.1 is intact"]);

    let folder = plugins_folder(home.path()).join("cpu@0.0.1");
    let (library, mut byte) =
        (File::options().read(true).write(true).open(folder.join(LIBRARY)).unwrap(), [0]);
    library.read_exact_at(&mut byte, 50 << 20).unwrap();
    library.write_all_at(&[!byte[0]], 50 << 20).unwrap();
    assert_contains(
        verify().exits(1).stderr,
        &["xla_cpu_pjrt.so\" fails its checksum", "`pjrt install cpu@0.0.1`"],
    );
    // A repair that cannot be made leaves what is there.
    run(at(home.path(), &["install", "cpu"]).env("PATH", "/missing")).exits(1);
    assert_eq!(contents(home.path()), ["cpu@0.0.1"]);
    assert_eq!(install()["already_present"], false);
    verify().exits(0);

    let installer = Installer::new("cpu").unwrap().home(home.path());
    let record = folder.join("xla_cpu_pjrt-0.0.1.dist-info/RECORD");
    fs::write(&record, "").unwrap();
    assert_error(installer.verify(), ErrorKind::BadLibrary, &["RECORD is incomplete"]);
    fs::remove_file(&record).unwrap();
    assert_error(installer.verify(), ErrorKind::BadLibrary, &["\"RECORD\" is missing"]);
    fs::remove_dir_all(record.parent().unwrap()).unwrap();
    assert_eq!(install()["already_present"], false);
    installer.verify().unwrap();
}

#[test]
fn lapack_is_verified_too() {
    pjrt_jax::lapack_installer().unwrap().home(home()).install().unwrap();
    assert_contains(run(&mut pjrt(&["install", "lapack", "--verify"])).exits(0).stdout, &["is intact"]);
    assert_contains(
        run(&mut at(scratch().path(), &["install", "lapack", "--verify"])).exits(1).stderr,
        &["not installed"],
    );
}
