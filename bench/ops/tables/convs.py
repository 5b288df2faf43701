"""Float32 convolutions, pools, matrix products, attention, recurrent layers and Fourier transforms."""

from bench.ops.formula import Case, Layer, layer, layouts, mask, normal, spatial_layer

IMAGE, CLIP = normal(1, 64, 56, 56), normal(1, 32, 8, 28, 28)

CONVOLUTIONS = {
    "conv/stem": ("Conv2d(3, 32, 3, 2, 1)", (1, 3, 224, 224)),
    "conv/stem_7x7": ("Conv2d(3, 64, 7, 2, 3)", (1, 3, 224, 224)),
    "conv/patches": ("Conv2d(3, 192, 16, 16)", (1, 3, 224, 224)),
    "conv/gray": ("Conv2d(1, 16, 5, 1, 2)", (16, 1, 28, 28)),
    "conv/5x5": ("Conv2d(64, 64, 5, 1, 2)", (1, 64, 32, 32)),
    "conv/4x4_strided": ("Conv2d(64, 128, 4, 2, 1)", (1, 64, 32, 32)),
    "conv/1x1": ("Conv2d(64, 128, 1)", (1, 64, 56, 56)),
    "conv/1x1_deep": ("Conv2d(1024, 512, 1)", (1, 1024, 7, 7)),
    "conv/3x3": ("Conv2d(64, 64, 3, 1, 1)", (1, 64, 56, 56)),
    "conv/3x3_deep": ("Conv2d(256, 256, 3, 1, 1)", (1, 256, 7, 7)),
    "conv/3x3_thin": ("Conv2d(8, 8, 3, 1, 1)", (1, 8, 160, 160)),
    "conv/3x3_strided": ("Conv2d(64, 128, 3, 2, 1)", (1, 64, 56, 56)),
    "conv/to_rgb": ("Conv2d(32, 3, 3, 1, 1)", (1, 32, 128, 128)),
    "conv/to_mask": ("Conv2d(32, 1, 1)", (1, 32, 128, 128)),
    "conv/attention_map": ("Conv2d(2, 1, 7, 1, 3)", (1, 2, 112, 112)),
    "conv/dilated": ("Conv2d(64, 64, 3, 1, 6, 6)", (1, 64, 33, 33)),
    "conv/1x7": ("Conv2d(128, 128, (1, 7), 1, (0, 3))", (1, 128, 17, 17)),
    "conv/groups_of_4": ("Conv2d(128, 128, 3, 1, 1, groups=32)", (1, 128, 28, 28)),
    "conv/groups_of_24": ("Conv2d(192, 192, 3, 1, 1, groups=8)", (1, 192, 28, 28)),
    "depthwise/3x3": ("Conv2d(96, 96, 3, 1, 1, groups=96)", (1, 96, 56, 56)),
    "depthwise/5x5_strided": ("Conv2d(72, 72, 5, 2, 2, groups=72)", (1, 72, 56, 56)),
    "depthwise/13x13": ("Conv2d(64, 64, 13, 1, 6, groups=64)", (1, 64, 28, 28)),
    "depthwise/multiplier": ("Conv2d(32, 64, 3, 1, 1, groups=32)", (1, 32, 56, 56)),
    "depthwise/blur": ("Conv2d(3, 3, 5, 1, 2, groups=3)", (1, 3, 256, 256)),
    "depthwise/1d": ("Conv1d(256, 256, 31, 1, 15, groups=256)", (1, 256, 500)),
    "depthwise/3d": ("Conv3d(54, 54, 3, 1, 1, groups=54)", (1, 54, 13, 40, 40)),
    "depthwise/temporal": ("Conv3d(24, 24, (5, 1, 1), 1, (2, 0, 0), groups=24)", (1, 24, 13, 40, 40)),
    "conv1d/waveform": ("Conv1d(1, 128, 10, 5)", (1, 1, 16000)),
    "conv1d/dilated": ("Conv1d(32, 32, 7, 1, 9, 3)", (1, 32, 8000)),
    "conv1d/wide": ("Conv1d(256, 256, 3, 1, 1)", (1, 256, 300)),
    "conv3d/3x3x3": ("Conv3d(16, 32, 3, 1, 1)", (1, 16, 8, 28, 28)),
    "conv3d/stem": ("Conv3d(3, 45, (1, 7, 7), (1, 2, 2), (0, 3, 3))", (1, 3, 4, 112, 112)),
    "conv3d/spatial": ("Conv3d(32, 72, (1, 3, 3), 1, (0, 1, 1))", (1, 32, 8, 28, 28)),
    "conv3d/temporal": ("Conv3d(72, 32, (3, 1, 1), 1, (1, 0, 0))", (1, 72, 8, 28, 28)),
    "conv_transpose/2x2": ("ConvTranspose2d(64, 32, 2, 2)", (1, 64, 56, 56)),
    "conv_transpose/4x4": ("ConvTranspose2d(128, 64, 4, 2, 1)", (1, 128, 16, 16)),
    "conv_transpose/to_rgb": ("ConvTranspose2d(32, 3, 4, 2, 1)", (1, 32, 64, 64)),
    "conv_transpose/depthwise": ("ConvTranspose2d(64, 64, 4, 2, 1, groups=64)", (1, 64, 64, 64)),
    "conv_transpose/grouped": ("ConvTranspose2d(64, 64, 4, 2, 1, groups=4)", (1, 64, 32, 32)),
    "conv_transpose/1d": ("ConvTranspose1d(128, 64, 16, 8, 4)", (1, 128, 250)),
    "conv_transpose/waveform": ("ConvTranspose1d(256, 1, 16, 8)", (1, 256, 2000)),
    "conv_transpose/3d": ("ConvTranspose3d(32, 16, 2, 2)", (1, 32, 16, 16, 16)),
}

