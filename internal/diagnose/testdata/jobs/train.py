"""Data-parallel training on gloo, with one bug. usage: torchrun ... train.py BUG, or python train.py BUG RANKS"""

import os
import sys

import torch
import torch.distributed as dist


def average(value):
    dist.all_reduce(value)  # average


def save_checkpoint(model):
    os.mkfifo("checkpoint")  # storage that never answers
    torch.save(model.state_dict(), "checkpoint")  # checkpoint


def train(rank, bug):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
    for _ in range(3):
        model(torch.randn(8, 16)).sum().backward()
    dist.barrier()
    if rank == 0:
        print("ready", file=sys.stderr, flush=True)
    if bug == "checkpoint" and rank == 0:
        save_checkpoint(model)
    elif bug == "only_first" and rank == 0:
        average(torch.ones(1))
    elif bug == "uneven" and rank == 3:
        model(torch.randn(8, 16)).sum().backward()  # uneven
    elif bug == "history":
        work = dist.broadcast(torch.ones(4), 0, async_op=True) if rank == 2 else dist.all_reduce(torch.ones(4), async_op=True)
        work.wait()  # history
    elif bug == "receive" and rank == 1:
        dist.recv(torch.ones(1), 0)  # receive
    elif bug == "none":
        while True:
            average(torch.ones(1))
    elif bug == "raises" and rank == 1:
        raise ValueError("no such shard")  # raises
    elif bug == "crashes" and rank == 1:
        os.abort()  # crashes
    dist.barrier()  # end


def forked(rank, bug, size):
    dist.init_process_group("gloo", init_method="file://" + os.path.abspath("store"), rank=rank, world_size=size)
    train(rank, bug)


if len(sys.argv) > 2:
    torch.multiprocessing.start_processes(forked, (sys.argv[1], int(sys.argv[2])), int(sys.argv[2]), start_method="fork")
else:
    dist.init_process_group("gloo")
    train(dist.get_rank(), sys.argv[1])
