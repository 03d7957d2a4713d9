"""Two NCCL ranks that start different collectives, and give up after 20 s. Run it with torchrun."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
# NCCL lets ranks share a card if each claims a host of its own.
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
dist.init_process_group("nccl", device_id=torch.device("cuda:0"), timeout=timedelta(seconds=20))
gradient = torch.ones(1024, device="cuda")
dist.all_reduce(gradient)
print("launched", flush=True)
if rank == 1:
    dist.barrier()
dist.all_reduce(gradient)
print(gradient[0].item())
