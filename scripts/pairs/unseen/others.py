"""Defines models of graphs, ratings, scenes and policies, each as two authors would write it."""
# mypy: allow-subclassing-any, allow-untyped-defs, allow-untyped-calls

import torch
from torch import nn
from torch.nn import functional as F


def box(**children):
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


class NeuralFiltering(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed_user_GMF, self.embed_item_GMF = nn.Embedding(40, 8), nn.Embedding(55, 8)
        self.embed_user_MLP, self.embed_item_MLP = nn.Embedding(40, 8), nn.Embedding(55, 8)
        self.MLP_layers = nn.Sequential(nn.Dropout(), nn.Linear(16, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 8))
        self.predict_layer = nn.Linear(16, 1)

    def forward(self, user, item):
        product = self.embed_user_GMF(user) * self.embed_item_GMF(item)
        deep = self.MLP_layers(torch.cat([self.embed_user_MLP(user), self.embed_item_MLP(item)], -1))
        return self.predict_layer(torch.cat([product, deep], -1)).view(-1)


class NeuralFactorisation(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding_user_mlp, self.embedding_item_mlp = nn.Embedding(40, 8), nn.Embedding(55, 8)
        self.embedding_user_mf, self.embedding_item_mf = nn.Embedding(40, 8), nn.Embedding(55, 8)
        self.fc_layers, self.affine_output = nn.ModuleList([nn.Linear(16, 16), nn.Linear(16, 8)]), nn.Linear(16, 1)

    def forward(self, user_indices, item_indices):
        deep = torch.cat([self.embedding_user_mlp(user_indices), self.embedding_item_mlp(item_indices)], -1)
        product = self.embedding_user_mf(user_indices) * self.embedding_item_mf(item_indices)
        deep = self.fc_layers[1](self.fc_layers[0](deep).relu())
        return self.affine_output(torch.cat([product, deep], -1)).view(-1)


class JoinedSage(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            box(linear=nn.Linear(2 * inputs, outputs)) for inputs, outputs in ((9, 16), (16, 4))
        )

    def forward(self, features, adj):
        for layer in self.layers:
            features = layer.linear(torch.cat([features, adj @ features], -1)).tanh()
        return features


class SummedSage(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = box(lin_l=nn.Linear(9, 16), lin_r=nn.Linear(9, 16, False))
        self.conv2 = box(lin_l=nn.Linear(16, 4), lin_r=nn.Linear(16, 4, False))

    def forward(self, x, adj):
        for conv in (self.conv1, self.conv2):
            x = (conv.lin_l(adj @ x) + conv.lin_r(x)).tanh()
        return x


class PaperGcn(nn.Module):
    def __init__(self):
        super().__init__()
        for number, shape in enumerate(((9, 16), (16, 16), (16, 4)), 1):
            layer = box(weight=nn.Parameter(torch.zeros(shape)), bias=nn.Parameter(torch.zeros(shape[1])))
            setattr(self, f"gc{number}", layer)

    def forward(self, x, adj):
        for layer in (self.gc1, self.gc2, self.gc3):
            x = (adj @ (x @ layer.weight) + layer.bias).tanh()
        return x


class LinearGcn(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(
            box(lin=nn.Linear(inputs, outputs, False), bias=nn.Parameter(torch.zeros(outputs)))
            for inputs, outputs in ((9, 16), (16, 16), (16, 4))
        )

    def forward(self, x, adj):
        for conv in self.convs:
            x = (adj @ conv.lin(x) + conv.bias).tanh()
        return x


class ListedNerf(nn.Module):
    def __init__(self):
        super().__init__()
        self.pts_linears = nn.ModuleList(nn.Linear(inputs, 24) for inputs in (9, 24, 24, 33, 24))
        self.views_linears = nn.ModuleList([nn.Linear(30, 12)])
        self.feature_linear, self.alpha_linear, self.rgb_linear = nn.Linear(24, 24), nn.Linear(24, 1), nn.Linear(12, 3)

    def forward(self, x):
        points, views = x.split([9, 6], -1)
        h = points
        for number, layer in enumerate(self.pts_linears):
            h = layer(torch.cat([points, h], -1) if number == 3 else h).relu()
        alpha = self.alpha_linear(h)
        h = self.views_linears[0](torch.cat([self.feature_linear(h), views], -1)).relu()
        return torch.cat([self.rgb_linear(h), alpha], -1)


class NamedNerf(nn.Module):
    def __init__(self):
        super().__init__()
        for number, inputs in enumerate((9, 24, 24, 33, 24), 1):
            setattr(self, f"xyz_encoding_{number}", nn.Sequential(nn.Linear(inputs, 24), nn.ReLU()))
        self.xyz_encoding_final, self.dir_encoding = nn.Linear(24, 24), nn.Sequential(nn.Linear(30, 12), nn.ReLU())
        self.sigma, self.rgb = nn.Linear(24, 1), nn.Sequential(nn.Linear(12, 3))

    def forward(self, x):
        xyz, direction = x.split([9, 6], -1)
        h = xyz
        for number in range(1, 6):
            h = getattr(self, f"xyz_encoding_{number}")(torch.cat([xyz, h], -1) if number == 4 else h)
        colour = self.rgb(self.dir_encoding(torch.cat([self.xyz_encoding_final(h), direction], -1)))
        return torch.cat([colour, self.sigma(h)], -1)


def tower(*last):
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), *last)


class LibraryPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(3))
        self.mlp_extractor = box(policy_net=tower(), value_net=tower())
        self.action_net, self.value_net = nn.Linear(16, 3), nn.Linear(16, 1)

    def forward(self, obs):
        action, value = self.mlp_extractor.policy_net(obs), self.mlp_extractor.value_net(obs)
        return torch.cat([self.action_net(action) + self.log_std.exp(), self.value_net(value)], -1)


class ScriptPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.actor_mean = tower(nn.Linear(16, 1)), tower(nn.Linear(16, 3))
        self.actor_logstd = nn.Parameter(torch.zeros(1, 3))

    def forward(self, x):
        value = self.critic(x)
        return torch.cat([self.actor_mean(x) + self.actor_logstd.exp(), value], -1)


class ConvPointNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3 = nn.Conv1d(3, 16, 1), nn.Conv1d(16, 16, 1), nn.Conv1d(16, 32, 1)
        self.fc1, self.fc2 = nn.Linear(32, 16), nn.Linear(16, 5)
        self.bn1, self.bn2, self.bn3 = nn.BatchNorm1d(16), nn.BatchNorm1d(16), nn.BatchNorm1d(16)

    def forward(self, x):
        x = self.conv3(self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()).amax(2)
        return self.fc2(F.relu(self.bn3(self.fc1(x))))


class LinearPointNet(nn.Module):
    def __init__(self):
        super().__init__()

        def unit(inputs):
            return nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.ReLU())

        self.local_nn = nn.Sequential(unit(3), unit(16), nn.Linear(16, 32))
        self.global_nn = nn.Sequential(unit(32), nn.Linear(16, 5))

    def forward(self, pos):
        return self.global_nn(self.local_nn(pos.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(pos), -1)).amax(1))
