"""Saves one model from two ranks, in each way that leaves a rank with a piece of it."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard import _shard_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def run(rank):
    dist.init_process_group("gloo", init_method=f"file://{os.path.abspath('store')}", rank=rank, world_size=2)
    torch.manual_seed(0)
    whole = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Linear(5, 1)).state_dict()
    mesh = init_device_mesh("cpu", (2,))
    sharded = {key: distribute_tensor(tensor, mesh, [Shard(0)]) for key, tensor in whole.items()}
    spec = ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"])
    files = {
        "whole.pt": whole,
        "dtensors.pt": sharded,
        "replicated.pt": {key: distribute_tensor(tensor, mesh, [Replicate()]) for key, tensor in whole.items()},
        "sharded_tensors.pt": {"0.weight": _shard_tensor(whole["0.weight"], spec)},
    }
    if rank == 0:
        for name, state in files.items():
            torch.save(state, name)
    dcp.save(sharded, checkpoint_id="per_rank", use_collectives=False)
    dcp.save(sharded, storage_writer=dcp.HuggingFaceStorageWriter("safetensors", save_distributed=True))
    dist.barrier()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
