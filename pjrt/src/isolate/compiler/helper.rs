//! The helper's own side.

use super::messages::{Compiler, Details, Hardware, Request, Setup};
use crate::executable::isolated::cannot_isolate;
use crate::executable::snapshot::Snapshot;
use crate::ffi::registry::register_stand_in;
use crate::isolate::child;
use crate::{Client, CompileOptions, Compiled, Error, ErrorKind, Result, Topology};

enum Destination {
    Client(Client),
    Topology(Topology),
}

/// Returns at once unless this process is a helper.
pub(crate) fn serve() {
    let Some(mut next_request) = child::requests::<Compiler>() else { return };
    // A machine that runs out of memory should lose the helper, and not its parent.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut destination = None;
    loop {
        let (request, attachments) = next_request();
        let outcome = match (request, &destination, &attachments[..]) {
            (Request::SetUp(setup), ..) => set_up(*setup).map(|new| {
                destination = Some(new);
                (None, Vec::new())
            }),
            (Request::Compile(mends), Some(destination), [program, options]) => {
                compile(destination, program, options, mends)
            }
            (Request::Compile(_), ..) => Err(Error::invalid("the compiler's helper was given no program")),
        };
        match outcome {
            Ok((details, attachments)) => child::reply::<Compiler>(
                &Ok(details),
                &attachments.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            ),
            Err(error) => child::reply::<Compiler>(&Err(error.into()), &[]),
        }
    }
}

fn set_up(Setup { source, hardware, handlers }: Setup) -> Result<Destination> {
    // SAFETY: the parent made it from the source of a plugin that it has loaded.
    let plugin = unsafe { source.into_source() }.load()?;
    let destination = match hardware {
        Hardware::Client(options) => Destination::Client(plugin.client().options(options.collect()).build()?),
        Hardware::Named(name, options) => {
            Destination::Topology(plugin.topology_with(&name, &options.collect())?)
        }
        // SAFETY: the parent has just saved it.
        Hardware::Saved(bytes) => Destination::Topology(unsafe { plugin.load_topology(&bytes) }?),
    };
    handlers.iter().try_for_each(|(platform, name)| register_stand_in(plugin.api(), platform, name))?;
    Ok(destination)
}

/// The executable is destroyed before the reply, so that a crash in that is not blamed on the next program.
fn compile(
    destination: &Destination,
    program: &[u8],
    options: &[u8],
    mends: Vec<String>,
) -> Result<(Option<Details>, Vec<Vec<u8>>)> {
    let options = CompileOptions::from_serialized(options)?.mended_already(mends);
    match destination {
        Destination::Client(client) => {
            client.compile_with(program, &options).and_then(|executable| Ok((None, vec![save(&executable)?])))
        }
        Destination::Topology(topology) => topology.compile(program, &options).and_then(|compiled| {
            let (details, optimized) = Details::of(Snapshot::of(&compiled));
            Ok((Some(details), vec![save(&compiled)?, optimized]))
        }),
    }
}

fn save(compiled: &Compiled) -> Result<Vec<u8>> {
    compiled.serialize().map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => error,
        _ => cannot_isolate(format_args!("the plugin cannot save this program: {}", error.full_message())),
    })
}
