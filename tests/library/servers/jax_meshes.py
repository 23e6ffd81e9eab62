"""Answers questions about meshes with JAX's own code: jax_meshes.py QUESTIONS.json"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 12)


def placement(ids, names, sizes, spec, dims):
    """The start and the end of each device's shard, along each dimension."""
    devices = [jax.devices()[id] for id in ids]
    mesh = Mesh(np.reshape(devices, sizes), names)
    spec = PartitionSpec(*(tuple(axes) or None for axes in spec))
    indices = NamedSharding(mesh, spec).devices_indices_map(tuple(dims))
    return [
        [part.indices(dim)[:2] for part, dim in zip(indices[device], dims)]
        for device in devices
    ]


def order(devices, sizes):
    """The ids in a mesh of described devices, or None if JAX has no such mesh."""
    devices = [SimpleNamespace(platform="tpu", **device) for device in devices]
    names = [str(axis) for axis in range(len(sizes))]
    try:
        # A Mesh needs a backend's devices, and keeps the order that it is given.
        with mock.patch("jax._src.sharding_impls.Mesh", lambda grid, *_, **__: grid):
            grid = jax.make_mesh(sizes, names, devices=devices)
    except NotImplementedError:
        grid = mesh_utils.create_device_mesh(
            sizes, devices[: np.prod(sizes)], allow_split_physical_axes=True
        )
    except AssertionError:
        return None
    return [device.id for device in grid.flat]


questions = json.loads(Path(sys.argv[1]).read_text())
print(json.dumps([(placement if "spec" in q else order)(**q) for q in questions]))
