"""One rank of a two-process DeepSpeed run on the CPU: one training step under ZeRO, then a checkpoint."""

import os
import sys

os.environ |= {"DS_ACCELERATOR": "cpu", "WORLD_SIZE": "2", "LOCAL_SIZE": "0"}
os.environ |= dict.fromkeys(("RANK", "LOCAL_RANK"), sys.argv[1])

import deepspeed
import torch
from deepspeed.utils import safe_get_full_fp32_param
from ranks import process_group

# An optional speed-up, which would need a compiler. As an attribute, deepspeed.comm.torch is torch itself.
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
rank, stage = map(int, sys.argv[1:])
with process_group(rank):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Linear(5, 5), nn.Linear(5, 3)).bfloat16()
    model[2].weight = model[0].weight
    model[3].bias.requires_grad_(False)
    expected = {"3.bias": model[3].bias.detach().clone()}
    groups = [[p for p in model.parameters() if p.requires_grad and p.ndim == n] for n in (1, 2)]
    config = {"train_batch_size": 8, "bf16": {"enabled": True}, "zero_optimization": {"stage": stage}}
    optimizer = torch.optim.Adam([{"params": group} for group in groups])
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.backward(engine(torch.randn(4, 5).bfloat16()).sum())
    engine.step()
    engine.save_checkpoint("zero")
    learned = [(name, p) for name, p in model.named_parameters(remove_duplicate=False) if p.requires_grad]
    expected |= {name: safe_get_full_fp32_param(p).detach() for name, p in learned} | dict(model.named_buffers())
    if not rank:
        torch.save(expected, "expected.pt")
