"""One rank of a two-process torch.distributed.checkpoint save, on gloo."""

import sys

import torch
import torch.distributed.checkpoint as dcp
from ranks import process_group
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

rank = int(sys.argv[1])
with process_group(rank):
    mesh = init_device_mesh("cpu", (2,))
    places = {"rows.weight": Shard(0), "columns.weight": Shard(1), "whole.weight": Replicate()}
    weights = {name: torch.randn(5, 7) for name in places}
    spread = {name: distribute_tensor(weights[name], mesh, [place]) for name, place in places.items()}
    dcp.save({"model": spread, "step": 12}, checkpoint_id="dcp")
    if not rank:
        torch.save({"model": weights, "step": 12}, "expected.pt")
