//! A program's parameters and outputs as whole arrays, across all its devices.

use std::collections::HashMap;
use std::sync::Arc;

use super::arguments::is_host_kind;
use super::{Compiled, Executable, Port};
use crate::placement::{ArrayType, Placement};
use crate::{Device, Error, Result, Shape, Sharding};

/// The whole shape and the placement of each parameter and output of a run.
pub(crate) struct Boundary {
    pub parameters: Vec<Arc<ArrayType>>,
    pub outputs: Vec<Arc<ArrayType>>,
    /// For each of the run's lists of arguments, the position of its device among those of a placement.
    pub positions: Vec<usize>,
}

impl Compiled {
    /// Returns the shape of the whole array at a parameter or an output, across all devices.
    ///
    /// A dynamic one has its bounds.
    ///
    /// Each dimension is the shard's times the [grid](crate::Sharding::grid)'s, less any padding. What cannot be joined is
    /// stacked: with several replicas, the first axis is theirs, and with several partitions that
    /// are not a grid, the next is theirs.
    pub fn whole_shape(&self, port: &Port) -> Result<Shape> {
        match &port.uneven_dims {
            Some(own) => {
                Shape::new(port.shape().element_type(), [&self.stacked_dims(port)[..], own].concat())
            }
            None => self.padded_shape(port),
        }
    }

    /// Returns the [whole shape](Self::whole_shape) of a parameter or an output, with the padding of its last shards.
    pub fn padded_shape(&self, port: &Port) -> Result<Shape> {
        let shards = |axis: usize| port.sharding().map_or(1, |sharding| sharding.grid()[axis]);
        let own = port.shape().dims().iter().enumerate().map(|(axis, dim)| dim.saturating_mul(shards(axis)));
        Shape::new(
            port.shape().element_type(),
            self.stacked_dims(port).into_iter().chain(own).collect::<Vec<_>>(),
        )
    }

    fn stacked_dims(&self, port: &Port) -> Vec<usize> {
        let partitions = if port.sharding().is_some() { 1 } else { self.partitions() };
        [self.replicas(), partitions].into_iter().filter(|count| *count > 1).collect()
    }
}

impl Executable {
    /// Returns the placement that [`run_arrays`](Self::run_arrays) needs of an argument, whose shape is the
    /// [whole shape](Compiled::whole_shape). For a portable executable, it is on the first device.
    pub fn parameter_placement(&self, parameter: usize) -> Result<&Placement> {
        Ok(&nth(&self.boundary(None)?.parameters, parameter, "parameter")?.placement)
    }

    /// Returns the placement in which [`run_arrays`](Self::run_arrays) gives an output.
    pub fn output_placement(&self, output: usize) -> Result<&Placement> {
        Ok(&nth(&self.boundary(None)?.outputs, output, "output")?.placement)
    }

    /// `device` is where a portable executable is to run.
    #[inline]
    pub(crate) fn boundary(&self, device: Option<&Device>) -> Result<&Boundary> {
        let chosen = device
            .filter(|_| self.portable)
            .and_then(|device| self.devices().iter().position(|own| own == device));
        let first = chosen.unwrap_or(0);
        self.0.boundaries[first].get_or_try_init(|| self.describe_boundary(first).map(Box::new))
    }

    #[cold]
    fn describe_boundary(&self, first: usize) -> Result<Boundary> {
        let (client, partitions) = (self.client(), self.partitions());
        let count = self.replicas() * partitions;
        let (local, all): (&[Device], Option<Vec<usize>>) = match self.devices().get(first..first + count) {
            Some(all) => (all, Some(all.iter().map(Device::index).collect())),
            None => {
                let index = |id: &i32| client.inventory().by_id.get(id).copied();
                (
                    self.devices(),
                    self.device_assignment()?.and_then(|all| all.device_ids().iter().map(index).collect()),
                )
            }
        };
        let misfit = || {
            client
                .api()
                .misbehaved("PJRT_LoadedExecutable_GetDeviceAssignment", "other devices than it runs on")
        };
        let all = all.ok_or_else(misfit)?;
        let anywhere = Placement::new(client, &[], 0, all.iter().map(|index| (*index, 0)), None);
        let position = |device: &Device| anywhere.local().iter().position(|(own, _)| own == device);
        let positions: Option<Vec<usize>> = local.iter().map(position).collect();
        let is_complete =
            |positions: &Vec<usize>| (0..anywhere.local().len()).all(|at| positions.contains(&at));
        let positions = positions
            .filter(|all| all.len() == anywhere.local().len() && is_complete(all))
            .ok_or_else(misfit)?;

        let mut known = HashMap::<Option<&Sharding>, Placement>::new();
        let [parameters, outputs] = [self.parameters(), self.outputs()].map(|ports| {
            let describe = ports.iter().map(|port| {
                let stacked = self.stacked_dims(port);
                let placement = known.entry(port.sharding()).or_insert_with(|| {
                    let grid = [&stacked[..], port.sharding().map_or(&[], Sharding::grid)].concat();
                    let shard = |at: usize| match port.sharding() {
                        Some(own) => {
                            at / partitions * own.grid().iter().product::<usize>()
                                + own
                                    .number_of(at % partitions)
                                    .expect("the sharding was read for these partitions")
                        }
                        None => at,
                    };
                    Placement::new(
                        client,
                        &grid,
                        stacked.len(),
                        (0..count).map(|at| (all[at], shard(at))),
                        None,
                    )
                });
                let on_host = port.memory_kind().filter(|kind| is_host_kind(kind));
                let placement = on_host
                    .and_then(|kind| placement.in_memory(kind).ok())
                    .unwrap_or_else(|| placement.clone());
                let dynamic: Vec<bool> =
                    stacked.iter().map(|_| false).chain(port.shape().dynamic_axes()).collect();
                Ok(Arc::new(ArrayType { shape: self.whole_shape(port)?.with_dynamic(&dynamic), placement }))
            });
            describe.collect::<Result<Vec<_>>>()
        });
        Ok(Boundary { parameters: parameters?, outputs: outputs?, positions })
    }
}

pub(crate) fn nth<'a, T>(ports: &'a [T], index: usize, kind: &str) -> Result<&'a T> {
    ports.get(index).ok_or_else(|| {
        Error::invalid(format!("there is no {kind} {index}: the program has {}", ports.len()))
            .advise("They are numbered from 0.")
    })
}
