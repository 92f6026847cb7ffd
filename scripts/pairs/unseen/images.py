"""Defines image models, each as two authors would write it."""
# mypy: allow-subclassing-any, allow-untyped-defs, allow-untyped-calls

import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional as F


def box(**children):
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def conv(inputs, outputs, size=3, stride=1, bias=True):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=bias)


class TutorialLeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5), nn.Conv2d(6, 16, 5)
        self.fc1, self.fc2, self.fc3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x):
        x = F.max_pool2d(self.conv2(F.max_pool2d(self.conv1(x).relu(), 2)).relu(), 2)
        return self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())


def paper_lenet():
    first = [nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    last = [nn.Conv2d(16, 120, 5), nn.ReLU(), nn.Flatten(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    return nn.Sequential(*first, *last)


def library_resnet():
    return torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [2, 1, 1, 1], num_classes=7)


class BlogResNet(nn.Module):
    def __init__(self):
        super().__init__()

        def unit(inputs, outputs, size, stride):
            return nn.Sequential(conv(inputs, outputs, size, stride, bias=False), nn.BatchNorm2d(outputs))

        self.gate = unit(3, 64, 7, 2)
        self.blocks = nn.ModuleList()
        for inputs, outputs in ((64, 64), (64, 64), (64, 128), (128, 256), (256, 512)):
            shortcut = unit(inputs, outputs, 1, 2) if inputs != outputs else nn.Identity()
            body = nn.Sequential(unit(inputs, outputs, 3, outputs // inputs), nn.ReLU(), unit(outputs, outputs, 3, 1))
            self.blocks.append(box(shortcut=shortcut, body=body))
        self.decoder = nn.Linear(512, 7)

    def forward(self, x):
        x = F.max_pool2d(self.gate(x).relu(), 3, 2, 1)
        for block in self.blocks:
            x = (block.shortcut(x) + block.body(x)).relu()
        return self.decoder(x.mean((2, 3)))


def library_squeezenet():
    return torchvision.models.squeezenet1_1(num_classes=7)


class CaffeSqueezeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 3, 2)
        inputs = 64
        for number, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 2):
            fire = box(s1=conv(inputs, width, 1), e1=conv(width, 4 * width, 1), e3=conv(width, 4 * width))
            setattr(self, f"fire{number}", fire)
            inputs = 8 * width
        self.conv10 = conv(512, 7, 1)

    def forward(self, x):
        x = self.conv1(x).relu()
        for number in range(2, 10):
            fire = getattr(self, f"fire{number}")
            x = fire.s1(F.max_pool2d(x, 3, 2, ceil_mode=True) if number in (2, 4, 6) else x).relu()
            x = torch.cat([fire.e1(x), fire.e3(x)], 1).relu()
        return self.conv10(x).relu().mean((2, 3))


class LinearExcitation(nn.Module):
    def __init__(self):
        super().__init__()

        def excitation():
            return box(fc=nn.Sequential(nn.Linear(16, 4), nn.ReLU(), nn.Linear(4, 16), nn.Sigmoid()))

        self.conv1 = conv(3, 16)
        self.layers = nn.ModuleList(box(conv=conv(16, 16), se=excitation()) for _ in range(3))
        self.linear = nn.Linear(16, 7)

    def forward(self, x):
        x = self.conv1(x)
        for layer in self.layers:
            y = layer.conv(x).relu()
            x = x + y * layer.se.fc(y.mean((2, 3)))[..., None, None]
        return self.linear(x.mean((2, 3)))


class ConvExcitation(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = conv(3, 16)
        self.body = nn.ModuleList(box(c=conv(16, 16), reduce=conv(16, 4, 1), expand=conv(4, 16, 1)) for _ in range(3))
        self.tail = conv(16, 7, 1)

    def forward(self, x):
        x = self.head(x)
        for block in self.body:
            y = block.c(x).relu()
            x = x + y * block.expand(block.reduce(y.mean((2, 3), keepdim=True)).relu()).sigmoid()
        return self.tail(x).mean((2, 3))


GENERATOR = ((20, 32, 1, 0), (32, 16, 2, 1), (16, 16, 2, 1), (16, 3, 2, 1))


class ExampleGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        layers = []
        for inputs, outputs, stride, padding in GENERATOR:
            layers += [nn.ConvTranspose2d(inputs, outputs, 4, stride, padding, bias=False)]
            layers += [nn.BatchNorm2d(outputs), nn.ReLU()] if outputs > 3 else [nn.Tanh()]
        self.main = nn.Sequential(*layers)

    def forward(self, input):
        return self.main(input)


class NamedGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        for number, (inputs, outputs, stride, padding) in enumerate(GENERATOR, 1):
            setattr(self, f"deconv{number}", nn.ConvTranspose2d(inputs, outputs, 4, stride, padding, bias=False))
        self.deconv1_bn, self.deconv2_bn, self.deconv3_bn = map(nn.BatchNorm2d, (32, 16, 16))

    def forward(self, z):
        x = self.deconv2_bn(self.deconv2(self.deconv1_bn(self.deconv1(z)).relu())).relu()
        return self.deconv4(self.deconv3_bn(self.deconv3(x)).relu()).tanh()


def double_conv(inputs, outputs):
    first = [conv(inputs, outputs, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*first, conv(outputs, outputs, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class MirroredUnet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder1, self.encoder2, self.bottleneck = double_conv(3, 8), double_conv(8, 16), double_conv(16, 32)
        self.upconv2, self.decoder2 = nn.ConvTranspose2d(32, 16, 2, 2), double_conv(32, 16)
        self.upconv1, self.decoder1 = nn.ConvTranspose2d(16, 8, 2, 2), double_conv(16, 8)
        self.conv = conv(8, 2, 1)

    def forward(self, x):
        first = self.encoder1(x)
        second = self.encoder2(F.max_pool2d(first, 2))
        x = self.decoder2(torch.cat([self.upconv2(self.bottleneck(F.max_pool2d(second, 2))), second], 1))
        return self.conv(self.decoder1(torch.cat([self.upconv1(x), first], 1)))


class SkipFirstUnet(nn.Module):
    """Joins the skip connection before the upsampled map, where the other U-Net joins it after."""

    def __init__(self):
        super().__init__()
        self.inc = box(double_conv=double_conv(3, 8))
        self.down1, self.down2 = (box(conv=double_conv(width, 2 * width)) for width in (8, 16))
        self.up1, self.up2 = (box(up=nn.ConvTranspose2d(2 * n, n, 2, 2), conv=double_conv(2 * n, n)) for n in (16, 8))
        self.outc = box(conv=conv(8, 2, 1))

    def forward(self, x):
        first = self.inc.double_conv(x)
        second = self.down1.conv(F.max_pool2d(first, 2))
        x = self.up1.conv(torch.cat([second, self.up1.up(self.down2.conv(F.max_pool2d(second, 2)))], 1))
        return self.outc.conv(self.up2.conv(torch.cat([first, self.up2.up(x)], 1)))


class LibraryPyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.ModuleList(conv(*widths, stride=2) for widths in ((3, 8), (8, 12), (12, 20)))
        self.fpn = torchvision.ops.FeaturePyramidNetwork([8, 12, 20], 16)

    def forward(self, x):
        maps = {}
        for number, stage in enumerate(self.body):
            x = maps[str(number)] = stage(x).relu()
        return torch.cat([level.flatten(1) for level in self.fpn(maps).values()], 1)


class RetinaPyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer1, self.layer2, self.layer3 = (conv(*widths, stride=2) for widths in ((3, 8), (8, 12), (12, 20)))
        self.P5_1, self.P5_2, self.P4_1, self.P4_2 = conv(20, 16, 1), conv(16, 16), conv(12, 16, 1), conv(16, 16)
        self.P3_1, self.P3_2 = conv(8, 16, 1), conv(16, 16)

    def forward(self, x):
        c3 = self.layer1(x).relu()
        c4 = self.layer2(c3).relu()
        p5 = self.P5_1(self.layer3(c4).relu())
        p4 = self.P4_1(c4) + F.interpolate(p5, scale_factor=2.0)
        p3 = self.P3_1(c3) + F.interpolate(p4, scale_factor=2.0)
        return torch.cat([level.flatten(1) for level in (self.P3_2(p3), self.P4_2(p4), self.P5_2(p5))], 1)


class SimpleVit(nn.Module):
    def __init__(self):
        super().__init__()

        def block():
            attention = box(norm=nn.LayerNorm(24, 1e-6), to_qkv=nn.Linear(24, 72, False), to_out=nn.Linear(24, 24))
            net = nn.Sequential(nn.LayerNorm(24, 1e-6), nn.Linear(24, 96), nn.GELU(), nn.Dropout(), nn.Linear(96, 24))
            return nn.ModuleList([attention, box(net=net)])

        self.pos_embedding, self.cls_token = nn.Parameter(torch.zeros(1, 17, 24)), nn.Parameter(torch.zeros(1, 1, 24))
        self.to_patch_embedding = nn.Sequential(nn.Identity(), nn.Linear(192, 24))
        self.transformer = box(layers=nn.ModuleList(block() for _ in range(2)))
        self.mlp_head = nn.Sequential(nn.LayerNorm(24, 1e-6), nn.Linear(24, 7))

    def forward(self, img):
        x = self.to_patch_embedding(img.view(-1, 3, 4, 8, 4, 8).permute(0, 2, 4, 3, 5, 1).reshape(-1, 16, 192))
        x = torch.cat([self.cls_token.expand(len(x), -1, -1), x], 1) + self.pos_embedding
        for attention, feed in self.transformer.layers:
            parts = attention.to_qkv(attention.norm(x)).unflatten(-1, (3, 3, 8)).permute(2, 0, 3, 1, 4)
            x = x + attention.to_out(F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
            x = x + feed.net(x)
        return self.mlp_head(x[:, 0])


def library_vit():
    return timm.models.VisionTransformer(32, 8, num_classes=7, embed_dim=24, depth=2, num_heads=3, qkv_bias=False)


def library_mixer():
    return timm.models.MlpMixer(num_classes=7, img_size=32, patch_size=8, num_blocks=2, embed_dim=24)


class ConvMixing(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 24, 8, 8)
        self.residuals = nn.ModuleList()
        for _ in range(2):
            tokens = nn.Sequential(nn.Conv1d(16, 12, 1), nn.GELU(), nn.Conv1d(12, 16, 1))
            channels = nn.Sequential(nn.Linear(24, 96), nn.GELU(), nn.Linear(96, 24))
            self.residuals.extend(box(fn=fn, norm=nn.LayerNorm(24, 1e-6)) for fn in (tokens, channels))
        self.final, self.classify = nn.LayerNorm(24, 1e-6), nn.Linear(24, 7)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        for residual in self.residuals:
            x = x + residual.fn(residual.norm(x))
        return self.classify(self.final(x).mean(1))


class BranchedInception(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.branch1 = conv(3, 16), conv(16, 8, 1)
        self.branch2 = nn.Sequential(conv(16, 12, 1), nn.ReLU(), conv(12, 16))
        self.branch3 = nn.Sequential(conv(16, 4, 1), nn.ReLU(), conv(4, 6, 5))
        self.fc = nn.Linear(30, 7)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.fc(torch.cat([self.branch1(x), self.branch2(x), self.branch3(x)], 1).relu().mean((2, 3)))


class FusedInception(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.reduce, self.conv3x3, self.conv5x5 = conv(3, 16), conv(16, 24, 1), conv(12, 16), conv(4, 6, 5)
        self.fc = nn.Linear(30, 7)

    def forward(self, x):
        first, second, third = self.reduce(self.stem(x).relu()).relu().split([8, 12, 4], 1)
        return self.fc(torch.cat([first, self.conv3x3(second), self.conv5x5(third)], 1).relu().mean((2, 3)))


class TrainedDetector(nn.Module):
    def __init__(self):
        super().__init__()
        units = (box(conv=conv(inputs, 16, bias=False), bn=nn.BatchNorm2d(16, 1e-3)) for inputs in (3, 16, 16))
        self.model, self.detect = nn.ModuleList(units), conv(16, 18, 1)

    def forward(self, x):
        for unit in self.model:
            x = F.silu(unit.bn(unit.conv(x)))
        return self.detect(x)


def deployed_detector():
    return nn.Sequential(conv(3, 16), nn.SiLU(), conv(16, 16), nn.SiLU(), conv(16, 16), nn.SiLU(), conv(16, 18, 1))


class ScaleShiftDenoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time_mlp = nn.Sequential(nn.Embedding(50, 12), nn.Linear(12, 24), nn.SiLU())
        self.init_conv, self.final_conv = conv(3, 16), conv(16, 3, 1)
        blocks = (box(mlp=nn.Linear(24, 32), proj=conv(16, 16), norm=nn.GroupNorm(4, 16)) for _ in range(2))
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x, time):
        x, time = self.init_conv(x), self.time_mlp(time)
        for block in self.blocks:
            scale, shift = block.mlp(time)[..., None, None].chunk(2, 1)
            x = x + F.silu(block.norm(block.proj(x)) * (1 + scale) + shift)
        return self.final_conv(x)


class FilmDenoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.step_embedding, self.step_dense, self.conv_in = nn.Embedding(50, 12), nn.Linear(12, 24), conv(3, 16)
        self.convs = nn.ModuleList(conv(16, 16) for _ in range(2))
        self.norms = nn.ModuleList(nn.GroupNorm(4, 16) for _ in range(2))
        self.films = nn.ModuleList(box(to_beta=nn.Linear(24, 16), to_gamma=nn.Linear(24, 16)) for _ in range(2))
        self.conv_out = conv(16, 3, 1)

    def forward(self, x, t):
        t, x = F.silu(self.step_dense(self.step_embedding(t))), self.conv_in(x)
        for layer, norm, film in zip(self.convs, self.norms, self.films, strict=True):
            y = norm(layer(x))
            x = x + F.silu(film.to_beta(t)[..., None, None] + y * (1 + film.to_gamma(t)[..., None, None]))
        return self.conv_out(x)


class GatewiseConvLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = conv(3, 6)
        for gate in "ifco":
            setattr(self, f"Wx{gate}", conv(6, 8))
            setattr(self, f"Wh{gate}", conv(8, 8, bias=False))
        self.out = conv(8, 3, 1)

    def gates(self, x, h):
        return [getattr(self, f"Wx{gate}")(x) + getattr(self, f"Wh{gate}")(h) for gate in "ifco"]

    def forward(self, x):
        x = self.stem(x)
        h = c = x.new_zeros(len(x), 8, *x.shape[2:])
        for _ in range(3):
            i, f, g, o = self.gates(x, h)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return self.out(h)


class JointConvLstm(GatewiseConvLstm):
    def __init__(self):
        nn.Module.__init__(self)
        self.stem, self.cell, self.out = conv(3, 6), box(conv=conv(14, 32)), conv(8, 3, 1)

    def gates(self, x, h):
        i, f, o, g = self.cell.conv(torch.cat([x, h], 1)).chunk(4, 1)
        return i, f, g, o
