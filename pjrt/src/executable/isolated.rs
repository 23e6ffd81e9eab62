//! Decides whether a program is compiled in a helper process.

use crate::isolate::helper_program::HelperProgram;
use crate::plugin::load::reading_environment;
use crate::{Client, CompileOptions, Error, ErrorKind, Isolation, Result};

pub(crate) const VARIABLE: &str = "PJRT_ISOLATE_COMPILER";

/// The way to compile one program in a helper.
pub(crate) struct Isolated {
    pub helper: HelperProgram,
    pub limits: Isolation,
}

/// `reason` completes "cannot be isolated: …".
pub(crate) fn cannot_isolate(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the compiler cannot be isolated: {reason}"))
        .advise(format!("To compile in this process, leave out isolate_compiler and unset {VARIABLE}."))
}

impl Isolated {
    /// Returns `None` if neither the options, nor the client, nor the environment asks for isolation.
    pub fn requested(options: &CompileOptions, of_client: Option<&Isolation>) -> Result<Option<Self>> {
        let limits = match options.isolation.as_ref().or(of_client) {
            Some(limits) => limits.clone(),
            None if reading_environment(is_set)? => Isolation::new(),
            None => return Ok(None),
        };
        let helper = HelperProgram::choose(limits.helper.as_deref());
        Ok(Some(Self {
            helper: helper.map_err(|error| error.context("the compiler cannot be isolated"))?,
            limits,
        }))
    }

    pub fn for_client(client: &Client, options: &CompileOptions) -> Result<Option<Self>> {
        let Some(isolated) = Self::requested(options, client.isolation())? else { return Ok(None) };
        let reason = if !client.quirks().has_repeatable_clients {
            format!("a helper cannot share the hardware of a {} client", client.platform_name())
        } else if client.inventory().addressable.len() != client.inventory().devices.len() {
            "a helper cannot join the job of a client of several hosts".to_owned()
        } else {
            return Ok(Some(isolated));
        };
        Err(cannot_isolate(reason).advise(format!(
            "Compile for its topology and use Client::load_compiled, or leave out isolate_compiler and unset {VARIABLE}."
        )))
    }
}

fn is_set() -> Result<bool> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    match &*value.to_string_lossy().trim().to_ascii_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::invalid(format!("{VARIABLE} is {value:?}")).advise("Set it to 1 or 0.")),
    }
}
