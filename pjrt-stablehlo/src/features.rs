//! What is valid, and some compilers cannot take.

use crate::ir::{Attribute, Kind, Module, OperationId, Type, lossy};
use crate::structure::Structure;
use crate::summary::shardings::is_manual;
use crate::types::{self, Dimension};
use crate::{Fault, FaultKind};

/// Something valid that a compiler may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// A type of the dialect `quant`.
    Quantization,
    /// A constant that is a `dense_resource`.
    Resource,
    /// A dimension that is bounded, or that the compiler would have to work out.
    DynamicDimension,
    /// A mesh or an axis whose name has a backslash or is not ASCII.
    EscapedMeshName,
    /// A parameter of `main` with a manual sharding, in a program of several partitions that has a result without one.
    ManualParameter,
    /// A result of `main` that has a dynamic dimension, and asks for another order than row-major.
    ReorderedDynamicResult,
}

impl Feature {
    fn noun(self) -> &'static str {
        match self {
            Self::Quantization => "a quantised type",
            Self::Resource => "a dense_resource",
            Self::DynamicDimension => "a dynamic dimension",
            Self::EscapedMeshName => "a name with escapes",
            Self::ManualParameter => "a parameter with a manual sharding",
            Self::ReorderedDynamicResult => "a dynamic result that is not row-major",
        }
    }

    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::Quantization => {
                "Lower it to integer arithmetic first, as stablehlo-opt --stablehlo-legalize-quant-to-math does."
            }
            Self::Resource => "Write the constant as dense<…>, or pass it as an argument.",
            Self::DynamicDimension => {
                "Give every dimension a fixed size: export the program for the sizes that you use, or pad the data to one size."
            }
            Self::EscapedMeshName => "Use an ASCII name with no backslash.",
            Self::ManualParameter => "Shard the parameter, and pass it through @SPMDFullToShardShape.",
            Self::ReorderedDynamicResult => {
                "Take mhlo.layout_mode off that result, and reorder it as you download it."
            }
        }
    }

    fn lacking_in(self, subject: &str) -> (Self, Fault) {
        let message = format!("{subject} has {}, which the plugin cannot compile", self.noun());
        (self, Fault::new(FaultKind::Unsupported, message, self.advice()))
    }
}

/// Returns each feature that the program needs, with its first use.
pub(crate) fn all(structure: &Structure<'_>) -> Vec<(Feature, Fault)> {
    let module = &structure.module;
    let name = escaped_name(module).map(|name| format!("the mesh or axis {:.200?}", lossy(name)));
    let mut found = Vec::from_iter(name.map(|name| Feature::EscapedMeshName.lacking_in(&name)));
    if !module.is_complete {
        return found;
    }
    let mut note = |feature: Feature, id: OperationId| {
        if found.iter().all(|(known, _)| *known != feature) {
            found.push(feature.lacking_in(&structure.describe(id)));
        }
    };
    let of_type = |id| {
        let is_dynamic = types::dimensions(module, id).any(|dim| !matches!(dim, Dimension::Static(_)));
        match (types::element(module, id), module.type_of(id)) {
            (Type::Quantized, _) => Some(Feature::Quantization),
            (_, Type::Unranked) => Some(Feature::DynamicDimension),
            _ => is_dynamic.then_some(Feature::DynamicDimension),
        }
    };
    let of_types: Vec<_> = (0..module.types.len()).map(of_type).collect();
    for (id, operation) in structure.needed() {
        types::made_by(module, operation)
            .filter_map(|each| *of_types.get(each)?)
            .for_each(|each| note(each, id));
        if operation.plain_name() == b"constant"
            && matches!(module.get(operation, "value"), Some(Attribute::Resource))
        {
            note(Feature::Resource, id);
        }
    }
    if let Some(main) = structure.main_operation().filter(|main| has_manual_parameter(module, *main)) {
        note(Feature::ManualParameter, main);
    }
    if let Some(main) = structure.main_operation().filter(|main| has_reordered_dynamic_result(module, *main))
    {
        note(Feature::ReorderedDynamicResult, main);
    }
    found
}

fn has_reordered_dynamic_result(module: &Module<'_>, main: OperationId) -> bool {
    let main = &module.operations[main];
    let Some(Attribute::Type(function)) = module.get(main, "function_type") else { return false };
    let Type::Function(_, results) = module.type_of(*function) else { return false };
    let is_reordered = |attributes: &usize| {
        let mode = module
            .entry(*attributes, "mhlo.layout_mode")
            .and_then(Attribute::as_string)
            .map(lossy)
            .unwrap_or_default();
        let order = mode.split([':', '}']).next().unwrap_or_default().split(['{', ',']);
        !order
            .filter_map(|axis| axis.trim().parse::<usize>().ok())
            .is_sorted_by(|faster, slower| faster > slower)
    };
    let mut results = module.get(main, "res_attrs").map_or(&[][..], Attribute::items).iter().zip(results);
    results.any(|(attributes, result)| types::is_dynamic(module, *result) && is_reordered(attributes))
}

fn escaped_name<'m>(module: &'m Module<'_>) -> Option<&'m [u8]> {
    let meshes = module.operations.iter().filter(|operation| operation.kind == Kind::Mesh);
    let axes = module.attributes.iter().flat_map(|attribute| match attribute {
        Attribute::Mesh(mesh) => &mesh.axes[..],
        _ => &[],
    });
    let mut names = meshes
        .filter_map(|mesh| module.string(mesh, "sym_name"))
        .chain(axes.map(|(name, _)| name.as_bytes()));
    names.find(|name| !name.is_ascii() || name.contains(&b'\\'))
}

fn has_manual_parameter(module: &Module<'_>, main: OperationId) -> bool {
    let are_manual = |key| {
        let all = module.get(&module.operations[main], key).map_or(&[][..], Attribute::items).iter();
        all.map(|each| {
            module.entry(*each, "mhlo.sharding").and_then(Attribute::as_string).is_some_and(is_manual)
        })
        .collect::<Vec<_>>()
    };
    let results = are_manual("res_attrs");
    are_manual("arg_attrs").contains(&true)
        && (results.is_empty() || results.contains(&false))
        && crate::summary::sharded_over(module).is_some()
}
