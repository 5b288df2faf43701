"""ONNX files that ONNX Runtime's tools have quantized, against ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize, quantize_dynamic, quantize_static
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

from harness import NPU, needs_emulator, sqnr_db
from onnx_quantized import Calls, compile_onnx, expected, save

RANDOM = np.random.default_rng(0)
TARGETS = [(), pytest.param((*NPU, "--require-npu"), marks=needs_emulator)]


@pytest.fixture(autouse=True)
def _seeded():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape, deviation=1.0):
    return (RANDOM.standard_normal(shape) * deviation).astype(np.float32)


def convolutions(folder):
    text = """net (float[1,3,12,12] x) => (float[1,10] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)
        b = Relu(a)
        c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        d = Conv<group=16, pads=[1,1,1,1]>(c, w2)
        e = Add(d, c)
        f = Sigmoid(e)
        g = Mul(e, f)
        h = LeakyRelu<alpha=0.1>(g)
        i = Concat<axis=1>(h, c)
        j = AveragePool<kernel_shape=[2,2]>(i)
        k = GlobalAveragePool(j)
        l = Flatten(k)
        y = Gemm<transB=1>(l, w3, b3)
    }"""
    weights = {"w1": normal(16, 3, 3, 3, deviation=0.2), "w2": normal(16, 1, 3, 3, deviation=0.3)}
    weights |= {"b1": normal(16), "w3": normal(10, 32, deviation=0.2), "b3": normal(10)}
    return save(folder / "float.onnx", text, **weights), (1, 3, 12, 12)


def attention(folder):
    text = """net (float[1,8,32] x) => (float[1,8,32] y) {
        n = LayerNormalization(x, gain, shift)
        p = MatMul(n, wq)
        q = Add(p, bq)
        k = MatMul(n, wk)
        t = Transpose<perm=[0,2,1]>(k)
        s = MatMul(q, t)
        a = Softmax(s)
        m = MatMul(a, n)
        g = Gelu(m)
        y = Add(g, x)
    }"""
    weights = {
        "gain": 1 + normal(32, deviation=0.1),
        "shift": normal(32, deviation=0.1),
        "bq": normal(32, deviation=0.1),
    }
    weights |= {"wq": normal(32, 32, deviation=0.1), "wk": normal(32, 32, deviation=0.1)}
    return save(folder / "float.onnx", text, **weights), (1, 8, 32)


def for_qnn(**options):
    return lambda source, target, calls: quantize(source, target, get_qnn_qdq_config(source, calls, **options))


def statically(**options):
    return lambda source, target, calls: quantize_static(source, target, calls, **options)


STATIC = {
    "default": statically(),
    "per channel": statically(per_channel=True, activation_type=QuantType.QUInt8),
    "4-bit weights": statically(
        per_channel=True, weight_type=QuantType.QInt4, op_types_to_quantize=["Conv", "MatMul", "Gemm"]
    ),
    "contrib ops": statically(activation_type=QuantType.QInt16, extra_options={"UseQDQContribOps": True}),
    "qnn": for_qnn(),
    "qnn at 16 bits": for_qnn(activation_type=QuantType.QUInt16, weight_type=QuantType.QInt8, per_channel=True),
    "operators": statically(quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8, reduce_range=True),
}


def stored_scales(path):
    found = [numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer if "scale" in tensor.name]
    return {float(f"{scale.item():g}") for scale in found if scale.size == 1}


@pytest.mark.parametrize("flags", TARGETS)
@pytest.mark.parametrize("network", [convolutions, attention])
@pytest.mark.parametrize("mode", STATIC)
def test_static_quantization_keeps_its_scales(tmp_path, mode, network, flags):
    source, shape = network(tmp_path)
    STATIC[mode](source, path := tmp_path / "model.onnx", Calls({"x": normal(*shape)} for _ in range(8)))
    compiled, inputs = compile_onnx(path, *flags), {"x": normal(*shape)}
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= (28 if flags else 40)
    assert not re.search(r"= (conv|linear)\(.* : float32", compiled.graph)
    if flags:
        assert compiled.report["npu_partitions"] == 1
    else:
        assert compiled.scales <= stored_scales(path)
    if mode.startswith("qnn"):
        assert not compiled.float_ops


@needs_emulator
@pytest.mark.parametrize("network", [convolutions, attention])
@pytest.mark.parametrize("mode", ["qnn", "qnn at 16 bits"])
def test_a_qdq_file_is_one_graph_on_a_chip_without_fp16(tmp_path, mode, network):
    source, shape = network(tmp_path)
    STATIC[mode](source, path := tmp_path / "model.onnx", Calls({"x": normal(*shape)} for _ in range(8)))
    compiled, inputs = compile_onnx(path, "--soc", "QCS6490", "--require-npu"), {"x": normal(*shape)}
    assert compiled.report["npu_partitions"] == 1
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= 28


@needs_emulator
def test_a_relu_that_only_an_encoding_holds_is_kept(tmp_path):
    """ONNX Runtime removes the Relu, and HTP would merge the Add with the change of encoding that the MatMul needs."""
    text = "net (float[32,32] x) => (float[32,32] y) { a = Add(x, shift) b = Relu(a) y = MatMul(x, b) }"
    source = save(tmp_path / "float.onnx", text, shift=normal(32))
    STATIC["qnn at 16 bits"](source, path := tmp_path / "model.onnx", Calls({"x": normal(32, 32)} for _ in range(8)))
    compiled, inputs = compile_onnx(path, *NPU, "--require-npu", "--no-verify"), {"x": normal(32, 32)}
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= 50


@needs_emulator
@pytest.mark.parametrize("soc", ["SM8650", "QCS6490"])
def test_numbers_beyond_fp16_stay_quantized(tmp_path, soc):
    text = "net (float[4,32] x) => (float[4,32] y) { a = Mul(x, gain) y = Mul(a, a) }"
    source = save(tmp_path / "float.onnx", text, gain=normal(32, deviation=300))
    STATIC["qnn at 16 bits"](source, path := tmp_path / "model.onnx", Calls({"x": normal(4, 32)} for _ in range(8)))
    compiled, inputs = compile_onnx(path, "--soc", soc, "--require-npu"), {"x": normal(4, 32)}
    assert not compiled.float_ops
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= 50


@pytest.mark.parametrize("flags", TARGETS)
@pytest.mark.parametrize("network", [convolutions, attention])
@pytest.mark.parametrize("options", [{"per_channel": True}, {"weight_type": QuantType.QUInt8}])
def test_dynamic_quantization(tmp_path, network, options, flags):
    source, shape = network(tmp_path)
    quantize_dynamic(source, path := tmp_path / "model.onnx", reduce_range=True, **options)
    compiled, inputs = compile_onnx(path, *flags), {"x": normal(*shape)}
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= (30 if flags else 70)
    assert len(re.findall(r"constant.* : int8\[", compiled.graph)) == (
        1 if flags and network is convolutions else 2 + (network is convolutions)
    )
    assert ("= round(" in compiled.graph) == ("rounds_input=3" in compiled.graph) == (not flags)


def test_fused_dynamic_products(tmp_path):
    text = """net (float[2,5,64] x) => (float[2,5,64] y) {
        a = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)
        q, scale, zero = DynamicQuantizeLinear(a)
        y = com.microsoft.MatMulIntegerToFloat(q, w, scale, scales, zero, zeros, bias)
    }"""
    weights = {"w": RANDOM.integers(0, 256, (64, 64), np.uint8), "zeros": RANDOM.integers(100, 150, 64, np.uint8)}
    path = save(
        tmp_path / "model.onnx", text, scales=0.001 + abs(normal(64, deviation=0.001)), bias=normal(64), **weights
    )
    compiled, inputs = compile_onnx(path), {"x": normal(2, 5, 64)}
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= 70
    assert compiled.graph.count("rounds_input=3") == 2


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize(
    ("bits", "depth", "block"), [(4, 96, 32), (4, 128, 64), (4, 48, 16), (4, 72, 32), (8, 64, 32), (2, 128, 32)]
)
def test_matmul_n_bits(tmp_path, bits, depth, block, zero_points):
    blocks = -(-depth // block)
    text = f"""net (float[3,{depth}] x) => (float[3,20] y) {{
        y = com.microsoft.MatMulNBits<K={depth}, N=20, bits={bits}, block_size={block}>(x, w, s{", z" * zero_points})
    }}"""
    weights = {"w": RANDOM.integers(0, 256, (20, blocks, block * bits // 8), np.uint8), "s": normal(20, blocks)}
    if zero_points:
        weights["z"] = RANDOM.integers(0, 256, (20, -(-blocks * bits // 8)), np.uint8)
    path = save(tmp_path / "model.onnx", text, **weights)
    compiled, inputs = compile_onnx(path), {"x": normal(3, depth)}
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= 80
    assert f"int{max(bits, 4)}[20,{depth}]{{block=" in compiled.graph


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("form", ["int4", "uint4", "packed", "bytes"])
def test_gather_block_quantized(tmp_path, form, zero_points):
    bits = 8 if form == "bytes" else 4
    text = f"""net (int64[2,3] x) => (float[2,3,64] y) {{
        y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(w, x, s{", z" * zero_points})
    }}"""

    def levels(name, columns):
        data = RANDOM.integers(0, 256, (10, columns * bits // 8), np.uint8)
        dtype = {"int4": TensorProto.INT4, "uint4": TensorProto.UINT4}.get(form)
        return helper.make_tensor(name, dtype, (10, columns), data.tobytes(), raw=True) if dtype else data

    weights = {"w": levels("w", 64), "s": normal(10, 2)} | ({"z": levels("z", 2)} if zero_points else {})
    path = save(tmp_path / "model.onnx", text, **weights)
    compiled, inputs = compile_onnx(path), {"x": RANDOM.integers(-10, 10, (2, 3))}
    assert sqnr_db(expected(path, inputs), compiled.run(inputs)) >= 120
    assert f"int{bits}[10,64]{{block=32}}" in compiled.graph


@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 1, 3), (1, 3)])
def test_the_scales_of_a_batch_of_matrices_broadcast(tmp_path, shape):
    text = """net (uint8[3,3,3] x) => (uint8[3,3,3] y) {
        y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, xz)
    }"""
    w, wz = RANDOM.integers(-64, 64, (3, 3, 3), np.int8), RANDOM.integers(-9, 9, shape, np.int8)
    ws, x = 0.002 + abs(normal(*shape, deviation=0.01)), RANDOM.integers(0, 256, (3, 3, 3), np.uint8)
    path = save(
        tmp_path / "model.onnx", text, xs=np.float32(0.02), xz=np.uint8(120), w=w, ws=ws, wz=wz, ys=np.float32(0.05)
    )
    levels = np.clip(np.rint((x - 120.0) * 0.02 @ ((w - wz) * ws) / 0.05) + 120, 0, 255)
    assert abs(levels - compile_onnx(path).run({"x": x})).max() <= 1


def test_scales_that_do_not_fit_their_blocks_are_refused(tmp_path):
    text = "net (int8[4,4] x) => (float[4,4] y) { y = DequantizeLinear<axis=1, block_size=2>(x, s) }"
    with pytest.raises(AssertionError, match="its scales do not fit its block_size"):
        compile_onnx(save(tmp_path / "model.onnx", text, s=normal(2, 4)))


RARE_OPERATORS = {
    "QLinearSoftmax": "y = com.microsoft.QLinearSoftmax<opset=11>(x, s, z, step, zero)",
    "QLinearWhere": "c = Greater(x, z) y = com.microsoft.QLinearWhere(c, x, s, z, other, t, u, t, z)",
    "QLinearReduceMean": "y = com.microsoft.QLinearReduceMean<axes=[1], keepdims=1>(x, s, z, t, u)",
    "QAttention": "a = com.microsoft.QAttention<num_heads=2>(x, w, b, s, ws, ends, z, wz) y = QuantizeLinear(a, t, z)",
}


@pytest.mark.parametrize("op", RARE_OPERATORS)
def test_an_operator_that_few_files_have(tmp_path, op):
    text = f"net (uint8[2,4,8] x) => (uint8[2,n,8] y) {{ {RARE_OPERATORS[op]} }}"
    weights = {"s": np.float32(0.02), "t": np.float32(0.03), "z": np.uint8(120), "u": np.uint8(100)}
    weights |= {"other": RANDOM.integers(0, 256, 8, np.uint8), "b": normal(24), "ends": np.int32([4, 2])}
    weights |= {"w": RANDOM.integers(0, 128, (8, 24), np.uint8), "wz": RANDOM.integers(60, 70, 24, np.uint8)}
    weights |= {"ws": 0.005 + abs(normal(24, deviation=0.002)), "step": np.float32(1 / 256), "zero": np.uint8(0)}
    path, x = save(tmp_path / "model.onnx", text, **weights), RANDOM.integers(0, 256, (2, 4, 8), np.uint8)
    if op == "QLinearReduceMean":  # ONNX Runtime has no kernel for it
        levels = np.rint((x - 120.0).mean(1, keepdims=True) * 0.02 / 0.03) + 100
    else:
        levels = expected(path, {"x": x}).astype(int)
    assert abs(levels - compile_onnx(path).run({"x": x})).max() <= 1


def test_integer_ports_leave_the_layer_quantized(tmp_path):
    text = """net (uint8[4,32] x) => (uint8[4,8] y) {
        y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, xz)
    }"""
    scales = {"xs": np.float32(0.02), "ws": np.float32(0.01), "ys": np.float32(0.05)}
    weights = {"w": RANDOM.integers(-64, 64, (32, 8), np.int8), "xz": np.uint8(120), "wz": np.int8(0)}
    path = save(tmp_path / "model.onnx", text, **scales, **weights)
    compiled, inputs = compile_onnx(path), {"x": RANDOM.integers(0, 256, (4, 32), np.uint8)}
    assert abs(expected(path, inputs).astype(int) - compiled.run(inputs)).max() <= 1
    assert re.search(r"= linear\(.* : uint8", compiled.graph)
