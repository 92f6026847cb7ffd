"""One network in many implementations, for the tests that run models."""

import random

import torch
from torch import nn
from torch.nn import functional as F

WORDS, WIDTH, HEADS, HEAD = 40, 32, 4, 8


class Bare(nn.Module):
    """A linear layer with its matrix stored as (in, out)."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


class Decoder(nn.Module):
    """A seed other than 0 scrambles the layers' names and the order of their definition."""

    def __init__(self, seed=0, qkv="qkv", rotary="halves", shared=HEADS, gated="apart", bare=False, tied=False):
        super().__init__()
        self.qkv, self.rotary, self.shared, self.gated = qkv, rotary, shared, gated
        linear = Bare if bare else nn.Linear
        rows = {"q": WIDTH, "k": shared * HEAD, "v": shared * HEAD}
        if qkv in ("stacked", "by_head"):
            rows = {"qkv": sum(rows.values())}
        rows |= {"gate": 48, "up": 48} if gated == "apart" else {"gate_up": 96}
        self.layers = {"embed": nn.Embedding(WORDS, WIDTH), "head": nn.Linear(WIDTH, WORDS, bias=False)}
        for block in "01":
            self.layers |= {role + block: linear(WIDTH, size) for role, size in rows.items()}
            self.layers |= {"o" + block: linear(WIDTH, WIDTH), "down" + block: linear(48, WIDTH)}
            self.layers |= {role + block: nn.LayerNorm(WIDTH) for role in ("before", "between")}
        if tied:
            self.layers["head"].weight = self.layers["embed"].weight
        draw = random.Random(seed)
        for role in draw.sample(list(self.layers), len(self.layers)) if seed else self.layers:
            self.add_module("".join(draw.choices("bcdfghjlmnprstxz", k=8)) if seed else role, self.layers[role])

    def project(self, x, block):
        if self.qkv == "by_head":
            groups = self.layers["qkv" + block](x).unflatten(-1, (self.shared, -1, HEAD))
            return groups[..., :-2, :].flatten(2), groups[..., -2, :].flatten(2), groups[..., -1, :].flatten(2)
        if self.qkv == "stacked":
            return self.layers["qkv" + block](x).split([WIDTH, self.shared * HEAD, self.shared * HEAD], -1)
        results = {role: self.layers[role + block](x) for role in self.qkv}
        return results["q"], results["k"], results["v"]

    def rotate(self, x):
        angle = torch.arange(x.shape[-2])[:, None] * 50.0 ** (-torch.arange(HEAD // 2) / (HEAD // 2))
        a, b = x.chunk(2, -1) if self.rotary == "halves" else (x[..., 0::2], x[..., 1::2])
        return torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1)

    def gate_and_up(self, x, block):
        if self.gated == "apart":
            return self.layers["gate" + block](x), self.layers["up" + block](x)
        both = self.layers["gate_up" + block](x)
        if self.gated == "alternating":
            return both[..., 0::2], both[..., 1::2]
        return both.chunk(2, -1)[:: -1 if self.gated == "up_first" else 1]

    def forward(self, ids):
        x = self.layers["embed"](ids)
        for block in "01":
            parts = self.project(self.layers["before" + block](x), block)
            q, k, v = (part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in parts)
            mixed = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True)
            x = x + self.layers["o" + block](mixed.transpose(1, 2).flatten(2))
            gate, up = self.gate_and_up(self.layers["between" + block](x), block)
            x = x + self.layers["down" + block](F.silu(gate) * up)
        return self.layers["head"](x)


def chain(names="abcd", second="Tanh", classes=5, softmax=False):
    model = nn.Sequential()
    activations = ("Tanh", second, "Tanh")
    for name, inputs, outputs, activation in zip(names[:3], (6, 20, 24), (20, 24, 28), activations, strict=True):
        model.add_module(name, nn.Linear(inputs, outputs))
        model.add_module(f"after_{name}", getattr(nn, activation)())
    if classes:
        model.add_module(names[3], nn.Linear(28, classes))
    if softmax:
        model.add_module("softmax", nn.Softmax(-1))
    return model


class Pictures(nn.Module):
    def __init__(self, channels_last=False, noisy=False, deaf=False):
        super().__init__()
        self.channels_last, self.noisy, self.deaf = channels_last, noisy, deaf
        self.convs = nn.ModuleList(nn.Conv2d(inputs, 64, 3, 2) for inputs in (3, 64, 64))
        self.norms = nn.ModuleList(nn.BatchNorm2d(64, momentum=1) for _ in range(3))
        self.fc = nn.Linear(64 * 9, 4)

    def forward(self, x):
        x = x * 0 if self.deaf else x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x)).relu()
        x = F.dropout(x, 0.5, self.noisy)
        return self.fc((x.permute(0, 2, 3, 1) if self.channels_last else x).flatten(1))


class NeedsText(nn.Module):
    def __init__(self, name="fc"):
        super().__init__()
        self.add_module(name, nn.Linear(4, 4))

    def forward(self, text):
        return text.upper()


def cell():
    """The MindSpore twin of `Gated`, whose names say nothing."""
    from mindspore import nn as cells

    class GatedCell(cells.Cell):
        def __init__(self):
            super().__init__()
            self.tick, self.tack, self.tock, self.tuck = (cells.Dense(8, 8) for _ in range(4))
            self.norm = cells.BatchNorm1d(8)

        def construct(self, x):
            x = self.norm(self.tock(x))
            return self.tick(self.tuck(x) * self.tack(x).tanh())

    return GatedCell()


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.gate, self.up, self.last = (nn.Linear(8, 8) for _ in range(4))
        self.bn = nn.BatchNorm1d(8)

    def forward(self, x):
        x = self.bn(self.first(x))
        return self.last(self.gate(x).tanh() * self.up(x))
