"""Small networks with random weights, in the styles that NPUs run."""

import torch
from torch import nn
from torch.nn import functional


def block(inputs, outputs, size, activation, **options):
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    norm = nn.BatchNorm2d(outputs)
    for values in (norm.weight, norm.running_var):
        nn.init.uniform_(values, 0.5, 1.5)
    for values in (norm.bias, norm.running_mean):
        nn.init.normal_(values, std=0.2)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, norm, activation)


class MobileNet(nn.Module):
    """Depthwise convolutions, hard swish, squeeze-and-excitation and a residual."""

    def __init__(self):
        super().__init__()
        self.stem = block(3, 16, 3, nn.Hardswish(), stride=2)
        self.expand = nn.Sequential(
            block(16, 48, 1, nn.ReLU6()), block(48, 48, 5, nn.Hardswish(), groups=48)
        )
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(48, 12, 1),
            nn.ReLU(),
            nn.Conv2d(12, 48, 1),
            nn.Hardsigmoid(),
        )
        self.project = block(48, 16, 1, nn.Identity())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))

    def forward(self, x):
        x = self.stem(x)
        wide = self.expand(x)
        return self.head(x + self.project(wide * self.excite(wide)))


class Yolo(nn.Module):
    """Split and joined channels, a pyramid of pools, upsampling, and a head of rank 5."""

    def __init__(self):
        super().__init__()
        self.stem = block(3, 16, 3, nn.SiLU(), stride=2)
        self.inner = block(8, 8, 3, nn.SiLU())
        self.down = block(24, 16, 3, nn.LeakyReLU(0.1), stride=2)
        self.pyramid = block(48, 16, 1, nn.SiLU())
        self.head = nn.Conv2d(40, 21, 1)

    def forward(self, x):
        left, right = self.stem(x).chunk(2, dim=1)
        fine = torch.cat([left, right, right + self.inner(right)], dim=1)
        pools = [self.down(fine)]
        for _ in range(2):
            pools.append(functional.max_pool2d(pools[-1], 5, stride=1, padding=2))
        coarse = functional.interpolate(self.pyramid(torch.cat(pools, dim=1)), scale_factor=2.0)
        cells = self.head(torch.cat([fine, coarse], dim=1))
        cells = cells.view(x.shape[0], 3, 7, 16, 16).permute(0, 1, 3, 4, 2).sigmoid()
        boxes = torch.cat([cells[..., :2] * 2 - 0.5, cells[..., 2:4] ** 2, cells[..., 4:]], dim=-1)
        return boxes.flatten(1, 3)


class UNet(nn.Module):
    """Transposed convolutions, bilinear upsampling, reflected pads and skip connections."""

    def __init__(self):
        super().__init__()
        self.top = block(3, 8, 3, nn.PReLU(8), padding_mode="reflect")
        self.middle = nn.Sequential(nn.MaxPool2d(2), block(8, 16, 3, nn.ReLU()))
        self.bottom = nn.Sequential(
            nn.AvgPool2d(2),
            nn.Conv2d(16, 16, 3, padding=2, dilation=2),
            nn.GroupNorm(4, 16),
            nn.ConvTranspose2d(16, 8, 3, stride=2, padding=1, output_padding=1, groups=2),
        )
        self.up = nn.Sequential(
            block(24, 8, 3, nn.ELU()), nn.Upsample(scale_factor=2, mode="bilinear")
        )
        self.head = nn.Conv2d(16, 4, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(top)
        up = self.up(torch.cat([middle, self.bottom(middle)], dim=1))
        return self.head(torch.cat([top, up], dim=1)).softmax(dim=1)


class Transformer(nn.Module):
    """Patches, a class token, and one layer of attention."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 32, 8, stride=8)
        self.token = nn.Parameter(torch.randn(1, 1, 32))
        self.positions = nn.Parameter(torch.randn(1, 17, 32))
        self.norms = nn.ModuleList(nn.LayerNorm(32) for _ in range(2))
        for values in self.norms.parameters():
            nn.init.uniform_(values, 0.5, 1.5)
        self.projections = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))
        self.feed_forward = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], dim=1) + self.positions
        normal = self.norms[0](x)
        heads = [own(normal).unflatten(2, (4, 8)).transpose(1, 2) for own in self.projections[:3]]
        attended = functional.scaled_dot_product_attention(*heads)
        x = x + self.projections[3](attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(self.norms[1](x))


def export(kind, path, dynamo):
    """Writes a network that takes `x` of [batch, 3, 32, 32] and gives `y`."""
    torch.manual_seed(0)
    torch.onnx.export(
        kind().eval(),
        (torch.randn(2, 3, 32, 32),),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "batch"}},
        opset_version=None if dynamo else 14,
        dynamo=dynamo,
        # Leaves the batch norms for Berth to fold.
        do_constant_folding=False,
        verbose=False,
    )
    return path
