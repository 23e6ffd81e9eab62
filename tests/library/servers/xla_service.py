"""Hosts XLA's coordination service until standard input closes. Arguments: ADDRESS NODES JSON_OPTIONS."""

import json
import os
import sys

from jaxlib import _jax


def main(address: str, nodes: int, options: str) -> None:
    _service = _jax.get_distributed_runtime_service(address, nodes, **json.loads(options))
    print("ready", flush=True)
    sys.stdin.read()
    # An orderly shutdown would wait for calls that are still open.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
