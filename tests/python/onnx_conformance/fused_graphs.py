"""Graphs of ONNX Runtime's own fused operators, with seeded random attributes and shapes."""

import numpy as np

from onnx_conformance.difference import Fed

BUILDERS = []
MS = "com.microsoft."


def drawn(build):
    BUILDERS.append(build)
    return build


@drawn
def gelus(graph, draw):
    x, bias = graph("Neg", Fed(draw.floats(2, 3, 8))), draw.floats(8)
    return [
        graph(MS + "Gelu", x),
        graph(MS + "BiasGelu", x, bias),
        graph(MS + "FastGelu", x, draw.maybe(bias)),
        graph(MS + "QuickGelu", x, alpha=draw.one_of(None, 1.0, 0.5)),
    ]


@drawn
def fused_layers(graph, draw):
    name, settings = draw.one_of(
        ("Relu", []), ("Tanh", []), ("Sigmoid", []), ("LeakyRelu", [0.3]), ("HardSigmoid", [0.3, 0.4])
    )
    alpha, beta = [*settings, None, None][:2]
    of_conv = draw.one_of({"activation": name, "activation_params": settings or None}, {"activation": "Clip"})
    of_conv.setdefault("activation_params", [-0.5, 1.0])
    image, residual = Fed(draw.floats(1, 2, 5, 5)), draw.maybe(Fed(draw.floats(1, 3, 5, 5)))
    flags = {flag: draw.int(0, 1) for flag in ("transA", "transB", "transBatchA", "transBatchB")}
    return [
        graph(MS + "FusedConv", image, draw.floats(3, 2, 3, 3), draw.floats(3), residual, pads=[1] * 4, **of_conv),
        graph(
            MS + "FusedGemm", Fed(draw.floats(2, 4)), draw.floats(3, 4), draw.floats(3), transB=1,
            activation=name, activation_alpha=alpha, activation_beta=beta,
        ),
        graph(MS + "FusedMatMul", Fed(draw.floats(3, 3, 3, 3)), Fed(draw.floats(3, 3, 3, 3)), alpha=0.5, **flags),
    ]  # fmt: skip


@drawn
def skip_norms(graph, draw):
    x, skip = (graph("Neg", Fed(draw.floats(*shape))) for shape in ([2, 3, 8], draw.one_of([2, 3, 8], [3, 8])))
    vectors = [draw.floats(8), draw.maybe(draw.floats(8)), draw.maybe(draw.floats(8))]
    plain = graph(MS + "SkipLayerNormalization", x, skip, *vectors, epsilon=draw.maybe(0.1), results=4)
    simplified = graph(MS + "SkipSimplifiedLayerNormalization", x, skip, *vectors[:2], epsilon=0.01, results=4)
    return [*plain[::3], *simplified[::3], graph("SimplifiedLayerNormalization", x, vectors[0], epsilon=0.1)]


def lengths_mask(draw, batch, length):
    return (np.arange(length) < draw.integers([batch, 1], 1, length)).astype(np.int32)


@drawn
def embed_layer_norm(graph, draw):
    has_segments, ids = draw.int(0, 1), lambda count: Fed(draw.integers([2, 5], 0, count - 1, np.int32))
    return graph(
        MS + "EmbedLayerNormalization", ids(9), ids(2) if has_segments else None, draw.floats(9, 8), draw.floats(7, 8),
        draw.floats(2, 8) if has_segments else None, draw.floats(8), draw.floats(8),
        draw.maybe(Fed(lengths_mask(draw, 2, 5))), draw.maybe(ids(7)), epsilon=draw.maybe(0.1), results=draw.int(2, 3),
    )  # fmt: skip


def key_mask(draw, length, total):
    """One of the forms of mask. The first key is always visible."""
    ends, scattered = draw.integers(2, 1, total, np.int32), draw.integers([2, length, total], 0, 1, np.int32)
    scattered[..., 0] = 1
    return draw.maybe(Fed(draw.one_of(ends, lengths_mask(draw, 2, total), scattered)))


