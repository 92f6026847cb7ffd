"""MindSpore twins of small torch models."""

import mindspore
from mindspore import mint, nn, ops


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, pad_mode="valid", has_bias=True)
        self.bn = nn.BatchNorm2d(8)
        self.fc = nn.Dense(8, 5)

    def construct(self, x):
        return self.fc(ops.relu(self.bn(self.conv(x))).mean((2, 3)))


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (nn.Dense(8, 8) for _ in range(4))

    def construct(self, x):
        scores = ops.matmul(self.q_proj(x), self.k_proj(x).swapaxes(1, 2)) / 8**0.5
        return self.o_proj(ops.matmul(ops.softmax(scores), self.v_proj(x)))


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = Attention(), nn.LayerNorm((8,), epsilon=1e-5)
        self.up, self.down = nn.Dense(8, 16), nn.Dense(16, 8)

    def construct(self, x):
        x = self.norm(x + self.attention(x))
        return x + self.down(ops.relu(self.up(x)))


class Transformer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embed, self.layers = nn.Embedding(20, 8), nn.SequentialCell(Block(), Block())

    def construct(self, ids):
        return self.layers(self.embed(ids))


class Audio(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Conv1d(2, 4, 3, pad_mode="valid", has_bias=True), nn.PReLU(4)

    def construct(self, x):
        return self.act(self.conv(x))


class Mint(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = mint.nn.Conv1d(2, 4, 3), mint.nn.LayerNorm(4)


def output(cell, x):
    cell.set_train(False)
    try:
        return cell(mindspore.Tensor(x.numpy())).asnumpy()
    except SystemError:  # the first call in a process, under NumPy 2
        return cell(mindspore.Tensor(x.numpy())).asnumpy()
