"""threads.py SECONDS: keeps all of PyTorch's threads busy."""

import sys
import time

import torch

values, started = torch.ones(1 << 21), time.monotonic()
while time.monotonic() - started < float(sys.argv[1]):
    values.sin_()
