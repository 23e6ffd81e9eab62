//! Files for a parameter that its shards do not divide.

use crate::support::{pjrt, run, scratch};
use library_tests::executable::client;

#[test]
fn the_command_cuts_a_column_major_file_unevenly_along_both_axes() {
    let program = r#"func.func @main(%x: tensor<2x3xf32> {mhlo.sharding = "{devices=[3,2]<=[6]}"})
        -> (tensor<2x3xf32> {mhlo.sharding = "{devices=[3,2]<=[6]}"}) { return %x : tensor<2x3xf32> }"#;
    let folder = scratch();
    let (sharded, plain) = (folder.path().join("sharded.mlir"), folder.path().join("plain.mlir"));
    std::fs::write(&sharded, program).unwrap();
    std::fs::write(&plain, program.replace("mhlo.sharding", "my.note")).unwrap();
    drop(client());
    for input in ["f32.npy", "f32_fortran.npy"] {
        let input = format!("--input={}/tests/npy/{input}", env!("CARGO_MANIFEST_DIR"));
        let arguments = ["run", "--json", "--plugin=cpu", "-o", "cpu_device_count=6", &input];
        let [sharded, plain] = [&sharded, &plain].map(|path| run(pjrt(&arguments).arg(path)).exits(0).json());
        assert_eq!((&sharded["outputs"], &sharded["partitions"]), (&plain["outputs"], &6.into()));
    }
}
