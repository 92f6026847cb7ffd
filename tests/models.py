"""Small models, used both as fixtures and as --arch targets."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, classes=5, channels=3):
        super().__init__()
        self.conv = nn.Conv2d(channels, 8, 3)
        self.bn = nn.BatchNorm2d(8)
        self.fc = nn.Linear(8, classes)

    def forward(self, x):
        return self.fc(self.bn(self.conv(x)).relu().mean((2, 3)))


class Tied(nn.Module):
    def __init__(self, words=20):
        super().__init__()
        self.embed = nn.Embedding(words, 6)
        self.mix = nn.Linear(6, 6)
        self.head = nn.Linear(6, words, bias=False)
        self.head.weight = self.embed.weight


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(8, 8) for _ in range(4))

    def projections(self, x):
        return self.query(x), self.key(x), self.value(x)

    def forward(self, x):
        return self.out(nn.functional.scaled_dot_product_attention(*self.projections(x)))


class FusedAttention(Attention):
    def __init__(self):
        nn.Module.__init__(self)
        self.qkv, self.out = nn.Linear(8, 24), nn.Linear(8, 8)

    def projections(self, x):
        return self.qkv(x).chunk(3, -1)


class Transformer(nn.Module):
    def __init__(self, fused=False):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {
                    "attn": FusedAttention() if fused else Attention(),
                    "norm": nn.LayerNorm(8),
                    "up": nn.Linear(8, 16),
                    "down": nn.Linear(16, 8),
                }
            )
            for _ in range(2)
        )

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block.norm(x + block.attn(x))
            x = x + block.down(block.up(x).relu())
        return x


class Wider(Net):
    def __init__(self):
        super().__init__()
        self.extra = nn.Sequential(nn.Linear(8, 3), nn.LayerNorm(3))


def trained(model=None):
    """No two tensors are equal and none is at its initial value, so that a swap shows."""
    model = model or Net()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 1.5)
            elif tensor.is_floating_point():
                tensor.add_(torch.randn_like(tensor) * 0.05)
            elif name.endswith("num_batches_tracked"):
                tensor.fill_(7)
    return model.eval()
