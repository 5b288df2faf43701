"""A loss and its gradients, beside PyTorch's forward and backward passes."""

from bench.ops.formula import Case, Layer, normal

# The layers and their input. A layer that follows another also passes a gradient back.
NETWORKS = {
    "conv/gray": ("nn.Conv2d(1, 32, 3)", (32, 1, 28, 28)),
    "conv/3x3": ("nn.Conv2d(32, 32, 1), nn.Conv2d(32, 64, 3, 1, 1)", (8, 32, 28, 28)),
    "conv/strided": ("nn.Conv2d(32, 32, 1), nn.Conv2d(32, 64, 3, 2, 1)", (8, 32, 28, 28)),
    "depthwise": ("nn.Conv2d(16, 64, 1), nn.Conv2d(64, 64, 3, 1, 1, groups=64)", (8, 16, 28, 28)),
    "max_pool": ("nn.Conv2d(8, 32, 1), nn.MaxPool2d(2)", (16, 8, 28, 28)),
    "avg_pool": ("nn.Conv2d(8, 32, 1), nn.AvgPool2d(2)", (16, 8, 28, 28)),
    "linear": ("nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)", (128, 256)),
    "layer_norm": ("nn.Linear(16, 384), nn.LayerNorm(384), nn.Tanh()", (512, 16)),
}

CASES = [
    Case(f"gradient/{name}", "m(x).square().mean()", trains=True, m=Layer(f"nn.Sequential({layers})"), x=normal(*shape))
    for name, (layers, shape) in NETWORKS.items()
]
