"""train_jax.py [FAULT RANK]: sums across processes with JAX, in which one rank can go wrong."""

import os
import signal
import sys

import jax
from jax.experimental import multihost_utils

fault, culprit = (sys.argv[1], int(sys.argv[2])) if len(sys.argv) > 2 else ("", -1)
jax.distributed.initialize(heartbeat_timeout_seconds=int(os.environ.get("TIMEOUT", 100)))
print(f"rank {jax.process_index()} of {jax.process_count()}", flush=True)
for step in range(12):
    if jax.process_index() == culprit and step == 8:
        if fault == "raise":
            raise ValueError("shard 8 has no labels")
        os.kill(os.getpid(), signal.SIGKILL)
    multihost_utils.process_allgather(jax.numpy.ones(4) * step)
