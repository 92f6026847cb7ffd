"""Small networks that are each written in several ways, as courses, papers and libraries write them."""

import torch
from torch import nn
from torch.nn import functional as F

WORDS, WIDTH, HEADS = 30, 16, 4


def box(**children):
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def parameter(*shape):
    return nn.Parameter(torch.zeros(shape))


class Cell(nn.Module):
    """An LSTM cell. `gates` is the order in which it keeps or uses them."""

    def __init__(self, inputs, style, gates):
        super().__init__()
        self.style, self.gates = style, gates
        if style == "joint":
            self.both = nn.Linear(inputs + WIDTH, 4 * WIDTH)
        elif style == "bare":
            self.W, self.U, self.bias = parameter(inputs, 4 * WIDTH), parameter(WIDTH, 4 * WIDTH), parameter(4 * WIDTH)
        for gate in gates * (style == "by_gate"):
            for name, shape in (("W_x", (inputs, WIDTH)), ("W_h", (WIDTH, WIDTH)), ("b_", (WIDTH,))):
                setattr(self, name + gate, parameter(*shape))

    def forward(self, x, h, c):
        if self.style == "joint":
            parts = self.both(torch.cat([h, x], 1)).chunk(4, 1)
        elif self.style == "bare":
            parts = (x @ self.W + h @ self.U + self.bias).chunk(4, 1)
        else:
            own = dict(self.named_parameters())
            parts = [x @ own["W_x" + gate] + h @ own["W_h" + gate] + own["b_" + gate] for gate in self.gates]
        gate = dict(zip(self.gates, parts, strict=True))
        c = gate["f"].sigmoid() * c + gate["i"].sigmoid() * gate["g"].tanh()
        return gate["o"].sigmoid() * c.tanh(), c


class Recurrent(nn.Module):
    def __init__(self, style="torch", gates="ifgo"):
        super().__init__()
        if style == "torch":
            self.lstm = nn.LSTM(6, WIDTH, 2, batch_first=True)
        else:
            self.cells = nn.ModuleList(Cell(inputs, style, gates) for inputs in (6, WIDTH))
        self.fc = nn.Linear(WIDTH, 3)

    def forward(self, x):
        if hasattr(self, "lstm"):
            return self.fc(self.lstm(x)[0][:, -1])
        steps = list(x.unbind(1))
        for cell in self.cells:
            h = c = torch.zeros(len(x), WIDTH)
            for time, step in enumerate(steps):
                h, c = cell(step, h, c)
                steps[time] = h
        return self.fc(h)


class Attention(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style, size = style, WIDTH // HEADS
        if style == "heads":
            names = ("key", "query", "value")
            self.heads = nn.ModuleList(box(**{name: nn.Linear(WIDTH, size) for name in names}) for _ in range(HEADS))
        elif style == "einsum":
            for letter in "QKV":
                setattr(self, f"W_{letter}", parameter(HEADS, WIDTH, size))
                setattr(self, f"b_{letter}", parameter(HEADS, size))
            self.W_O, self.b_O = parameter(HEADS, size, WIDTH), parameter(WIDTH)
        else:
            self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        if style != "einsum":
            self.proj = nn.Linear(WIDTH, WIDTH)

    def project(self, x):
        """Returns query, key and value, each as (batch, heads, tokens, size)."""
        if self.style == "heads":
            k, q, v = zip(*((head.key(x), head.query(x), head.value(x)) for head in self.heads), strict=True)
            return [torch.stack(part, 1) for part in (q, k, v)]
        if self.style == "einsum":
            weights = ((self.W_Q, self.b_Q), (self.W_K, self.b_K), (self.W_V, self.b_V))
            return [(torch.einsum("btd,hde->bthe", x, weight) + bias).transpose(1, 2) for weight, bias in weights]
        if self.style == "by_head":
            return self.qkv(x).unflatten(-1, (HEADS, 3, -1)).permute(3, 0, 2, 1, 4)
        return self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, x):
        mixed = F.scaled_dot_product_attention(*self.project(x)).transpose(1, 2)
        if self.style == "einsum":
            return torch.einsum("bthe,hed->btd", mixed, self.W_O) + self.b_O
        return self.proj(mixed.flatten(2))


