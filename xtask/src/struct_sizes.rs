//! Checks the library's table of older struct sizes against the headers of those versions.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pjrt::ApiVersion;
use pjrt::probing::older_size;

use crate::headers;

/// They have API 0.54, 0.67, 0.72 and 0.90.
const WHEELS: [(&str, &str); 4] = [
    ("tensorflow-cpu==2.18.0", "089e71746960ea581dca53401f84b3b99c8537313e337a9e5dbf97036a936f7e"),
    ("tensorflow-cpu==2.19.0", "9389305ae3012288a5e367081b6757bfb9d86d4048c69989c659830b257e1c51"),
    ("tensorflow-cpu==2.20.0", "cf756bbe2d256e942ab5d0ad2c858fb40017581494febdb4387c149b1afde780"),
    ("tensorflow-cpu==2.21.0", "2b847d217b02ee7731ed91431daf3250daa0196c3c94614d23be27232e6e5b6c"),
];

pub fn check() -> Result<()> {
    let pinned = headers::fetch()?;
    let (_, ours) = sizes(&pinned)?;
    let older = WHEELS.iter().map(|(requirement, sha256)| headers::fetch_wheel(requirement, sha256));
    for include in older.chain([Ok(pinned.clone())]) {
        let (version, theirs) = sizes(&include?)?;
        // The table of functions is the plugin's to size.
        for (name, size) in theirs.iter().filter(|(name, _)| *name != "PJRT_Api") {
            let Some(whole) = ours.get(name) else { continue };
            let sent = older_size(name.trim_end_matches("_Args"), version).unwrap_or(*whole);
            ensure!(sent == *size, "{name} has {size} bytes in API {version}, and the library sends {sent}");
        }
        println!("API {version}: {} sizes agree", theirs.len());
    }
    Ok(())
}

/// Has the C compiler give the main header's version, and each of its `STRUCT_SIZE`s.
fn sizes(include: &Path) -> Result<(ApiVersion, BTreeMap<String, usize>)> {
    let header = std::fs::read_to_string(include.join(headers::C[0]))?;
    let names =
        header.split("\nPJRT_DEFINE_STRUCT_TRAITS(").skip(1).filter_map(|rest| rest.split(',').next());
    let names: Vec<&str> = names.map(str::trim).collect();
    let mut source = headers::includes(&headers::C[..1]) + "#include <stdio.h>\nint main(void) {\n";
    for constant in names.iter().map(|name| format!("{name}_STRUCT_SIZE")).chain(["PJRT_API_MINOR".into()]) {
        writeln!(source, r#"printf("%d\n", (int){constant});"#)?;
    }
    let program = crate::scratch("struct-sizes")?.join("print");
    std::fs::write(program.with_extension("cc"), source + "}\n")?;
    crate::run(
        Command::new("c++").arg("-I").arg(include).arg(program.with_extension("cc")).arg("-o").arg(&program),
    )?;
    let printed = String::from_utf8(Command::new(program).output()?.stdout)?;
    let mut numbers: Vec<usize> = printed.lines().map(str::parse).collect::<Result<_, _>>()?;
    let version = ApiVersion::new(0, numbers.pop().context("the program printed nothing")?.try_into()?);
    ensure!(numbers.len() > 100, "the header of API {version} declares its sizes in another way");
    Ok((version, names.into_iter().map(str::to_owned).zip(numbers).collect()))
}
