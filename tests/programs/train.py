"""train.py [FAULT RANK]: data-parallel training with gloo, in which one rank can go wrong."""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

fault, culprit = (sys.argv[1], int(sys.argv[2])) if len(sys.argv) > 2 else ("", -1)
for name, slurms in ("RANK", "SLURM_PROCID"), ("WORLD_SIZE", "SLURM_NTASKS"):
    os.environ.setdefault(name, os.environ.get(slurms, ""))
rank = int(os.environ["RANK"])


def load_shard(index: int) -> torch.Tensor:
    if rank == culprit and index == 8 and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
        if fault == "raise":
            raise ValueError("shard 8 has no labels")
        elif fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "memory":
            return torch.cat([torch.ones(1 << 24) for _ in range(64)])
        elif fault == "shm":
            return torch.ones(1 << 23)
        elif fault == "stall":
            time.sleep(600)
    return torch.full((256,), index / 100)


class Shards(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return int(os.environ.get("STEPS", 12))

    def __getitem__(self, index: int) -> torch.Tensor:
        return load_shard(index)


dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=int(os.environ.get("TIMEOUT", 600))))
print(f"rank {rank} of {dist.get_world_size()}", flush=True)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
if "DDP" in os.environ:
    model = torch.nn.parallel.DistributedDataParallel(model)
for step, batch in enumerate(torch.utils.data.DataLoader(Shards(), num_workers=int(os.environ.get("LOADERS", 0)))):
    # A first step is slow while kernels are compiled.
    until = time.monotonic() + float(os.environ.get("WARM_UP", 0)) * (step == 0) * (1 + rank % 2)
    while time.monotonic() < until:
        model[0](batch) if "DDP" not in os.environ else model.module(batch)
    loss = model(batch).sum()
    loss.backward()
    dist.all_reduce(loss.detach())

until = time.monotonic() + float(os.environ.get("SAVING", 0))
while rank == 0 and time.monotonic() < until:
    torch.save(model.state_dict(), "checkpoint.pt")
    time.sleep(0.05)
dist.barrier()
dist.destroy_process_group()
