//! Turns operations into older versions that mean the same.

use super::writer::Writer;
use super::{DIALECTS, File, OperationName, encode, properties, since};
use crate::ir::{Attribute, AttributeId, Module, OperationId};

/// A version of a VHLO operation that adds to the one before it.
pub(crate) struct Upgrade {
    name: &'static str,
    older_name: &'static str,
    /// The version of StableHLO that brought it.
    pub since: [i64; 3],
    pub addition: Addition,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Addition {
    Regions,
    Property(&'static str),
}

const UPGRADES: [Upgrade; 3] = [
    Upgrade {
        name: "composite_v2",
        older_name: "composite_v1",
        since: [1, 14, 0],
        addition: Addition::Regions,
    },
    Upgrade {
        name: "custom_call_v2",
        older_name: "custom_call_v1",
        since: [1, 18, 0],
        addition: Addition::Property("result_tilings"),
    },
    Upgrade {
        name: "collective_broadcast_v2",
        older_name: "collective_broadcast_v1",
        since: [1, 20, 0],
        addition: Addition::Property("has_dynamic_root"),
    },
];

/// VHLO's code for the type `none`, which stands for an attribute that is absent.
const VHLO_NONE: usize = 33;

/// An operation that uses what its newer version added.
pub(crate) type TooNew = (OperationId, &'static Upgrade);

/// Makes the file readable by a plugin that reads StableHLO up to `version`.
pub(super) fn apply(
    writer: &mut Writer<'_, '_>,
    module: &Module<'_>,
    version: Option<&[i64]>,
) -> Result<(), TooNew> {
    let file = writer.file;
    let Some(version) = version.filter(|_| file.version >= since::PROPERTIES) else { return Ok(()) };
    let upgrade_of = |name: &OperationName<'_>| {
        let is_known = name.dialect == b"vhlo" && name.is_registered;
        UPGRADES
            .iter()
            .find(|upgrade| is_known && upgrade.name.as_bytes() == name.name && upgrade.since[..] > *version)
    };
    let upgrades: Vec<_> = file.names.iter().map(upgrade_of).collect();
    for (id, record) in file.records.iter().enumerate() {
        if let Some(upgrade) = upgrades[record.name] {
            remove_addition(writer, module, id, upgrade).ok_or((id, upgrade))?;
        }
    }
    // A program's own string may be the one that names an operation, so the older name is a new string.
    for (name, upgrade) in file.names.iter().zip(upgrades) {
        if let Some(older) = upgrade.map(|upgrade| writer.string(upgrade.older_name)) {
            writer.edit(DIALECTS, (name.encoded_at.clone(), encode(older << 1 | 1)));
        }
    }
    Ok(())
}

/// Fails unless the part that the upgrade added is empty.
fn remove_addition(
    writer: &mut Writer<'_, '_>,
    module: &Module<'_>,
    id: OperationId,
    upgrade: &Upgrade,
) -> Option<()> {
    let (file, operation) = (writer.file, &module.operations[id]);
    let record = &file.records[id];
    let Addition::Property(name) = upgrade.addition else { return (!record.has_regions).then_some(()) };
    let (index, index_at) = record.properties.clone()?;
    let mut all = properties::decode(operation.dialect, operation.name, file.properties[index])?;
    let added = all.remove(all.iter().position(|property| property.name == name)?);
    is_empty(file, module, added.value?).then_some(())?;
    let index = writer.properties(properties::to_bytes(&all));
    writer.edit_operations(record.section, (index_at, encode(index)));
    Some(())
}

fn is_empty(file: &File<'_>, module: &Module<'_>, attribute: AttributeId) -> bool {
    match module.attribute(attribute) {
        Attribute::Array(items) => items.is_empty(),
        Attribute::Bool(flag) => !flag,
        Attribute::Type(id) => (file.types.get(*id))
            .is_some_and(|entry| entry.dialect == b"vhlo" && entry.contents.rest() == encode(VHLO_NONE)),
        _ => false,
    }
}
