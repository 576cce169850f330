"""The five architectures as formulas over the key names of their public checkpoints.

They share no code with gsda. Each weight is drawn at random when it is first used.
"""

from functools import partial

import torch
import torch.nn.functional as F


class State(dict):
    def linear(self, key, x, outputs, kernel=(), bias=True):
        weight = torch.randn(outputs, x.shape[-1]) / x.shape[-1] ** 0.5
        self[f"{key}.weight"] = weight.view(*weight.shape, *kernel)
        if bias:
            self[f"{key}.bias"] = 0.1 * torch.randn(outputs)
        return F.linear(x, weight, self.get(f"{key}.bias"))

    def norm(self, x, *keys):
        scale, variance = 0.5 + torch.rand(2, x.shape[-1])
        shift, mean = 0.1 * torch.randn(2, x.shape[-1])
        values = {"weight": scale, "bias": shift, "running_mean": mean, "running_var": variance}
        values["num_batches_tracked"] = torch.tensor(1)
        self.update({f"{key}.{name}": value for key in keys for name, value in values.items()})
        return (x - mean) / (variance + 1e-5).sqrt() * scale + shift

    def layer(self, linear, norm, x, outputs, kernel=(), bias=True):
        return self.norm(self.linear(linear, x, outputs, kernel, bias), norm)


def distances(a, b):
    return torch.cdist(a.double(), b.double())


def neighbours(a, b, k):
    return distances(a, b).argsort(1)[:, :k]


def farthest(points, count):
    between, chosen = distances(points, points), [0]
    gaps = between[0]
    while len(chosen) < min(count, len(points)):
        chosen.append(int(gaps.argmax()))
        gaps = gaps.minimum(between[chosen[-1]])
    return chosen


def pointnet(s, points, paired=False):
    def layer(stem, linear, norm, x, outputs):
        keys = (f"{linear}.0", f"{linear}.1") if paired else (linear, norm)
        return s.layer(stem + keys[0], stem + keys[1], x, outputs, (1,) * ("conv" in linear))

    def transformed(stem, x):
        y = x
        for i, outputs in enumerate([64, 128, 1024], 1):
            y = layer(stem, f"conv{i}", f"bn{i}", y, outputs).relu()
        y = layer(stem, "fc2", "bn5", layer(stem, "fc1", "bn4", y.amax(0), 512).relu(), 256).relu()
        size = x.shape[1]
        return x @ (s.linear(stem + "fc3", y, size**2).view(size, size) + torch.eye(size))

    x = layer("feat.", "conv1", "bn1", transformed("feat.stn.", points[0]), 64).relu()
    x = layer("feat.", "conv2", "bn2", x if paired else transformed("feat.fstn.", x), 128).relu()
    x = layer("", "fc1", "bn1", layer("feat.", "conv3", "bn3", x, 1024).amax(0), 512).relu()
    return s.linear("fc3", s.layer("fc2", "bn2", x, 256).relu(), 40)


def abstraction(s, stem, x, widths):
    for i, outputs in enumerate(widths):
        x = s.layer(f"{stem}.mlp_convs.{i}", f"{stem}.mlp_bns.{i}", x, outputs, (1, 1)).relu()
    return x.amax(-2)


def pointnet2(s, points):
    points, x = points[0], points[0, :, :0]
    levels = [("sa1", 512, 0.2, 32, [64, 64, 128]), ("sa2", 128, 0.4, 64, [128, 128, 256])]
    for stem, count, radius, k, widths in levels:
        centres = points[farthest(points, count)]
        balls = [row.nonzero()[:k, 0].tolist() for row in distances(centres, points) <= radius]
        index = torch.tensor([ball + ball[:1] * (k - len(ball)) for ball in balls])
        grouped = torch.cat([points[index] - centres[:, None], x[index]], 2)
        points, x = centres, abstraction(s, stem, grouped, widths)
    x = abstraction(s, "sa3", torch.cat([points, x], 1), [256, 512, 1024])
    return s.linear(
        "fc3", s.layer("fc2", "bn2", s.layer("fc1", "bn1", x, 512).relu(), 256).relu(), 40
    )


