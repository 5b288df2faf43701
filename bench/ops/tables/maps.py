"""Pointwise ops, casts, reductions, softmaxes, norms and scans."""

from bench.ops.formula import (
    Case,
    constant,
    distinct,
    integers,
    layer,
    layouts,
    mask,
    normal,
    pixels,
    spatial_layer,
    uniform,
)

X, POSITIVE, IMAGE = normal(256, 1024), uniform(0.1, 4, 256, 1024), normal(1, 64, 56, 56)
INT64, INT32 = integers(1, 1000, 512, 1024), integers(1, 1000, 512, 1024, dtype="int32")
MASK, PHOTO, SCORES = mask(0.5, 512, 1024), pixels(3, 512, 512), normal(1, 21, 256, 256)
DOUBLE = normal(256, 512, dtype="float64")

UNARY = "abs floor ceil round trunc sign exp expm1 sin cos tan atan erf tanh sigmoid sinh asinh relu reciprocal"
ACTIVATIONS = "gelu silu hardswish hardsigmoid mish elu softplus leaky_relu logsigmoid"
POINTWISE = [
    *(Case(name, f"x.{name}()", x=X) for name in UNARY.split()),
    *(Case(name, f"x.{name}()", x=POSITIVE) for name in ("sqrt", "rsqrt", "log", "log1p", "log10")),
    *(Case(name, f"F.{name}(x)", x=X) for name in ACTIVATIONS.split()),
    *(Case(name, f"torch.{name}(x, y)", x=X, y=X) for name in ("add", "sub", "mul", "div", "minimum", "maximum")),
    *(Case(name, f"torch.{name}(x, y)", x=X, y=X) for name in ("eq", "lt", "le")),
    *(Case(name, f"torch.{name}(x, y)", x=POSITIVE, y=POSITIVE) for name in ("pow", "fmod", "remainder")),
    *(Case(f"pow/{power}", f"x ** {power}", x=POSITIVE) for power in (2, 3, 0.3)),
    Case("acos", "x.acos()", x=uniform(-1, 1, 256, 1024)),
    Case("gelu/tanh", "F.gelu(x, approximate='tanh')", x=X),
    Case("glu", "F.glu(x, 1)", x=X),
    Case("atan2", "torch.atan2(x, y)", x=normal(257, 1000), y=normal(257, 1000)),
    # Every draw is under 2, so the results can be compared.
    Case("rand", "torch.where(torch.rand_like(x) < 2, x, 0)", x=X),
    Case("where", "torch.where(c, x, y)", c=mask(0.5, 256, 1024), x=X, y=X),
    Case("masked_fill", "x.masked_fill(c, -1e4)", x=normal(1, 12, 128, 128), c=mask(0.2, 1, 1, 1, 128)),
    Case("nan_to_num", "x.nan_to_num()", x=X),
    Case("add/small", "x + y", x=normal(1, 64), y=normal(1, 64)),
    Case("add/large", "x + y", x=normal(1, 32, 256, 256), y=normal(1, 32, 256, 256)),
    Case("add/row", "x + y", x=X, y=normal(1024)),
    Case("add/column", "x + y", x=X, y=normal(256, 1)),
    Case("add/outer", "x + y", x=normal(512, 1), y=normal(1, 512)),
    Case("add/transposed", "x + y.T", x=normal(512, 512), y=normal(512, 512)),
    Case("mul/channels", "x * y", x=IMAGE, y=normal(1, 64, 1, 1)),
    Case("mul/channels_7x7", "x * y", x=normal(4, 960, 7, 7), y=normal(4, 960, 1, 1)),
    Case("mul/rgb", "(x - m) * s", x=normal(1, 300, 300, 3), m=constant(normal(3)), s=constant(normal(3))),
    Case("mul/pairs", "x * y", x=normal(65536, 2), y=normal(65536, 1)),
    Case("sub/points", "x[:, None] - y", x=normal(128, 3), y=normal(1024, 3)),
    Case("mul/strided", "x[:, ::2] * x[:, 1::2]", x=X),
    Case("mul/complex", "torch.view_as_real(torch.view_as_complex(x) ** 2)", x=normal(257, 500, 2)),
    Case("add/float64", "x * y + x", x=DOUBLE, y=DOUBLE),
    Case("exp/float64", "x.exp()", x=DOUBLE),
    Case("add/bfloat16", "x + y", x=normal(256, 1024, dtype="bfloat16"), y=normal(256, 1024, dtype="bfloat16")),
    Case("silu/float16", "F.silu(x)", x=normal(256, 1024, dtype="float16")),
    *spatial_layer("prelu", "nn.PReLU(64)", IMAGE),
    *spatial_layer("batch_norm", "nn.BatchNorm2d(64)", IMAGE),
]

