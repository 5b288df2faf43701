"""Every op after every other op.

Most of HTP's faults appear where it fuses two neighbours, and a random graph seldom holds a given pair. The shapes are
those that models have, since HTP has special kernels for them.
"""

import random
import re

from graphs import Graph

# Each keeps the shape of `{x}`, which is [1, {c}, {h}, {w}]. `z` is a second input of that shape.
STEPS = (
    "{x} + z",
    "z - {x}",
    "{x} * z",
    "{x} / (z * z + 1)",
    "{x}.maximum(z)",
    "{x} + 0.5",
    "{x} * -0.7",
    "{x} + weight({w})",
    "{x} * weight({c}, 1, 1)",
    "{x} * z.mean((2, 3), True)",
    "{x}.where(z > 0, z)",
    "z.where({x} > z, {x})",
    "{x}.masked_fill(z[..., :1] > 0, -2)",
    "{x}.sigmoid()",
    "{x}.tanh()",
    "F.silu({x})",
    "F.gelu({x})",
    "F.hardswish({x})",
    "F.leaky_relu({x}, 0.2)",
    "(-{x}.abs()).exp()",
    "({x} * {x} + 0.5).rsqrt()",
    "{x}.softmax(-1)",
    "{x}.softmax(1)",
    "{x}.log_softmax(-1)",
    "{x}.cumsum(-1)",
    "{x} - {x}.mean(-1, True)",
    "{x}.sum(2, True) * z",
    "{x}.amax(-1, True) + z",
    "trained(nn.LayerNorm({w}))({x})",
    "trained(nn.RMSNorm({w}, 1e-2))({x})",
    "trained(nn.GroupNorm(1, {c}))({x})",
    "nn.Linear({w}, {w})({x})",
    "{x} @ weight(1, {c}, {w}, {w}, std=0.2)",
    "(z @ z.mT / {w}) @ {x}",
    "z @ (z.mT @ {x} / {h})",
    "nn.Conv2d({c}, {c}, 1)({x})",
    "nn.Conv2d({c}, {c}, 3, padding=1)({x})",
    "nn.Conv2d({c}, {c}, 3, padding=1, groups={c})({x})",
    "nn.ConvTranspose2d({c}, {c}, 2, 2)(F.max_pool2d({x}, 2))",
    "F.max_pool2d({x}, 3, 1, 1)",
    "F.avg_pool2d({x}, 3, 1, 1)",
    "F.interpolate(F.avg_pool2d({x}, 2), scale_factor=2, mode='bilinear')",
    "F.interpolate({x}[..., ::2, ::2], scale_factor=2)",
    "F.pad({x}, (1, 0), value=-3)[..., :-1]",
    "torch.cat([{x}[..., : {w} // 2], z[..., {w} // 2 :] * 3], -1)",
    "torch.cat([{x}, z * 3], 2)[:, :, 1::2]",
    "{x}.mT.reshape(1, {c}, {h}, {w})",
    "{x}.roll(3, -2)",
)
# A quantized op absorbs the clamp after it, so that is a third party to many fusions.
CLAMPS = ("{x}", "{x}", "{x}.relu()", "{x}.clamp(-0.5, 1)")
# For a norm, HTP regroups the rows of the ops around it too.
NORMS = ("{x}", "{x}", "{x}", "nn.LayerNorm({w})({x})", "nn.RMSNorm({w}, 1e-2)({x})", "nn.GroupNorm(1, {c})({x})")
# Rows of tokens, heads of them, and images.
SHAPES = ((1, 8, 32), (1, 16, 32), (1, 16, 64), (1, 32, 32), (1, 64, 16), (4, 16, 16), (2, 8, 64))
SHAPES += ((32, 8, 8), (16, 16, 16), (64, 4, 4), (3, 16, 32), (8, 14, 14), (16, 12, 16), (32, 2, 16))
PAIR_COUNT = len(STEPS) ** 2


def pair_graph(seed: int) -> Graph:
    """Consecutive seeds go through the pairs. The seed also draws the shape, and the clamp and norms around them."""
    generator = random.Random(seed)
    c, h, w = generator.choice(SHAPES)
    first, second = (STEPS[index] for index in divmod(seed % PAIR_COUNT, len(STEPS)))
    chain = generator.choice(NORMS), first, generator.choice(CLAMPS), second, generator.choice(NORMS)
    steps = [step for step in chain if step != "{x}"]
    lines = [f"v{i + 1} = {step.format(x=f'v{i}', c=c, h=h, w=w)}" for i, step in enumerate(steps)]
    inputs = ["v0", "z"] if re.search(r"\bz\b", first + " " + second) else ["v0"]
    return Graph.parse("; ".join([f"{name} = normal(1, {c}, {h}, {w})" for name in inputs] + lines))