def dgcnn(s, points):
    def convolution(i, x, outputs, kernel):
        y = s.linear(f"conv{i}.0", x, outputs, kernel, bias=False)
        return F.leaky_relu(s.norm(y, f"bn{i}", f"conv{i}.1"), 0.2)

    x, levels = points[0], []
    for i, outputs in enumerate([64, 64, 128, 256], 1):
        own = x[:, None].expand(-1, 20, -1)
        x = convolution(
            i, torch.cat([x[neighbours(x, x, 20)] - own, own], 2), outputs, (1, 1)
        ).amax(1)
        levels.append(x)
    x = convolution(5, torch.cat(levels, 1), 1024, (1,))
    x = F.leaky_relu(
        s.layer("linear1", "bn6", torch.cat([x.amax(0), x.mean(0)]), 512, bias=False), 0.2
    )
    return s.linear("linear3", F.leaky_relu(s.layer("linear2", "bn7", x, 256), 0.2), 40)


def transformer(s, points):
    def two(stem, x, outputs):
        return s.linear(f"{stem}.2", s.linear(f"{stem}.0", x, outputs).relu(), outputs)

    def attention(stem, points, x):
        index, lifted = neighbours(points, points, 16), s.linear(f"{stem}.fc1", x, 512)
        q, k, v = (s.linear(f"{stem}.w_{name}s", lifted, 512, bias=False) for name in "qkv")
        position = two(f"{stem}.fc_delta", points[:, None] - points[index], 512)
        weights = (
            two(f"{stem}.fc_gamma", q[:, None] - k[index] + position, 512) / 512**0.5
        ).softmax(1)
        return x + s.linear(f"{stem}.fc2", (weights * (v[index] + position)).sum(1), x.shape[1])

    points = points[0]
    x = attention("backbone.transformer1", points, two("backbone.fc1", points, 32))
    for i, count in enumerate([256, 64, 16, 4]):
        centres = points[farthest(points, count)]
        index = neighbours(centres, points, 16)
        grouped = torch.cat([points[index] - centres[:, None], x[index]], 2)
        x = abstraction(s, f"backbone.transition_downs.{i}.sa", grouped, [64 << i] * 2)
        points, x = centres, attention(f"backbone.transformers.{i}", centres, x)
    x = s.linear("fc2.2", s.linear("fc2.0", x.mean(0), 256).relu(), 64).relu()
    return s.linear("fc2.4", x, 40)


def pointmlp_elite(s, points):
    def layer(stem, x, outputs):
        return s.layer(f"{stem}.0", f"{stem}.1", x, outputs, (1,), bias=False)

    def blocks(stem, x, depth):
        for j in range(depth):
            hidden = layer(f"{stem}.operation.{j}.net1", x, x.shape[-1] // 4).relu()
            x = (x + layer(f"{stem}.operation.{j}.net2", hidden, x.shape[-1])).relu()
        return x

    points = points[0]
    x = layer("embedding.net", points, 32).relu()
    for i, (outputs, depth) in enumerate([(64, 1), (128, 1), (256, 2), (256, 1)]):
        chosen = farthest(points, 512 >> i)
        own = x[chosen, None].expand(-1, 24, -1)
        change = x[neighbours(points[chosen], points, 24)] - own
        alpha, beta = torch.randn(2, 1, 1, 1, x.shape[1])
        s[f"local_grouper_list.{i}.affine_alpha"], s[f"local_grouper_list.{i}.affine_beta"] = (
            alpha,
            beta,
        )
        grouped = torch.cat([alpha[0] * change / (change.std() + 1e-5) + beta[0], own], 2)
        x = layer(f"pre_blocks_list.{i}.transfer.net", grouped, outputs).relu()
        x = blocks(f"pos_blocks_list.{i}", blocks(f"pre_blocks_list.{i}", x, depth).amax(1), depth)
        points = points[chosen]
    x = s.layer("classifier.0", "classifier.1", x.amax(0), 512).relu()
    return s.linear("classifier.8", s.layer("classifier.4", "classifier.5", x, 256).relu(), 40)


LAYOUTS = {
    "pointnet": pointnet,
    "IF-Defense's pointnet": partial(pointnet, paired=True),
    "pointnet++": pointnet2,
    "dgcnn": dgcnn,
    "point-transformer": transformer,
    "pointmlp-elite": pointmlp_elite,
}
