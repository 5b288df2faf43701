"""Gathers, scatters, sorting, selection, data movement and resampling."""

from bench.ops.formula import Case, Tensor, constant, distinct, integers, layer, layouts, mask, normal, pixels, uniform

X, IMAGE, NODES = normal(256, 1024), normal(1, 32, 128, 128), normal(5000, 64)
EDGES, MESSAGES, COLUMNS = integers(0, 5000, 20000), normal(20000, 64), integers(0, 1024, 256, 1024)
CORNERS = "(200 * torch.rand(shape[0], 2, 2) * torch.tensor([[1], [0.25]])).cumsum(1).flatten(1)"

GATHERS = [
    layer("embedding", "nn.Embedding(8000, 384)", integers(0, 8000, 4, 128)),
    layer("embedding/narrow", "nn.Embedding(50000, 16)", integers(0, 50000, 512, 26)),
    Case("index_select/rows", "x[i]", x=NODES, i=EDGES),
    Case("index_select/columns", "x.index_select(1, i)", x=X, i=integers(0, 1024, 512)),
    Case("index_select/constant", "x[:, i]", x=IMAGE, i=constant(integers(0, 32, 32))),
    Case("index_select/points", "x[i]", x=normal(4096, 3), i=integers(0, 4096, 1024, 32)),
    Case("index_select/table", "t[x.long()]", x=pixels(3, 256, 256), t=constant(normal(256))),
    Case("index/two_axes", "x[i, j]", x=X, i=integers(0, 256, 65536), j=integers(0, 1024, 65536)),
    Case("gather/inner", "x.gather(1, i)", x=X, i=COLUMNS),
    Case("gather/outer", "x.gather(0, i)", x=X, i=integers(0, 256, 256, 1024)),
    Case("gather/int64", "x.gather(1, i)", x=COLUMNS, i=COLUMNS),
    Case("gather/expanded", "x.gather(0, i[:, None].expand(-1, 64))", x=NODES, i=EDGES),
]

SCATTERS = [
    Case("index_add", "x.index_add(0, i, y)", x=NODES, i=EDGES, y=MESSAGES),
    Case("index_add/scalars", "x.index_add(0, i, y)", x=normal(5000), i=EDGES, y=normal(20000)),
    Case("index_add/messages", "x.index_add(0, i, x[j])", x=NODES, i=EDGES, j=EDGES),
    Case(
        "index_put",
        "x.index_put((i,), y)",
        x=NODES,
        i=Tensor((2000,), "torch.randperm(5000)[:2000]", "int64"),
        y=normal(2000, 64),
    ),
    Case(
        "scatter/inner", "x.scatter(1, i, y)", x=X, i=Tensor((256, 1024), "torch.rand(shape).argsort()", "int64"), y=X
    ),
    Case("scatter_add/inner", "x.scatter_add(1, i, y)", x=X, i=COLUMNS, y=X),
    Case("scatter_add/expanded", "x.scatter_add(0, i[:, None].expand(-1, 64), y)", x=NODES, i=EDGES, y=MESSAGES),
    Case("scatter_max", "x.scatter_reduce(0, i[:, None].expand(-1, 64), y, 'amax')", x=NODES, i=EDGES, y=MESSAGES),
    Case("slice_scatter", "x.slice_scatter(y, 1, 100, 612)", x=X, y=normal(256, 512)),
]

SELECTIONS = [
    Case("topk/detections", "x.topk(300)", x=distinct(672000)),
    Case("topk/vocabulary", "x.topk(50)", x=distinct(4, 32000)),
    Case("topk/neighbours", "x.topk(20, largest=False)", x=distinct(512, 1024)),
    Case("topk/experts", "x.topk(2)", x=distinct(4096, 8)),
    Case("topk/outer", "x.topk(5, 0)", x=distinct(80, 2100)),
    Case("sort/long", "x.sort()", x=distinct(4, 32000)),
    Case("sort/short", "x.sort()", x=distinct(2048, 32)),
    Case("sort/int64", "x.argsort()", x=distinct(50000, dtype="int64")),
    Case("median", "x.median(1).values", x=distinct(16384, 9)),
    Case("nonzero", "x.nonzero()", x=mask(0.05, 512, 512)),
    Case("masked_select", "x[x > 1]", x=X),
    Case("masked_select/rows", "x[c]", x=normal(8400, 84), c=mask(0.1, 8400)),
    Case("nms", "tv.nms(b, s, 0.5)", b=Tensor((2000, 4), CORNERS), s=distinct(2000)),
]

