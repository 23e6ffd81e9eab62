//! A topology's kinds of memory, and how an array would lie in each.

use prost::Message;

use crate::memory_kind::MemoryKind;
use crate::process::gate;
use crate::raw::{layout::CLayout, read::then_delete};
use crate::{DeviceDescription, Error, Layout, Result, Shape, Topology, proto};

/// A topology gives only numbers. XLA makes its own from the names, with FarmHash's `Fingerprint32`.
const XLA_KINDS: [(i32, &str); 3] =
    [(42_097_224, "device"), (1_756_073_601, "pinned_host"), (-272_058_569, "unpinned_host")];

impl Topology {
    /// Returns the kinds of memory that [`layout_in`](Self::layout_in) takes, the default first.
    ///
    /// One whose name the plugin does not give is `kind N`.
    #[doc(alias = "PJRT_TopologyDescription_GetMemorySpaceKindIds")]
    pub fn memory_kinds(&self) -> Result<Vec<MemoryKind>> {
        let api = self.plugin().api();
        // The list may be static data, which `exit` must not destroy while we copy it.
        let _pass = gate::enter()?;
        // SAFETY: the topology is alive, and the list lasts at least as long.
        let ids = unsafe {
            let out =
                call!(api, PJRT_TopologyDescription_GetMemorySpaceKindIds_Args { topology: self.ptr() })?;
            api.array(&out, out.memory_space_kind_ids, out.num_memory_space_kind_ids)?
        };
        let described = self.devices().first().map_or(&[][..], DeviceDescription::memory_kinds);
        let name = |id: i32| {
            let mut known = described.iter().map(|kind| (kind.id(), kind.name())).chain(XLA_KINDS);
            known
                .find(|(known, _)| *known == id)
                .map_or_else(|| format!("kind {id}"), |(_, name)| name.into())
        };
        Ok(ids.iter().map(|id| MemoryKind { name: name(*id), id: *id }).collect())
    }

    /// Returns the layout that an array would have in a kind of memory.
    ///
    /// The plugin completes the order and tiles that are `wanted`, or refuses them.
    ///
    #[doc = libtpu_example!()]
    /// let topology = pjrt::Plugin::load("tpu")?.topology("v5e:2x2")?;
    /// let shape = pjrt::Shape::new(pjrt::ElementType::F32, [300, 3])?;
    /// let by_rows = topology.layout_in("device", &shape, Some(&"{1,0}".parse()?))?;
    /// assert_eq!(by_rows.to_string(), "{1,0:T(8,128)}");
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    #[doc(alias = "PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace")]
    pub fn layout_in(&self, memory_kind: &str, shape: &Shape, wanted: Option<&Layout>) -> Result<Layout> {
        let (api, dims) = (self.plugin().api(), shape.c_dims());
        let memory_space_kind_id = self.memory_kind_id(memory_kind)?;
        let element_type = shape.element_type().to_pjrt(api.version)?;
        if let Some(layout) = wanted.filter(|layout| layout.minor_to_major().len() != dims.len()) {
            return Err(Error::invalid(format!("{layout} is not a layout of {shape}"))
                .advise("Name each of the shape's dimensions once."));
        }
        let (wanted, pass) = (wanted.map(CLayout::new), gate::enter()?);
        let described = wanted.as_ref().map(CLayout::describe);
        // SAFETY: the topology is alive, and the checked dimensions and layout outlive the call.
        let out = unsafe {
            call!(
                api,
                PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace_Args {
                    topology: self.ptr(),
                    memory_space_kind_id,
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    element_type,
                    layout: described.as_ref().map_or(std::ptr::null(), std::ptr::from_ref),
                }
            )
        }?;
        // SAFETY: the bytes last until the deleter is called.
        let layout = unsafe {
            then_delete(&pass, (out.serialized_shape, out.serialized_shape_deleter), || {
                Ok(decode(api.bytes(&out, out.serialized_shape, out.serialized_shape_size)?, dims.len()))
            })
        };
        layout?.ok_or_else(|| {
            let function = "PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace";
            api.misbehaved(function, &format!("no layout of {shape}"))
        })
    }

    /// libtpu takes any number that it does not know for the device's memory.
    fn memory_kind_id(&self, name: &str) -> Result<i32> {
        let kinds = self.memory_kinds()?;
        kinds.iter().find(|kind| kind.name() == name).map(MemoryKind::id).ok_or_else(|| {
            let names = kinds.iter().map(MemoryKind::name).collect::<Vec<_>>().join(", ");
            Error::invalid(format!("the topology has no memory of the kind {name:?}"))
                .advise(format!("Use one of: {names}."))
        })
    }
}

/// `ShapeProto`, with more of its layout than a signature needs.
#[derive(Clone, PartialEq, Message)]
struct CanonicalShape {
    #[prost(message, optional, tag = "5")]
    layout: Option<CanonicalLayout>,
}

/// `LayoutProto`
#[derive(Clone, PartialEq, Message)]
struct CanonicalLayout {
    #[prost(int64, repeated, tag = "1")]
    minor_to_major: Vec<i64>,
    #[prost(message, repeated, tag = "6")]
    tiles: Vec<proto::Numbers>,
    #[prost(int64, tag = "7")]
    element_bits: i64,
    #[prost(int64, tag = "8")]
    memory_space: i64,
    #[prost(int64, tag = "15")]
    metadata_bytes: i64,
    #[prost(int64, tag = "16")]
    tail_alignment: i64,
}

fn decode(shape: &[u8], rank: usize) -> Option<Layout> {
    let layout = CanonicalShape::decode(shape).ok()?.layout?;
    // In XLA's order, each with the greatest value that it leaves unwritten.
    let annotations = [
        ('L', layout.tail_alignment, 1),
        ('E', layout.element_bits, 0),
        ('S', layout.memory_space, 0),
        ('M', layout.metadata_bytes, 0),
    ];
    let written = annotations.iter().filter(|(_, value, default)| value > default);
    let annotations = written.map(|(letter, value, _)| format!("{letter}({value})")).collect();
    let tiles = layout.tiles.into_iter().map(|tile| tile.numbers).collect();
    Some(Layout::new(rank, &layout.minor_to_major, tiles)?.with_annotations(annotations))
}