INTEGER_FORMULAS = {
    "arithmetic": "x * 3 + y",
    "floor_divide": "x // 7",
    "remainder": "x % y",
    "bits": "(x & y) ^ (x | 5)",
    "shift": "x >> 2",
    "clamp": "x.clamp(10, 500)",
    "abs": "(x - y).abs()",
    "compare": "x < y",
    "where": "torch.where(x == 5, y, x)",
}
INTEGERS = [
    *(Case(f"{x.dtype}/{name}", f, x=x, y=x) for x in (INT64, INT32) for name, f in INTEGER_FORMULAS.items()),
    Case("uint8/maximum", "torch.maximum(x, y)", x=PHOTO, y=PHOTO),
    Case("uint8/threshold", "x > 127", x=PHOTO),
    Case("bool/logic", "x & ~y", x=MASK, y=MASK),
]

CASTS = [
    *(Case(f"cast/{x.dtype}_to_float", "x.float()", x=x) for x in (PHOTO, INT64, INT32, MASK, DOUBLE)),
    *(Case(f"cast/{to}_to_float", "x.float()", x=normal(512, 1024, dtype=to)) for to in ("float16", "bfloat16")),
    *(Case(f"cast/float_to_{to}", f"x.to(torch.{to})", x=X) for to in ("int64", "int32", "bool", "float64")),
    *(Case(f"cast/float_to_{to}", f"x.to(torch.{to})", x=X) for to in ("float16", "bfloat16")),
    Case("cast/float_to_uint8", "x.to(torch.uint8)", x=uniform(0, 255, 3, 512, 512)),
    Case("cast/int64_to_int32", "x.int()", x=INT64),
    Case("cast/bool_to_int64", "x.long()", x=MASK),
    Case("cast/audio", "x / 32768", x=integers(-32768, 32768, 480000, dtype="int16")),
    Case("cast/frame_in", "first(x).float() / 255", x=pixels(1, 512, 512, 3)),
    Case("cast/frame_out", "last((x * 255).clamp(0, 255).byte())", x=uniform(0, 1, 1, 3, 512, 512)),
]

AXES = {"inner": (2, normal(16, 64, 256)), "middle": (1, normal(16, 64, 256)), "outer": (0, normal(64, 16, 256))}
AXES |= {"short": (1, normal(65536, 4)), "narrow": (0, normal(65536, 4))}
ALONG_AXES = ("sum", "amax", "argmax", "softmax", "log_softmax", "cumsum")
REDUCTIONS = [
    *(Case(f"{op}/{name}", f"x.{op}({axis})", x=x) for op in ALONG_AXES for name, (axis, x) in AXES.items()),
    *(Case(f"{op}/all", f"x.{op}()", x=X) for op in ("sum", "amin", "argmax", "std")),
    *(Case(f"{op}/rows", f"x.{op}(1)", x=X) for op in ("mean", "var", "logsumexp", "argmin")),
    *(Case(f"{op}/channels", f"x.{op}(1)", x=SCORES) for op in ("softmax", "log_softmax", "argmax", "max")),
    *(Case(f"{op}/int64", f"x.{op}(1)", x=INT64) for op in ("sum", "amax", "argmax", "cumsum")),
    *(Case(f"{op}/bool", f"x.{op}(1)", x=mask(0.001, 512, 1024)) for op in ("sum", "any", "all", "cumsum")),
    *(Case(f"{op}/rows", f"x.{op}(1)", x=uniform(0.9, 1.1, 1024, 256)) for op in ("prod", "cumprod")),
    Case("sum/long", "x.sum()", x=uniform(0, 1, 2200000)),
    Case("sum/float64", "x.sum(1)", x=DOUBLE),
    Case("mean/apart", "x.mean((0, 2, 3))", x=normal(8, 64, 28, 28)),
    Case("mean/spatial_7x7", "x.mean((2, 3))", x=normal(4, 1280, 7, 7)),
    Case("max/neighbours", "x.max(3)", x=distinct(1, 64, 256, 20)),
    Case("softmax/vocabulary", "x.softmax(1)", x=normal(4, 50257)),
    Case("softmax/49", "x.softmax(3)", x=normal(64, 3, 49, 49)),
    Case("normalize/rows", "F.normalize(x, dim=1)", x=X),
    Case("normalize/channels", "F.normalize(x, dim=1)", x=IMAGE),
    Case("cross_entropy", "F.cross_entropy(x, y)", x=X, y=integers(0, 1024, 256)),
]

NORMS = [
    *(layer(f"layer_norm/{n}", f"nn.LayerNorm({n})", normal(200000 // n, n)) for n in (16, 96, 768)),
    layer("layer_norm/image", "nn.LayerNorm((64, 56, 56))", IMAGE),
    layer("rms_norm", "nn.RMSNorm(1024)", X),
    layer("group_norm/1d", "nn.GroupNorm(1, 128)", normal(1, 128, 2000)),
    layer("instance_norm/1d", "nn.InstanceNorm1d(128)", normal(1, 128, 2000)),
    *spatial_layer("group_norm", "nn.GroupNorm(32, 64)", IMAGE),
    *spatial_layer("instance_norm", "nn.InstanceNorm2d(64, affine=True)", IMAGE),
    *layouts("local_response_norm", "F.local_response_norm({x}, 5)", IMAGE),
]

CASES = [*POINTWISE, *INTEGERS, *CASTS, *REDUCTIONS, *NORMS]
