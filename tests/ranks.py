"""What the scripts that save a checkpoint from two processes share."""

import os
from contextlib import contextmanager

import torch


@contextmanager
def process_group(rank):
    """Joins the other rank on gloo, and ends this process once both are done."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous", rank=rank, world_size=2)
    torch.manual_seed(0)
    yield
    torch.distributed.barrier()
    # A gloo thread that frees a tensor while Python shuts down aborts the process (pytorch/pytorch#179291).
    os._exit(0)
