"""One rank of a two-process torch.distributed.checkpoint save, on gloo."""

import os
import sys

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous", rank=rank, world_size=2)
torch.manual_seed(0)
mesh = init_device_mesh("cpu", (2,))
places = {"rows.weight": Shard(0), "columns.weight": Shard(1), "whole.weight": Replicate()}
weights = {name: torch.randn(5, 7) for name in places}
spread = {name: distribute_tensor(weights[name], mesh, [place]) for name, place in places.items()}
dcp.save({"model": spread, "step": 12}, checkpoint_id="dcp")
if not rank:
    torch.save({"model": weights, "step": 12}, "expected.pt")
torch.distributed.destroy_process_group()
