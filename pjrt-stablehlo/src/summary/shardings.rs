//! Reads the shardings of GSPMD and Shardy into XLA's `OpSharding`.

use std::collections::HashMap;

use prost::Message;

use crate::ir::{Attribute, AttributeId, Kind, Mesh, Module};
use crate::proto;
use crate::text::{self, Cursor};

/// Returns the number of devices of the first sharding, or else of the first mesh, that has several.
pub(super) fn first_size(module: &Module<'_>) -> Option<i64> {
    let several = |size: &i64| *size > 1;
    let size = |grid: &[i64]| grid.iter().fold(1, |all: i64, count| all.saturating_mul(*count));
    let of_grid = |attribute: &Attribute<'_>| match attribute {
        Attribute::Sharding(all) => {
            all.tuple.iter().chain([&**all]).map(|each| size(&each.grid)).find(several)
        }
        // It may be a tuple of shardings.
        Attribute::String(text) if text.starts_with(b"{") => memchr::memmem::find_iter(text, GRID)
            .filter_map(|at| Cursor::new(&text[at + GRID.len()..]).list("]", Cursor::integer))
            .map(|grid| size(&grid))
            .find(several),
        _ => None,
    };
    let of_mesh = |attribute: &Attribute<'_>| {
        if let Attribute::Mesh(mesh) = attribute { Some(mesh.size()) } else { None }
    };
    let of_meshes = |attribute: &Attribute<'_>| match attribute {
        // Where a format cannot hold Shardy's attributes, `xla.sdy.meshes` has their text.
        Attribute::String(text)
            if text.starts_with(b"{") && memchr::memmem::find(text, b"#sdy.mesh<").is_some() =>
        {
            text::read_attribute(text).attributes.iter().filter_map(of_mesh).find(several)
        }
        other => of_mesh(other).filter(several),
    };
    module.attributes.iter().find_map(of_grid).or_else(|| module.attributes.iter().find_map(of_meshes))
}

const GRID: &str = "{devices=[";

/// A module's meshes, by their symbols.
pub(super) struct Meshes<'m> {
    module: &'m Module<'m>,
    by_name: HashMap<&'m [u8], &'m Mesh>,
}

impl<'m> Meshes<'m> {
    pub fn none(module: &'m Module<'m>) -> Self {
        Self { module, by_name: HashMap::new() }
    }

    pub fn of(module: &'m Module<'m>) -> Self {
        let named = |operation| match module.get(operation, "mesh")? {
            Attribute::Mesh(mesh) => Some((module.string(operation, "sym_name")?, mesh)),
            _ => None,
        };
        Self {
            module,
            by_name: module
                .operations
                .iter()
                .filter(|each| each.kind == Kind::Mesh)
                .filter_map(named)
                .collect(),
        }
    }

    /// Returns a mesh's sizes, and the positions of these axes followed by those of the others.
    pub fn arrange<'n>(
        &self,
        mesh: AttributeId,
        axes: impl Iterator<Item = &'n String>,
    ) -> Option<(Vec<i64>, Vec<i32>)> {
        let mesh = match self.module.attribute(mesh) {
            Attribute::Mesh(mesh) => mesh,
            symbol => *self.by_name.get(symbol.as_string()?)?,
        };
        let names = Some(&mesh.axes).filter(|axes| !mesh.lists_devices && axes.len() <= crate::MAX_RANK)?;
        let position = |axis: &String| names.iter().position(|(name, _)| name == axis).map(|at| at as i32);
        let mut order: Vec<i32> = axes.map(position).collect::<Option<_>>()?;
        order.extend((0..names.len() as i32).filter(|axis| !order.contains(axis)).collect::<Vec<_>>());
        Some((names.iter().map(|(_, size)| *size).collect(), order))
    }

    /// Returns `None` for a sharding that is not a plain grid.
    pub fn sharding(&self, attribute: &Attribute<'_>) -> Option<proto::Sharding> {
        match attribute {
            Attribute::Sharding(sharding) => Some((**sharding).clone()),
            Attribute::String(text) if text.starts_with(b"{") => gspmd(text),
            Attribute::String(bytes) => proto::Sharding::decode(&**bytes).ok(),
            Attribute::NamedSharding(mesh, dims) => {
                let (iota_dims, iota_permutation) = self.arrange(*mesh, dims.iter().flatten())?;
                if dims.iter().all(Vec::is_empty) {
                    return Some(proto::Sharding::default());
                }
                let mut sizes = iota_permutation.iter().map(|axis| iota_dims[*axis as usize]);
                let mut product = |count| sizes.by_ref().take(count).fold(1, i64::saturating_mul);
                // The last axis of the grid is the one along which shards are repeated.
                let grid = dims.iter().map(Vec::len).chain([usize::MAX]).map(&mut product).collect();
                let (kind, extra_axes) = (proto::Sharding::TILED, vec![proto::Sharding::REPLICATED]);
                Some(proto::Sharding {
                    kind,
                    grid,
                    extra_axes,
                    iota_dims,
                    iota_permutation,
                    ..Default::default()
                })
            }
            _ => None,
        }
    }
}

/// Reads `{replicated}`, `{devices=[2,2]0,2,1,3}` or `{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}`.
fn gspmd(text: &[u8]) -> Option<proto::Sharding> {
    let mut rest = Cursor::new(text);
    if rest.eat("{replicated") {
        return rest.eat("}").then(proto::Sharding::default);
    }
    let (mut sharding, mut rest) = grid(text)?;
    if rest.eat("last_tile_dim_replicate") || rest.eat("last_tile_dims={replicated}") {
        sharding.extra_axes.push(proto::Sharding::REPLICATED);
    }
    rest.eat("}").then_some(sharding)
}

/// Returns whether all or some of a sharding's devices are left to the program itself.
pub(crate) fn is_manual(text: &[u8]) -> bool {
    let before_metadata = memchr::memmem::find(text, b"metadata=").map_or(text, |end| &text[..end]);
    text.starts_with(b"{") && memchr::memmem::find(before_metadata, b"manual").is_some()
}

/// Reads a sharding as far as the end of its list of devices, and also returns what follows.
pub(crate) fn grid(text: &[u8]) -> Option<(proto::Sharding, Cursor<'_>)> {
    let (mut text, mut sharding) = (Cursor::new(text), proto::Sharding::default());
    text.expect(GRID)?;
    (sharding.kind, sharding.grid) = (proto::Sharding::TILED, text.list("]", Cursor::integer)?);
    if text.eat("<=") {
        text.expect("[")?;
        sharding.iota_dims = text.list("]", Cursor::integer)?;
        let axis = |item: &mut Cursor<'_>| item.integer()?.try_into().ok();
        let in_order = 0..sharding.iota_dims.len() as i32;
        sharding.iota_permutation = if text.eat("T") {
            text.expect("(").and_then(|()| text.list(")", axis))?
        } else {
            in_order.collect()
        };
    } else {
        let partition = || text.digits().inspect(|_| _ = text.eat(",")).map(|id| id as i64);
        sharding.partitions =
            Some(std::iter::from_fn(partition).collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
    }
    Some((sharding, text))
}
