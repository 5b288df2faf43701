"""--encodings: a float ONNX model with an encodings file from AIMET, against the same rounding in NumPy."""

import json
import re

import numpy as np
import pytest

from harness import NPU, hexcast_error, hexcast_json, needs_emulator, sqnr_db
from onnx_quantized import compile_onnx, save

RANDOM = np.random.default_rng(0)
X, FIRST, SECOND = (RANDOM.standard_normal(shape).astype(np.float32) for shape in [(4, 32), (32, 32), (8, 32)])
BIAS = RANDOM.standard_normal(8).astype(np.float32)
# Each activation's scale and zero point, in 16 bits. `h` has none, as AIMET leaves it out before a ReLU.
ACTIVATIONS = {"x": (0.000125, 30000), "r": (0.00035, 0), "y": (0.003, 33000)}
CHANNELS = {"first": np.linspace(0.02, 0.03, 32), "second": np.linspace(0.03, 0.02, 8)}
# For blocks of 16, the multiples of a channel's scale.
STEPS = {name: RANDOM.permuted([[16, 9 + i % 7] for i in range(len(s))], axis=1) for name, s in CHANNELS.items()}


def reference(form):
    def activation(name, x):
        scale, zero_point = ACTIVATIONS[name]
        return (np.clip(np.round(x / scale) + zero_point, 0, 65535) - zero_point) * scale

    def weight(name, rows):
        scales = CHANNELS[name][:, None] * (1 if form == "channels" else STEPS[name].repeat(16, 1))
        half = 128 if form == "channels" else 8
        return np.clip(np.round(rows / scales), -half, half - 1) * scales

    hidden = activation("r", np.maximum(activation("x", X) @ weight("first", FIRST.T).T, 0))
    return activation("y", hidden @ weight("second", SECOND).T + BIAS).astype(np.float32)


def version_0(_):
    def entry(bits, scale, offset):
        return {"bitwidth": bits, "dtype": "int", "is_symmetric": str(bits == 8), "scale": scale, "offset": offset}

    return {
        "version": "0.6.1",
        "activation_encodings": {name: [entry(16, scale, -zero)] for name, (scale, zero) in ACTIVATIONS.items()},
        "param_encodings": {name: [entry(8, scale, -128) for scale in scales] for name, scales in CHANNELS.items()},
    }


def version_1(form):
    def weight(name, scales):
        blocks = (scales[:, None] * STEPS[name]).ravel()
        return {"name": name, "dtype": "INT", "is_sym": True} | {
            "channels": {"enc_type": "PER_CHANNEL", "bw": 8, "scale": scales, "offset": [-128] * len(scales)},
            "blocks": {
                "enc_type": "PER_BLOCK",
                "bw": 4,
                "block_size": 16,
                "scale": blocks,
                "offset": [-8] * len(blocks),
            },
            "steps": {"enc_type": "LPBQ", "bw": 8, "compressed_bw": 4, "block_size": 16, "scale": scales}
            | {"per_block_int_scale": STEPS[name].ravel(), "offset": [-128] * len(scales)},
        }[form]

    activations = [
        {"name": name, "dtype": "INT", "enc_type": "PER_TENSOR", "bw": 16, "scale": [scale], "offset": [-zero]}
        for name, (scale, zero) in ACTIVATIONS.items()
    ]
    activations.append({"name": "h", "dtype": "FLOAT", "enc_type": "PER_TENSOR", "bw": 16})
    weights = [weight(*item) for item in CHANNELS.items()]
    return {"version": "1.0.0", "activation_encodings": activations, "param_encodings": weights}


def version_2(form):
    def weight(name, scales):
        axis = int(name == "first")
        units, steps = (x.T if axis else x for x in (scales[:, None], STEPS[name]))
        blocks = {"output_dtype": "int4", "axis": 1 - axis, "block_size": 16}
        return {"name": name} | {
            "channels": {"output_dtype": "int8", "axis": axis, "y_scale": scales},
            "blocks": blocks | {"y_scale": units * steps},
            "steps": blocks | {"per_block_int_scale": steps, "per_channel_float_scale": units},
            "nested": blocks | {"y_scale": {"x": steps, "x_scale": scales, "axis": axis}},
        }[form]

    activations = [
        {"name": name, "output_dtype": "uint16", "y_scale": scale, "y_zero_point": zero}
        for name, (scale, zero) in ACTIVATIONS.items()
    ]
    return {"version": "2.0.0", "encodings": activations + [weight(*item) for item in CHANNELS.items()]}


