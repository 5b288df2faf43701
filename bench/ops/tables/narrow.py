"""Layers with 16-bit weights, and layers quantized to w8a8, where PyTorch's time is that of float32."""

from bench.ops.formula import layer, normal, spatial_layer

IMAGE = normal(1, 64, 56, 56)

SIXTEEN_BITS = [
    case
    for dtype in ("bfloat16", "float16")
    for case in (
        layer(f"{dtype}/linear", f"nn.Linear(1024, 1024).to(torch.{dtype})", normal(256, 1024, dtype=dtype)),
        layer(f"{dtype}/linear_row", f"nn.Linear(2048, 2048).to(torch.{dtype})", normal(1, 2048, dtype=dtype)),
        layer(f"{dtype}/conv", f"nn.Conv2d(32, 32, 3).to(torch.{dtype})", normal(1, 32, 28, 28, dtype=dtype)),
        layer(f"{dtype}/layer_norm", f"nn.LayerNorm(768).to(torch.{dtype})", normal(197, 768, dtype=dtype)),
    )
]

QUANTIZED = [
    layer("w8a8/linear", "nn.Linear(384, 1536)", normal(197, 384), "w8a8"),
    layer("w8a8/linear_row", "nn.Linear(2048, 2048)", normal(1, 2048), "w8a8"),
    *spatial_layer("w8a8/stem", "nn.Conv2d(3, 32, 3, 2, 1)", normal(1, 3, 224, 224), "w8a8"),
    *spatial_layer("w8a8/1x1", "nn.Conv2d(64, 128, 1)", IMAGE, "w8a8"),
    *spatial_layer("w8a8/3x3", "nn.Conv2d(64, 64, 3, 1, 1)", IMAGE, "w8a8"),
    *spatial_layer("w8a8/depthwise", "nn.Conv2d(64, 64, 3, 1, 1, groups=64)", IMAGE, "w8a8"),
]

CASES = [*SIXTEEN_BITS, *QUANTIZED]