class Reader(nn.Module):
    def __init__(self, style="torch"):
        super().__init__()
        self.embed, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(20, WIDTH)
        self.attn = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True) if style == "torch" else Attention(style)
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, ids):
        x = self.embed(ids) + self.positions.weight[: ids.shape[1]]
        return self.head(x + (self.attn(x) if isinstance(self.attn, Attention) else self.attn(x, x, x)[0]))


class Critic(nn.Module):
    """Scores a vector together with a label, either by layers or by bare parameters."""

    def __init__(self, bare=False):
        super().__init__()
        self.labels = nn.Embedding(7, 4)
        sizes = [(9, WIDTH), (WIDTH, WIDTH), (WIDTH, 2)]
        self.layers = None if bare else nn.ModuleList(nn.Linear(*size) for size in sizes)
        for number, size in enumerate(sizes * bare):
            setattr(self, f"W{number}", parameter(*size))
            setattr(self, f"b{number}", parameter(size[1]))

    def forward(self, z, y):
        x = torch.cat([z, self.labels(y)], 1)
        for n in range(3):
            x = (self.layers[n](x) if self.layers else x @ getattr(self, f"W{n}") + getattr(self, f"b{n}")).tanh()
        return x


class Mirrored(nn.Module):
    """Runs three layers of one shape in the order of `names`, which is also the order of their definition."""

    def __init__(self, names="up3,up2,up1"):
        super().__init__()
        self.stem = nn.Linear(6, WIDTH)
        self.names = names.split(",")
        for name in self.names:
            self.add_module(name, nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        x = self.stem(x)
        for name in self.names:
            x = getattr(self, name)(x).tanh()
        return x


class Normed(nn.Module):
    def __init__(self, eps=None):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, bias=eps is None)
        self.bn = nn.Identity() if eps is None else nn.BatchNorm2d(4, eps)

    def forward(self, x):
        return self.bn(self.conv(x))


class NeedsNames(Mirrored):
    def forward(self, text):
        return text.upper()


class Mixture(nn.Module):
    """Sends each row to one of five experts, which are a list, or one tensor of (experts, outputs, inputs)."""

    def __init__(self, stacked=False):
        super().__init__()
        self.router = nn.Linear(6, 5)
        self.experts = parameter(5, 4, 6) if stacked else nn.ModuleList(nn.Linear(6, 4, False) for _ in range(5))

    def forward(self, x):
        weights = [getattr(expert, "weight", expert) for expert in self.experts]
        shares = self.router(x).softmax(-1)
        return sum(shares[:, [number]] * F.linear(x, weights[number]) for number in reversed(range(5)))


class TwoInputs(nn.Module):
    """Adds two layers' outputs, or joins their inputs in the given order for one layer."""

    def __init__(self, joined=""):
        super().__init__()
        self.joined, self.inner = joined, nn.Linear(6, 9)
        self.mix = nn.Linear(15, 4) if joined else box(of_h=nn.Linear(9, 4), of_x=nn.Linear(6, 4))

    def forward(self, x):
        inputs = {"x": x, "h": self.inner(x).tanh()}
        if self.joined:
            return self.mix(torch.cat([inputs[name] for name in self.joined], -1))
        return self.mix.of_h(inputs["h"]) + self.mix.of_x(x)


class Towers(nn.Module):
    """Runs an actor and a critic, which differ only in their last layers, in the order of `names`."""

    def __init__(self, names="actor,critic"):
        super().__init__()
        self.outputs = dict(zip(names.split(","), (3, 1) if names.startswith("actor") else (1, 3), strict=True))
        for name, size in self.outputs.items():
            layers = [nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, size)]
            self.add_module(name, nn.Sequential(*layers))

    def forward(self, x):
        results = {size: getattr(self, name)(x) for name, size in self.outputs.items()}
        return results[3] + results[1]
