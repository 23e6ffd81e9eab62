//! Devices in a grid with named axes.

use std::collections::HashSet;
use std::fmt;

use pjrt_stablehlo::sharding::unravel;

use super::{PartitionSpec, Placement, device_order};
use crate::backend::Quirks;
use crate::{Client, Device, DeviceAssignment, DeviceDescription, Error, ErrorKind, Result, Topology};

const MAX_AXES: usize = 64;

/// Devices in a grid with named axes, as in JAX.
///
/// ```
/// use pjrt::array::Mesh;
///
/// let mesh = Mesh::new(&pjrt::Client::cpu()?, [("data", 2), ("model", 2)])?;
/// let by_rows = mesh.placement(["data"])?;
/// assert_eq!(by_rows.to_string(), r#"cut [2] over devices {0, 1} {2, 3} by P("data")"#);
/// let options = pjrt::CompileOptions::new().device_assignment(&mesh.device_assignment());
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Mesh {
    axes: Vec<(String, usize)>,
    assignment: DeviceAssignment,
    /// `None` for a topology's mesh.
    client: Option<Client>,
}

impl Mesh {
    /// Makes a mesh of the client's first devices, of all processes, with these names and sizes.
    ///
    /// On a TPU the order follows the links between chips, as that of `jax.make_mesh` does: put the axis with the most
    /// communication last. Too few devices, or devices of several slices, are [`ErrorKind::InvalidArgument`].
    #[doc(alias = "make_mesh")]
    pub fn new(client: &Client, axes: impl IntoIterator<Item = (impl Into<String>, usize)>) -> Result<Self> {
        let devices = client.inventory().devices.iter().map(|device| &device.description);
        Self::arranged(Some(client), client.quirks(), devices.collect(), owned(axes))
    }

    /// Makes a mesh of a topology's devices, in the order that [`new`](Self::new) would choose.
    ///
    /// Such a mesh serves to compile, and can hold no array.
    pub fn for_topology(
        topology: &Topology,
        axes: impl IntoIterator<Item = (impl Into<String>, usize)>,
    ) -> Result<Self> {
        Self::arranged(None, topology.quirks(), topology.devices().iter().collect(), owned(axes))
    }

    /// Makes a mesh of exactly these devices, in row-major order.
    pub fn from_devices(
        devices: &[Device],
        axes: impl IntoIterator<Item = (impl Into<String>, usize)>,
    ) -> Result<Self> {
        Self::in_order(devices, owned(axes))
    }

    fn in_order(devices: &[Device], axes: Vec<(String, usize)>) -> Result<Self> {
        if device_count(&axes)? != devices.len() {
            return Err(
                wrong_count(&axes, devices.len()).advise("Give one device for each place in the mesh.")
            );
        }
        let (client, mut seen) = (devices[0].client(), HashSet::new());
        if let Some(device) =
            devices.iter().find(|device| device.client() != client || !seen.insert(device.id()))
        {
            let fault = if device.client() == client { "is given twice" } else { "is another client's" };
            return Err(Error::invalid(format!("device {} {fault}", device.id()))
                .advise("Give different devices of one client."));
        }
        let ids: Vec<i32> = devices.iter().map(Device::id).collect();
        Ok(Self { axes, assignment: DeviceAssignment::new(1, ids.len(), ids)?, client: Some(client.clone()) })
    }

    fn arranged(
        client: Option<&Client>,
        quirks: &Quirks,
        devices: Vec<&DeviceDescription>,
        axes: Vec<(String, usize)>,
    ) -> Result<Self> {
        let chosen = devices.get(..device_count(&axes)?).ok_or_else(|| {
            wrong_count(&axes, devices.len())
                .advise("Make the mesh smaller. On the CPU, the option cpu_device_count gives more devices.")
        })?;
        let sizes: Vec<usize> = axes.iter().map(|(_, size)| *size).collect();
        let assignment =
            DeviceAssignment::new(1, chosen.len(), device_order::arrange(chosen, &sizes, quirks.has_torus)?)?;
        Ok(Self { axes, assignment, client: client.cloned() })
    }

    /// Returns the name and the size of each axis.
    pub fn axes(&self) -> impl ExactSizeIterator<Item = (&str, usize)> {
        self.axes.iter().map(|(name, size)| (name.as_str(), *size))
    }

    /// Returns the ids of the mesh's devices, in row-major order.
    pub fn device_ids(&self) -> &[i32] {
        self.assignment.device_ids()
    }

    /// Returns what [`CompileOptions::device_assignment`](crate::CompileOptions::device_assignment) needs to compile
    /// a program for this mesh.
    pub fn device_assignment(&self) -> DeviceAssignment {
        self.assignment.clone()
    }