MOVES = [
    Case("reshape", "x.flatten()", x=X),
    Case("transpose", "x.T", x=normal(512, 512)),
    Case("transpose/odd", "x.T", x=normal(257, 1001)),
    Case("transpose/int64", "x.T", x=COLUMNS),
    Case("transpose/float16", "x.T", x=normal(512, 512, dtype="float16")),
    Case("permute/heads", "x.transpose(1, 2)", x=normal(2, 197, 12, 64)),
    Case("permute/to_last", "last(x)", x=IMAGE),
    Case("permute/rgb_to_last", "last(x)", x=normal(1, 3, 360, 360)),
    Case("permute/rgb_to_first", "first(x)", x=normal(1, 360, 360, 3)),
    Case("permute/uint8", "first(x)", x=pixels(1, 512, 512, 3)),
    Case("permute/windows", "x.view(8, 7, 8, 7, 96).transpose(1, 2)", x=normal(56, 56, 96)),
    Case("permute/reverse", "x.permute(3, 2, 1, 0)", x=normal(16, 24, 32, 20)),
    Case("expand/rows", "x.expand(512, -1)", x=normal(1, 512)),
    Case("expand/inner", "x.expand(-1, 4)", x=normal(65536, 1)),
    Case("repeat", "x.repeat(2, 2)", x=normal(256, 256)),
    Case("repeat_interleave", "x.repeat_interleave(2, 1)", x=X),
    Case("slice/crop", "x[..., 8:-8, 8:-8]", x=IMAGE),
    Case("slice/strided", "x[..., ::2, ::2]", x=IMAGE),
    Case("slice/column", "x[:, 4]", x=normal(65536, 6)),
    Case("flip/inner", "x.flip(3)", x=IMAGE),
    Case("flip/rows", "x.flip(2)", x=IMAGE),
    Case("flip/bgr", "x.flip(2)", x=pixels(512, 512, 3)),
    Case("roll/inner", "x.roll((3, 3), (2, 3))", x=IMAGE),
    Case("roll/windows", "x.roll((-3, -3), (1, 2))", x=normal(1, 56, 56, 96)),
    Case("cat/channels", "torch.cat((x, y), 1)", x=IMAGE, y=IMAGE),
    Case("cat/inner", "torch.cat((x, y), 1)", x=normal(16384, 3), y=normal(16384, 13)),
    Case("stack/inner", "torch.stack((x, y), 2)", x=X, y=X),
    Case("pad/signal", "F.pad(x, (200, 200), 'reflect')", x=normal(1, 160000)),
    *(
        c
        for m in ("constant", "reflect", "replicate", "circular")
        for c in layouts(f"pad/{m}", f"F.pad({{x}}, (2, 2, 2, 2), '{m}')", IMAGE)
    ),
]


def resize(name: str, options: str, *shape: int) -> list[Case]:
    return layouts(f"resize/{name}", f"F.interpolate({{x}}, {options})", normal(*shape))


def grid_sample(name: str, options: str, x: Tensor, *size: int) -> list[Case]:
    grid = uniform(-1.05, 1.05, x.shape[0], *size, len(size))
    return layouts(f"grid_sample/{name}", f"F.grid_sample({{x}}, g, {options}, align_corners=True)", x, g=grid)


RESAMPLING = [
    *(c for m in ("nearest", "bilinear", "bicubic") for c in resize(m, f"scale_factor=2, mode='{m}'", 1, 32, 64, 64)),
    *resize("logits", "256, mode='bilinear'", 1, 21, 32, 32),
    *resize("photo", "224, mode='bilinear'", 1, 3, 480, 640),
    *resize("antialias", "224, mode='bilinear', antialias=True", 1, 3, 720, 1280),
    *resize("antialias_cubic", "224, mode='bicubic', antialias=True", 1, 3, 480, 640),
    *resize("area", "48, mode='area'", 1, 32, 128, 128),
    *resize("linear", "scale_factor=4, mode='linear'", 1, 80, 1000),
    *resize("trilinear", "scale_factor=2, mode='trilinear'", 1, 16, 16, 32, 32),
    *resize("nearest_3d", "scale_factor=2", 1, 16, 8, 32, 32),
    *grid_sample("bilinear", "'bilinear'", IMAGE, 128, 128),
    *grid_sample("rgb", "'bilinear', 'border'", normal(1, 3, 256, 256), 256, 256),
    *grid_sample("nearest", "'nearest'", IMAGE, 64, 64),
    *grid_sample("bicubic", "'bicubic', 'reflection'", IMAGE, 64, 64),
    *grid_sample("3d", "'bilinear'", normal(1, 8, 16, 32, 32), 16, 32, 32),
    Case(
        "grid_sample/lookup",
        "F.grid_sample(x, g, align_corners=True)",
        x=normal(768, 1, 24, 32),
        g=uniform(-1, 1, 768, 9, 9, 2),
    ),
    *layouts(
        "roi_align/adaptive",
        "tv.roi_align({x}, F.pad(b, (1, 0)), 7, 0.25)",
        normal(1, 64, 64, 64),
        b=Tensor((100, 4), CORNERS),
    ),
    *layouts(
        "roi_align",
        "tv.roi_align({x}, F.pad(b, (1, 0)), 7, 0.25, 2)",
        normal(1, 64, 64, 64),
        b=Tensor((100, 4), CORNERS),
    ),
]

CASES = [*GATHERS, *SCATTERS, *SELECTIONS, *MOVES, *RESAMPLING]