POOLS = {
    "max_pool/2x2": ("MaxPool2d(2)", IMAGE),
    "max_pool/3x3": ("MaxPool2d(3, 2, 1)", IMAGE),
    "max_pool/13x13": ("MaxPool2d(13, 1, 6)", normal(1, 128, 20, 20)),
    "max_pool/heatmap": ("MaxPool2d(9, 1, 4)", normal(1, 1, 240, 320)),
    "max_pool/1d": ("MaxPool1d(4)", normal(1, 64, 4000)),
    "max_pool/3d": ("MaxPool3d(3, 2, 1)", CLIP),
    "avg_pool/3x3": ("AvgPool2d(3, 1, 1)", IMAGE),
    "avg_pool/1d": ("AvgPool1d(25, 1, 12)", normal(16, 7, 720)),
    "avg_pool/3d": ("AvgPool3d(2)", CLIP),
    "avg_pool/global": ("AdaptiveAvgPool2d(1)", IMAGE),
    "avg_pool/adaptive": ("AdaptiveAvgPool2d(6)", IMAGE),
}


def attention(name: str, heads: int, queries: int, keys: int, width: int, options: str = "") -> Case:
    q, k = normal(1, heads, queries, width), normal(1, heads, keys, width)
    return Case(f"attention/{name}", f"F.scaled_dot_product_attention(q, k, v{options})", q=q, k=k, v=k)


def recurrent(name: str, constructor: str, *shape: int) -> Case:
    return Case(name, "m(x)[0]", m=Layer(f"nn.{constructor}"), x=normal(*shape))


LINEAR_SIZES = [(1, 64, 64), (1, 1024, 1024), (4, 1024, 1024), (16, 512, 512), (197, 384, 1536), (8192, 3, 64)]
LINEAR_SIZES += [(8192, 64, 1), (4096, 32, 10)]
PRODUCTS = [
    *(layer(f"linear/{m}x{k}x{n}", f"nn.Linear({k}, {n})", normal(m, k)) for m, k, n in LINEAR_SIZES),
    Case("matmul/square", "x @ y", x=normal(384, 384), y=normal(384, 384)),
    Case("matmul/gram", "x @ x.T", x=normal(64, 4096)),
    Case("matmul/first_transposed", "x.T @ y", x=normal(2048, 64), y=normal(2048, 128)),
    Case("matmul/vector", "x @ y", x=normal(4096, 256), y=normal(256)),
    Case("matmul/row", "x @ y", x=normal(1, 1024), y=normal(1024, 1024)),
    Case("matmul/batched", "x @ y.mT", x=normal(192, 49, 32), y=normal(192, 49, 32)),
    Case("matmul/interactions", "x @ x.mT", x=normal(256, 27, 16)),
    Case("matmul/4x4", "x @ y", x=normal(8192, 4, 4), y=normal(8192, 4, 4)),
    Case("matmul/points", "x @ y", x=normal(65536, 3), y=normal(3, 3)),
    Case("matmul/float64", "x @ x", x=normal(128, 128, dtype="float64")),
    attention("vit", 6, 197, 197, 64),
    attention("causal", 4, 512, 512, 64, ", is_causal=True"),
    attention("cross", 8, 1024, 77, 40),
    attention("one_query", 12, 1, 1024, 64),
    attention("windows", 192, 49, 49, 32),
    attention("narrow_heads", 8, 256, 256, 8),
    Case(
        "attention/masked",
        "F.scaled_dot_product_attention(q, q, q, c)",
        q=normal(4, 12, 64, 32),
        c=mask(0.9, 4, 1, 1, 64),
    ),
    recurrent("lstm", "LSTM(128, 256)", 100, 1, 128),
    recurrent("lstm/batch", "LSTM(64, 128, bidirectional=True)", 32, 16, 64),
    recurrent("lstm/small", "LSTM(16, 32)", 200, 1, 16),
    recurrent("gru", "GRU(128, 256)", 100, 1, 128),
    Case("fft/real", "torch.view_as_real(torch.fft.rfft(x))", x=normal(300, 400)),
    Case("fft/2d", "torch.fft.irfft2(torch.fft.rfft2(x) * 2)", x=normal(32, 64, 64)),
]

CASES = [
    *(case for name, (m, shape) in CONVOLUTIONS.items() for case in spatial_layer(name, f"nn.{m}", normal(*shape))),
    *(case for name, (m, x) in POOLS.items() for case in spatial_layer(name, f"nn.{m}", x)),
    *layouts("conv/weight_input", "F.conv2d({x}, w, groups=64)", normal(1, 64, 31, 31), w=normal(64, 1, 7, 7)),
    Case("max_pool/indices", "F.max_pool2d(x, 2, return_indices=True)", x=IMAGE),
    *PRODUCTS,
]
