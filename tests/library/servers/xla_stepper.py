"""Process 0 of a JAX job of three, which passes barriers until it aborts. Argument: ADDRESS."""

import sys

import jax
from jax._src import distributed


def main(address: str) -> None:
    jax.distributed.initialize(
        address,
        num_processes=3,
        process_id=0,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=5,
    )
    while True:
        distributed.global_state.client.wait_at_barrier("step", 120_000)


if __name__ == "__main__":
    main(sys.argv[1])
