"""Holds an NVIDIA GPU for a few seconds while PyTorch waits for it, then ends by itself."""

import torch


def read_loss(loss: torch.Tensor) -> float:
    torch.cuda._sleep(20_000_000_000)  # cycles: 10 s at 2 GHz
    print("launched", flush=True)
    return loss.item()


read_loss(torch.zeros((), device="cuda"))