@drawn
def attention(graph, draw):
    length, past = draw.int(1, 4), draw.one_of(0, 0, 3)
    widths = [8, 8, 8 if past else draw.one_of(8, 12)]
    return graph(
        MS + "Attention", Fed(draw.floats(2, length, 6)), draw.floats(6, sum(widths)) / 2, draw.floats(sum(widths)),
        key_mask(draw, length, length + past), Fed(draw.floats(2, 2, 2, past, 4)) if past else None,
        None if past else draw.maybe(Fed(draw.floats(1, 2, length, length))),
        num_heads=2, qkv_hidden_sizes=None if widths[2] == 8 else widths, unidirectional=draw.int(0, 1),
        scale=draw.maybe(0.3), results=2 if past else 1,
    )  # fmt: skip


@drawn
def multi_head_attention(graph, draw):
    length, past, is_causal = draw.int(1, 4), draw.one_of(0, 0, 3), draw.int(0, 1)
    keys = length if is_causal and length > 1 else draw.int(1, 4)
    is_split = not past and draw.int(0, 2) == 0
    memory = [Fed(draw.floats(2, 2, keys, 4) if is_split else draw.floats(2, keys, 8)) for _ in range(2)]
    return graph(
        MS + "MultiHeadAttention", Fed(draw.floats(2, length, 8)), *memory, draw.maybe(draw.floats(24)),
        key_mask(draw, length, keys + past), draw.maybe(Fed(draw.floats(2, 1, length, keys + past))),
        *(Fed(draw.floats(2, 2, past, 4)) for _ in range(2 if past else 0)),
        num_heads=2, unidirectional=is_causal, scale=draw.maybe(0.3), results=3 if past else 1,
    )  # fmt: skip


@drawn
def group_query_attention(graph, draw):
    """A prompt, a later chunk or one token, with a cache that either grows or has room to spare."""
    length, past = draw.one_of((4, 0), (3, 2), (1, 5))
    batch, has_room = 1 if length > 1 and past else 2, draw.int(0, 1)
    ends = draw.integers(batch, past - 2, past, np.int32) if length == 1 else np.int32([past + length - 1] * batch)
    ends[0] = past + length - 1
    parts = [draw.floats(batch, length, heads * 16) for heads in (4, 2, 2)]
    operands = draw.one_of([*map(Fed, parts)], [Fed(np.concatenate(parts, -1)), None, None])
    caches = [draw.floats(batch, 2, 9 if has_room else past, 16) for _ in range(2)]
    for cache in caches:
        for item, end in zip(cache, ends, strict=True):
            item[:, end + 1 - length :] = 0  # ONNX Runtime leaves the unused part of the cache undefined
    rotates, total = draw.int(0, 1), np.int32(past + length)
    return graph(
        MS + "GroupQueryAttention", *operands, *(Fed(cache) if cache.size else None for cache in caches), Fed(ends),
        draw.one_of(Fed(total), total) if has_room else total,
        *(draw.floats(12, 8) for _ in range(2 * rotates)),
        num_heads=4, kv_num_heads=2, do_rotary=rotates, rotary_interleaved=draw.int(0, 1), scale=draw.maybe(0.3),
        local_window_size=draw.maybe(2), softcap=draw.maybe(2.0), smooth_softmax=draw.maybe(1), results=3,
    )  # fmt: skip


@drawn
def rotary_embedding(graph, draw):
    x, rotated = draw.floats(*draw.one_of([2, 3, 16], [2, 2, 3, 8])), draw.one_of(8, 4)
    positions = draw.one_of(draw.integers([2, 3], 0, 8), draw.integers([1], 0, 5))
    sizes = {"rotary_embedding_dim": rotated, "num_heads": 2} if rotated < 8 or draw.int(0, 1) else {}
    tables = [draw.floats(9, rotated // 2) for _ in range(2)]
    return graph(MS + "RotaryEmbedding", Fed(x), Fed(positions), *tables, interleaved=draw.int(0, 1), **sizes)