    /// Returns the mesh as Shardy writes it after `sdy.mesh @name =`: `<["data"=2, "model"=2]>`.
    pub fn to_mlir(&self) -> String {
        let axes: Vec<String> =
            self.axes().map(|(name, size)| format!("{}={size}", mlir_string(name))).collect();
        format!("<[{}]>", axes.join(", "))
    }

    /// Returns the placement in which each of the mesh's devices holds the whole array.
    pub fn replicated(&self) -> Result<Placement> {
        self.place(&PartitionSpec::new())
    }

    /// Returns the placement that cuts each dimension of an array along the axes that `spec` names for it, and
    /// replicates the shards along the mesh's other axes.
    ///
    /// An unknown or repeated axis is [`ErrorKind::InvalidArgument`].
    pub fn placement(&self, spec: impl Into<PartitionSpec>) -> Result<Placement> {
        self.place(&spec.into())
    }

    /// Returns the spec that gives a placement on this mesh, if one does. With [`PartitionSpec::to_mlir`], it describes one
    /// program's output as the next one's parameter.
    pub fn spec_of(&self, placement: &Placement) -> Option<PartitionSpec> {
        // One step along an axis changes the shard's number by that axis's weight, or not at all.
        let (mut weighted, mut step) = (Vec::new(), 1);
        for (name, size) in self.axes.iter().rev().filter(|(_, size)| *size > 1) {
            let weight = placement.shard_of(&self.client.as_ref()?.device(self.device_ids()[step])?)?;
            weighted.extend((weight > 0).then_some((weight, name.as_str(), *size)));
            step *= size;
        }
        weighted.sort_unstable();
        let (mut spec, mut grid) = (PartitionSpec::new(), placement.grid());
        while !weighted.is_empty() && spec.dims().len() < crate::shape::MAX_RANK {
            let (mut shards, mut names) = (grid.next()?, Vec::new());
            while shards > 1 {
                let (_, name, size) = weighted.pop()?;
                shards /= size;
                names.push(name);
            }
            spec = spec.dim(names);
        }
        self.place(&spec).ok()?.has_shards_of(placement).then_some(spec)
    }

    fn place(&self, spec: &PartitionSpec) -> Result<Placement> {
        let client = self.client.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::NoDevices, "a topology's mesh can hold no array")
                .advise("Make the same mesh of a client, with Mesh::new.")
        })?;
        let (mut grid, mut used) = (Vec::new(), Vec::new());
        for names in spec.dims() {
            let mut shards = 1;
            for name in names {
                let axis = self.axes().position(|(own, _)| own == name).ok_or_else(|| {
                    Error::invalid(format!("{spec} names the axis {name:?}, which {self:?} does not have"))
                        .advise("Name one of the mesh's axes.")
                })?;
                if used.contains(&axis) {
                    return Err(Error::invalid(format!("{spec} names the axis {name:?} twice"))
                        .advise("Name each of the mesh's axes at most once."));
                }
                used.push(axis);
                shards *= self.axes[axis].1;
            }
            grid.push(shards);
        }
        let sizes: Vec<usize> = self.axes().map(|(_, size)| size).collect();
        let holder = |(position, id): (usize, &i32)| {
            let place = unravel(position, &sizes);
            (
                client.inventory().by_id[id],
                used.iter().fold(0, |shard, axis| shard * sizes[*axis] + place[*axis]),
            )
        };
        let holders = self.device_ids().iter().enumerate().map(holder);
        Ok(Placement::new(client, &grid, 0, holders, Some((spec.to_string(), grid.len()))))
    }
}

fn owned(axes: impl IntoIterator<Item = (impl Into<String>, usize)>) -> Vec<(String, usize)> {
    axes.into_iter().take(MAX_AXES + 1).map(|(name, size)| (name.into(), size)).collect()
}

/// Checks the axes.
fn device_count(axes: &[(String, usize)]) -> Result<usize> {
    if axes.len() > MAX_AXES {
        return Err(
            Error::invalid(format!("a mesh has more than {MAX_AXES} axes")).advise("Merge some of them.")
        );
    }
    let mut names = HashSet::new();
    if let Some((name, size)) =
        axes.iter().find(|(name, size)| *size == 0 || name.is_empty() || !names.insert(name))
    {
        return Err(Error::invalid(format!("a mesh cannot have the axis {name:.200?} of size {size}"))
            .advise("Give each axis a name of its own, and a size of at least 1."));
    }
    Ok(axes.iter().fold(1, |count: usize, (_, size)| count.saturating_mul(*size)))
}

fn wrong_count(axes: &[(String, usize)], devices: usize) -> Error {
    Error::invalid(format!("cannot make a mesh of {axes:?} from {devices} devices"))
}

/// Quotes any text as a string of MLIR.
pub(super) fn mlir_string(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(escaped).collect::<String>())
}

impl fmt::Debug for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes: Vec<String> = self.axes().map(|(name, size)| format!("{name:?}: {size}")).collect();
        write!(f, "Mesh({})", axes.join(", "))
    }
}
