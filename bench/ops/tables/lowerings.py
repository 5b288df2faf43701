"""PyTorch ops that become several IR ops, so that their speed depends on the importer and the passes."""

from bench.ops.formula import Case, Layer, Tensor, constant, integers, layer, layouts, normal

IMAGE, X = normal(1, 32, 64, 64), normal(256, 1024)
OFFSETS = Tensor((512,), "torch.arange(0, 10240, 20)", "int64")


def einsum(name: str, equation: str, x: Tensor, y: Tensor) -> Case:
    return Case(f"einsum/{name}", f"torch.einsum('{equation}', x, y)", x=x, y=y)


CASES = [
    Case("one_hot", "F.one_hot(x, 100)", x=integers(0, 100, 8192)),
    Case("one_hot/float", "F.one_hot(x, 100).float()", x=integers(0, 100, 8192)),
    layer("embedding_bag/fixed", "nn.EmbeddingBag(20000, 64, mode='sum')", integers(0, 20000, 512, 20)),
    Case(
        "embedding_bag/offsets",
        "m(x, o)",
        m=Layer("nn.EmbeddingBag(20000, 64)"),
        x=integers(0, 20000, 10240),
        o=OFFSETS,
    ),
    *layouts("pixel_shuffle", "F.pixel_shuffle({x}, 2)", normal(1, 64, 64, 64)),
    *layouts("pixel_shuffle/rgb", "F.pixel_shuffle({x}, 4)", normal(1, 48, 90, 90)),
    *layouts("pixel_unshuffle", "F.pixel_unshuffle({x}, 2)", normal(1, 3, 320, 320)),
    *layouts("channel_shuffle", "F.channel_shuffle({x}, 2)", normal(1, 116, 56, 56)),
    Case(
        "space_to_depth", "x.view(1, 28, 2, 28, 2, 96).transpose(2, 3).reshape(1, 28, 28, 384)", x=normal(1, 56, 56, 96)
    ),
    Case(
        "depth_to_space", "x.view(1, 28, 28, 2, 2, 96).transpose(2, 3).reshape(1, 56, 56, 96)", x=normal(1, 28, 28, 384)
    ),
    Case("unfold/3x3", "F.unfold(x, 3, padding=1)", x=IMAGE),
    Case("unfold/patches", "F.unfold(x, 16, stride=16)", x=normal(1, 3, 224, 224)),
    Case("unfold/frames", "x.unfold(0, 400, 160)", x=normal(160000)),
    Case("fold/3x3", "F.fold(x, 64, 3, padding=1)", x=normal(1, 144, 4096)),
    Case("fold/overlap_add", "F.fold(x, (1, 64384), (1, 512), stride=(1, 128))", x=normal(1, 512, 500)),
    Case("max_unpool", "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)", x=IMAGE),
    einsum("heads", "bqhd,bkhd->bhqk", normal(1, 197, 6, 64), normal(1, 197, 6, 64)),
    einsum("masks", "bqc,bchw->bqhw", normal(1, 100, 32), IMAGE),
    einsum("joints", "nctv,vw->nctw", normal(1, 64, 100, 25), constant(normal(25, 25))),
    einsum("dots", "nd,nd->n", X, X),
    einsum("outer", "bi,bj->bij", normal(256, 32), normal(256, 32)),
    einsum("positions", "hwc,hkc->hwk", normal(64, 64, 64), normal(64, 64, 64)),
    Case("cdist", "torch.cdist(x, y)", x=normal(512, 3), y=normal(1024, 3)),
    Case("cdist/wide", "torch.cdist(x, y)", x=normal(256, 64), y=normal(512, 64)),
    Case("cosine_similarity", "F.cosine_similarity(x, y)", x=X, y=X),
    Case("cross", "torch.linalg.cross(x, y)", x=normal(32768, 3), y=normal(32768, 3)),
    Case("bilinear", "m(x, y)", m=Layer("nn.Bilinear(64, 64, 32)"), x=normal(128, 64), y=normal(128, 64)),
    Case(
        "bucketize", "torch.bucketize(x, b)", x=normal(32768), b=constant(Tensor((255,), "torch.linspace(-3, 3, 255)"))
    ),
    Case(
        "searchsorted",
        "torch.searchsorted(b, x)",
        b=Tensor((1024, 64), "torch.randn(shape).sort().values"),
        x=normal(1024, 64),
    ),
    Case("tril", "x.tril()", x=normal(512, 512)),
    Case("diagonal", "x.diagonal(0, 1, 2)", x=normal(256, 64, 64)),
    Case("diff", "x.diff()", x=X),
    Case("cummax", "x.cummax(1).values", x=X),
    Case("logcumsumexp", "x.logcumsumexp(1)", x=normal(256, 256)),
    Case("affine_grid", "F.affine_grid(x, (4, 3, 128, 128), False)", x=normal(4, 2, 3)),
    Case(
        "stft", "torch.stft(x, 400, 160, window=w, return_complex=True).abs()", x=normal(48000), w=constant(normal(400))
    ),
    Case("assertion", "(aten._assert_async.msg(x.isfinite().all(), 'not finite'), x + 1)[1]", x=normal(1, 64)),
]