@pytest.fixture
def model(tmp_path):
    text = """net (float[4,32] x) => (float[4,8] y) {
        h = MatMul(x, first)
        r = Relu(h)
        y = Gemm<transB=1>(r, second, bias)
    }"""
    return save(tmp_path / "model.onnx", text, first=FIRST, second=SECOND, bias=BIAS)


def write(model, contents, encoding="utf-8"):
    path = model.with_suffix(".encodings")
    path.write_text(json.dumps(contents, default=np.ndarray.tolist, indent=1), encoding)
    return path


FILES = [(version_0, "channels"), *((version_1, form) for form in ("channels", "blocks", "steps"))]
FILES += [(version_2, form) for form in ("channels", "blocks", "steps", "nested")]


@pytest.mark.parametrize(("version", "form"), FILES)
def test_every_version_keeps_its_scales(model, version, form):
    compiled = compile_onnx(model, "--encodings", write(model, version(form), "utf-8-sig"))
    assert sqnr_db(reference(form), compiled.run({"x": X})) >= 75
    assert compiled.scales == {scale for scale, _ in ACTIVATIONS.values()}
    assert not compiled.float_ops
    assert (
        len(re.findall(r"int8\[\d+,32\]\{axis" if form == "channels" else r"int4\[\d+,32\]\{block=16", compiled.graph))
        == 2
    )


@needs_emulator
@pytest.mark.parametrize("form", ["channels", "steps"])
def test_it_is_one_npu_graph(model, form):
    compiled = compile_onnx(model, "--encodings", write(model, version_1(form)), *NPU, "--require-npu")
    assert compiled.report["npu_partitions"] == 1
    assert not compiled.float_ops
    assert sqnr_db(reference(form), compiled.run({"x": X})) >= 55


def test_compare_offers_no_fix_that_would_drop_the_encodings(model):
    compile_onnx(model, "--encodings", write(model, version_2("channels")))
    report = hexcast_json("compare", model, model.with_suffix(".hxp"), "--min-sqnr", 90, status=3)
    assert report["fix"] is None
    assert "from --encodings" in report["findings"][-1]


def test_python_takes_the_file(model):
    import hexcast

    program = hexcast.compile(model, encodings=write(model, version_2("steps")))
    assert sqnr_db(reference("steps"), program(X)) >= 75


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "z"}, "names 'z', which is no tensor"),
        ({"name": "y"}, "lists 'y' twice"),
        ({"y_scale": 0}, "'x': its scale is not positive"),
        ({"y_scale": [[1, 2], [3]]}, "uneven"),
        ({"y_scale": [1, 2, 3], "axis": 1}, "scales or zero points of shape [3]"),
        ({"y_zero_point": 0.5}, "not an integer"),
        ({"output_dtype": "float8e4m3fn"}, "output_dtype"),
    ],
)
def test_a_wrong_entry_is_an_error(model, change, message):
    contents = version_2("channels")
    contents["encodings"][0] |= change
    flags = "-o", model.with_suffix(".hxp"), "--encodings", write(model, contents)
    assert message in hexcast_error("compile", model, *flags, status=None)["message"]


def test_the_file_is_not_overwritten(model):
    path = write(model, version_2("channels"))
    before = path.read_bytes()
    hexcast_error("compile", model, "-o", path, "--encodings", path, status=None)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b'{"encodings": [\n{},\n]}', "line 3: JSON has no comma after the last item"),
        (b'{\n// a note\n"encodings": []}', "line 2: JSON has no comments"),
        ('{"encodings": []}'.encode("utf-16"), "UTF-16"),
        (b" \n", "it is empty"),
    ],
)
def test_a_file_that_is_not_json_is_refused_with_the_cause(model, tmp_path, saved, message):
    (tmp_path / "saved.encodings").write_bytes(saved)
    flags = "-o", tmp_path / "p.hxp", "--encodings", tmp_path / "saved.encodings"
    assert message in hexcast_error("compile", model, *flags)["message"]
