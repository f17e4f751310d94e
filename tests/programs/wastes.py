"""wastes.py KIND SECONDS: NumPy and mpi4py at work, well or badly."""

import sys
import time

import numpy
from mpi4py import MPI

kind, seconds = sys.argv[1], float(sys.argv[2])
world, started, kept = MPI.COMM_WORLD, time.monotonic(), []
matrix = numpy.ones((300, 300))
while not world.bcast(time.monotonic() - started > seconds):
    age = time.monotonic() - started
    for _ in range(400 if kind == "uneven" and world.rank == 1 else 1):
        numpy.sin(matrix)
    # 12 MiB a second: for ever in a leak, and otherwise for a while.
    if world.rank == 1 and (kind == "leak" or (kind == "allocates" and age < 6)):
        kept += [numpy.ones(1 << 17) for _ in range(int(age * 12) - len(kept))]
    if kind == "large" and age > 2:
        kept.append(numpy.ones(1 << 27))
    if kind == "talks":
        world.Allreduce(MPI.IN_PLACE, numpy.ones(1 << 18))
    world.Barrier()
