//! `pjrt plugins`, which loads nothing.

use anyhow::Result;
use pjrt::PluginSource;
use serde_json::{Value as Json, json};

use crate::cli::Global;
use crate::output::{self, hang, plain};
use crate::{Succeeded, table};

pub fn describe(source: &PluginSource) -> Json {
    json!({
        "name": source.name(),
        "version": source.version(),
        "path": source.path().display().to_string(),
        "source": source.origin().to_string(),
    })
}

pub fn run(global: &Global) -> Result<Succeeded> {
    let sources = PluginSource::all()?;
    let entry = |(index, source): (usize, &PluginSource)| {
        let mut entry = describe(source);
        entry["default"] = sources[..index].iter().all(|earlier| earlier.name() != source.name()).into();
        entry["problem"] = source.inspect().err().map(|error| error.to_string()).into();
        entry
    };
    let plugins: Vec<Json> = sources.iter().enumerate().map(entry).collect();
    if global.json {
        return output::json(&json!({"plugins": plugins, "searched": PluginSource::searched_places()?}))
            .map(|()| true);
    }
    if plugins.is_empty() {
        let places = PluginSource::searched_places()?.join("\n  ");
        output::note(format!(
            "No plugin was found. Looked in:\n  {places}\nInstall one with `pjrt install cpu`."
        ));
        return Ok(true);
    }
    let heading = ["NAME", "VERSION", "DEFAULT", "FOUND IN", "PATH"].map(String::from).to_vec();
    let row = |plugin: &Json| {
        ["name", "version", "default", "source", "path"].map(|key| plain(&plugin[key])).to_vec()
    };
    output::text(table::render(std::iter::once(heading).chain(plugins.iter().map(row))))?;
    for problem in plugins.iter().filter_map(|plugin| plugin["problem"].as_str()) {
        output::note(format!("warning: {}", hang(problem, "  ")));
    }
    Ok(true)
}
