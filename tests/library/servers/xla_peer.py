"""Process 0 of a JAX job whose process 1 is the test. Argument: ADDRESS."""

import sys
import time

import jax
from jax._src import distributed

HEARTBEAT_TIMEOUT_SECONDS = 8
WAIT_MS = 120_000


def main(address: str) -> None:
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=0,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
    )
    client = distributed.global_state.client
    client.key_value_set_bytes("from/jax", b"\x00\xffjax")
    assert client.blocking_key_value_get_bytes("from/rust", WAIT_MS) == b"\x00\xffrust"
    client.wait_at_barrier("step", WAIT_MS)
    # Only time passing can show that the other side's heartbeats count.
    time.sleep(HEARTBEAT_TIMEOUT_SECONDS + 3)
    client.wait_at_barrier("step", WAIT_MS)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
