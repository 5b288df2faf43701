"""Reading ONNX files: their tensors, functions, sizes and names, and every command on them."""

import os
import shutil

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file

import hexcast as package
from harness import hexcast, hexcast_error, hexcast_json, run_program, sqnr_db

RANDOM = np.random.default_rng(0)
ADD = "g (float[2,5] x) => (float[2,5] y) { y = Add(x, w) }"
TWO_LAYERS = """g (float[batch,8] x) => (float[batch,4] scores) {
    ["/body/fc.0/MatMul"] a = MatMul(x, w0)
    ["/body/act/Relu"] b = Relu(a)  ["/head/MatMul"] scores = MatMul(b, w1) }"""


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def parse(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def two_layers():
    return parse(TWO_LAYERS, w0=noise(8, 16), w1=noise(16, 4))


@pytest.fixture
def save(tmp_path):
    def write(model, name="model.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(model.SerializeToString())
        return tmp_path / name

    return write


def run(path, *flags, **inputs):
    program, data = path.with_suffix(".hxp"), path.with_suffix(".safetensors")
    save_file(inputs, data)
    hexcast("compile", path, "-o", program, *flags)
    return run_program(program, data)


def agrees(path, *flags, **inputs):
    actual = run(path, *flags, **inputs)
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    return len(actual) == len(expected) and all(sqnr_db(y, actual[f"output_{i}"]) > 100 for i, y in enumerate(expected))


def refusal(path, *flags):
    return hexcast_error("compile", path, "-o", path.with_suffix(".hxp"), *flags, status=None)["message"]


def report_of(path, *flags):
    return hexcast_json("compile", path, "-o", path.with_suffix(".hxp"), *flags)


DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.bool_, np.int8, np.uint8, np.int16, np.uint16]
DTYPES += [np.int32, np.int64, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]


@pytest.mark.parametrize("is_raw", [True, False])
def test_every_dtype_as_raw_or_typed_data(save, is_raw):
    arrays = {f"w{i}": np.array([-8, -1, 0, 7, 2]).astype(dtype) for i, dtype in enumerate(DTYPES)}
    casts = " ".join(f"c{name} = Cast<to = 1>({name}) y{name} = Add(x, c{name})" for name in arrays)
    model = parse(f"g (float[5] x) => ({', '.join(f'float[5] y{name}' for name in arrays)}) {{ {casts} }}", 25)
    for name, array in arrays.items():
        typed = helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(array.dtype), [5], array)
        model.graph.initializer.append(numpy_helper.from_array(array, name) if is_raw else typed)
    actual = run(save(model), x=np.zeros(5, np.float32))
    for index, array in enumerate(arrays.values()):
        assert actual[f"output_{index}"].tolist() == array.astype(np.float32).tolist(), array.dtype


@pytest.mark.parametrize("indices", [[1, 7], [[0, 1], [1, 2]]])
def test_sparse_weight(save, indices):
    model = parse(ADD)
    values, positions = numpy_helper.from_array(noise(2), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [2, 5]))
    assert agrees(save(model), x=noise(2, 5))


@pytest.mark.parametrize("dtype", ["float", "int8"])
def test_a_transposed_weight_with_several_bands_of_columns(save, dtype):
    w = (noise(2, 70, 45) * 20).astype("f4" if dtype == "float" else "i1")
    text = f"""g ({dtype}[2,45,1] x) => ({dtype}[2,45,71] y) {{
        t = Transpose<perm=[0,2,1]>(w)  y = Concat<axis=2>(t, x) }}"""
    result = run(save(parse(text, w=w)), x=np.zeros((2, 45, 1), w.dtype))["output_0"]
    np.testing.assert_array_equal(result[..., :70], w.transpose(0, 2, 1))


def test_weight_that_is_listed_as_an_input_too(save):
    model = parse("g (float[5] w, float[2,5] x) => (float[2,5] y) { y = Add(x, w) }", w=noise(5))
    assert agrees(save(model), x=noise(2, 5))


def test_functions_with_attributes_defaults_and_omitted_inputs(save):
    local = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    model = parse(f"""g (float[2,5] x) => (float[2,5] y, float[2,5] z) {{
            y = local.outer<slope = 0.5>(x)  z = local.inner(y) }}
        {local} outer <slope> (x) => (y) {{ t = local.inner<alpha: float = @slope>(x)  y = local.inner(t) }}
        {local} inner <alpha: float = 0.25> (x, low) => (y) {{
            t = LeakyRelu<alpha: float = @alpha>(x)  y = Clip(t, low) }}""")
    x = noise(2, 5)
    actual = run(save(model), x=x)
    assert np.array_equal(actual["output_0"], np.where(x < 0, x / 8, x))
    assert np.array_equal(actual["output_1"], np.where(x < 0, x / 32, x))


def with_external_weight(location, offset=8):
    model = parse(ADD)
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[5], data_location="EXTERNAL")
    weight.external_data.add(key="location", value=str(location))
    weight.external_data.add(key="offset", value=str(offset))
    return model


@pytest.mark.parametrize("location", ["weights.bin", "./weights.bin", "data/weights.bin"])
def test_external_weights(save, tmp_path, location):
    (tmp_path / "data").mkdir()
    noise(9).tofile(tmp_path / location)
    assert agrees(save(with_external_weight(location)), x=noise(2, 5))


def test_external_weights_in_a_hugging_face_cache(save, tmp_path):
    weights, snapshot = noise(9), tmp_path / "snapshots/0123/onnx"
    save(with_external_weight("model.onnx_data"), "blobs/aa")
    weights.tofile(tmp_path / "blobs/bb")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    assert np.array_equal(run(snapshot / "model.onnx", x=np.zeros((2, 5), np.float32))["output_0"][0], weights[2:7])


@pytest.mark.parametrize("way", ["absolute", "parent", "parent inside", "link", "linked folder", "linked model"])
def test_external_weights_outside_the_folder_are_refused(save, tmp_path, way):
    outside, folder = tmp_path / "model2/outside.bin", tmp_path / "model"
    outside.parent.mkdir()
    (folder / "inner").mkdir(parents=True)
    noise(9).tofile(outside)
    (folder / "link").symlink_to(outside)
    (folder / "folder").symlink_to(outside.parent)
    locations = {
        "absolute": outside,
        "parent": "../model2/outside.bin",
        "parent inside": "inner/../../model2/outside.bin",
        "linked folder": "folder/outside.bin",
    }
    path = save(with_external_weight(locations.get(way, "link")), "model/model.onnx")
    if way == "linked model":
        path.symlink_to(path.rename(outside.with_name("model.onnx")))
    assert "outside the model's folder" in refusal(path)


def test_external_weights_that_are_missing_short_or_no_file(save, tmp_path):
    path = save(with_external_weight("weights.bin"))
    assert "'weights.bin', but there is no such file beside the model" in refusal(path)
    os.mkfifo(tmp_path / "weights.bin")
    assert "weights.bin" in refusal(path)
    (tmp_path / "weights.bin").unlink()
    noise(6).tofile(tmp_path / "weights.bin")
    assert "reaches beyond the end of 'weights.bin'" in refusal(path)


def test_external_weights_are_not_overwritten(save, tmp_path):
    weights, path = noise(9), save(with_external_weight("weights.bin"))
    weights.tofile(tmp_path / "weights.bin")
    assert "would overwrite" in hexcast_error("compile", path, "-o", tmp_path / "weights.bin", status=2)["message"]
    hexcast_json("compile", path, "-o", tmp_path / "program.hxp")
    for flag in ("--csv", "--save-fix"):
        error = hexcast_error("compare", path, tmp_path / "program.hxp", flag, tmp_path / "weights.bin", status=2)
        assert "would overwrite" in error["message"]
    assert (tmp_path / "weights.bin").read_bytes() == weights.tobytes()


def test_a_program_is_as_private_as_its_external_weights(save, tmp_path):
    path = save(with_external_weight("weights.bin"))
    noise(9).tofile(tmp_path / "weights.bin")
    (tmp_path / "weights.bin").chmod(0o600)
    report_of(path)
    assert path.with_suffix(".hxp").stat().st_mode & 0o077 == 0


def test_compare_notices_other_external_weights(save, tmp_path):
    path = save(with_external_weight("weights.bin"))
    noise(9).tofile(tmp_path / "weights.bin")
    report_of(path)
    hexcast("compare", path, path.with_suffix(".hxp"))
    noise(9).tofile(tmp_path / "weights.bin")
    assert "another model" in hexcast_error("compare", path, path.with_suffix(".hxp"))["message"]


def test_a_file_that_is_cut_short(save):
    path = save(two_layers())
    whole = path.read_bytes()
    for size in range(3, len(whole) - 12, 97):
        path.write_bytes(whole[:size])
        assert "corrupt or cut short" in refusal(path)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_a_packed_model(save, tmp_path, kind):
    packed = shutil.make_archive(tmp_path / "packed", kind, save(two_layers(), "folder/model.onnx").parent)
    assert "Unpack it first" in refusal(tmp_path / packed)


def test_files_that_only_stand_for_a_model(save, tmp_path):
    path, options = save(two_layers()), onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(path, options)
    assert ".ort format" in refusal(tmp_path / "model.ort")
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    for text, advice in {pointer: "git lfs pull", "<!doctype html>": "web page", str(two_layers()): "as text"}.items():
        path.write_text(text)
        assert advice in refusal(path)
    (tmp_path / "weights.bin").write_text(pointer)  # which is longer than the weight
    assert "git lfs pull" in refusal(save(with_external_weight("weights.bin")))


def test_a_file_that_was_optimized_for_one_processor(save):
    model = parse("g (float[1,8,2,2] x) => (float[1,8,2,2] y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    assert "ORT_ENABLE_EXTENDED" in refusal(save(model))


def test_an_empty_input_gets_no_warning(save):
    path = save(parse("g (float[n,2] past, float[1,2] x) => (float[m,2] y) { y = Concat<axis=0>(past, x) }"))
    assert hexcast("compile", path, "-o", path.with_suffix(".hxp"), "--shape", "n=0").stderr == ""


def test_every_refusal_is_listed_at_once(save):
    model = parse("""g (float[2] x) => (float[2] y, float[2] z) {
        ["/a/First"] a = local.First(x)  b = local.First(a)  y = local.Second(b)  unused = local.Third(x)
        ["/act/Relu"] z = Relu<leak = 2>(x) }""")
    message = refusal(save(model))
    assert "local.First: hexcast has no translation for this op\n    node /a/First and 1 more, in /a" in message
    assert "local.Second" in message and "Third" not in message
    assert "Relu: its argument 'leak' is not supported\n    node /act/Relu" in message
    assert "/a/First (local.First) and 1 more: " in hexcast("inspect", save(model)).stdout


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_that_is_too_old_or_too_new(save, opset):
    assert f"the file has opset {opset}" in refusal(save(parse(ADD, opset, w=noise(5))))


def test_an_undefined_name(save):
    assert "reads 'w', which nothing before defines" in refusal(save(parse(ADD)))


OPEN = """g (float[batch,length] x, float[batch,"length + 1"] z) => (float[] y) { y = Concat<axis = 1>(x, z) }"""


@pytest.mark.parametrize("shapes", [["x=2x3"], ["batch=2", "length=3"], ["z=2x4", "length=3"], ["x=2x3", "z=2x4"]])
def test_sizes_by_input_and_by_name(save, shapes):
    assert agrees(save(parse(OPEN)), *(f"--shape={shape}" for shape in shapes), x=noise(2, 3), z=noise(2, 4))


def test_a_size_is_never_rounded(save):
    path = save(parse(OPEN.replace("length + 1", "length / 2")))
    assert "--shape z=2x<length / 2>" in refusal(path, "--shape", "x=2x3")


def test_two_files_joined_are_refused(save):
    path = save(two_layers())
    path.write_bytes(path.read_bytes() * 2)
    assert "in several pieces" in refusal(path)


def test_a_missing_size_says_what_to_type(save):
    path = save(parse(OPEN))
    assert "--shape x=2x<length> --shape z=2x<length + 1>" in refusal(path, "--shape", "batch=2")
    assert "inputs are: x=<batch>x<length> z=" in refusal(path, "--shape", "rows=2")
    assert "cannot have the shape [2]" in refusal(path, "--shape", "x=2")
    described = hexcast_json("inspect", path)
    assert described["kind"] == "onnx" and described["methods"][0]["inputs"][0]["shape"] == [-1, -1]
    assert "--shape x=<batch>x<length>" in described["warnings"][0] and not described["unsupported"]


@pytest.mark.parametrize("name", ["input:0", "onnx::Relu_0", "input.1", "Größe in"])
@pytest.mark.parametrize("declared", [None, [None, -1], ["?", "?"]])
def test_names_and_shapes_as_converters_write_them(save, name, declared):
    model = parse("g (float[] x) => (float[] y) { y = Relu(x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, declared))
    model.graph.node[0].input[0] = name
    assert agrees(save(model), "--shape", f"{name}=2x3", **{name: noise(2, 3)})


def test_outputs_keep_their_names_as_aliases(save):
    path = save(two_layers())
    output = report_of(path, "--shape=batch=1", "--min-sqnr=scores=60")["methods"][0]["outputs"][0]
    assert (output["name"], output["alias"]) == ("output_0", "scores")


def test_an_alias_never_names_another_output(save):
    model = parse("g (float[2] x) => (float[2] output_1, float[2] output_2) { output_1 = Relu(x) output_2 = Neg(x) }")
    report = report_of(save(model))
    assert [output.get("alias") for output in report["methods"][0]["outputs"]] == [None, "output_2"]
    assert "output_1 is called output_0" in report["warnings"][0]


def test_several_methods_and_state(save):
    model = parse("""g (float[n] x, float[1] "sum:0") => (float[n] y, float[1] next) {
        y = Add(x, "sum:0")  t = ReduceSum(x)  next = Add(t, "sum:0") }""")
    program = package.compile(save(model), shape=["long:n=3", "short:n=1"], state=["sum:0=next"])
    program.long(np.ones(3, np.float32))
    assert program.short(np.ones(1, np.float32)).tolist() == [4]


def test_the_made_up_sample_suits_tokens_masks_lengths_and_logarithms(save):
    model = parse(
        """g (int64[1,16] tokens, int64[1,16] mask, int64[1] length, float[1,16] power) => (float[] y) {
            e = Gather(table, tokens)  m = Cast<to = 1>(mask)  inside = Less(positions, length)
            k = Cast<to = 1>(inside)  l = Log(power)  a = Mul(e, m)  b = Mul(a, k)  y = Mul(b, l) }""",
        table=noise(7),
        positions=np.arange(16),
    )
    path = save(model)
    assert report_of(path)["verified_on"] == "cpu"
    dump = path.with_suffix(".safetensors")
    hexcast("compare", path, path.with_suffix(".hxp"), "--dump", dump)
    seen = {name.split("/")[1].removesuffix(":0"): value.ravel() for name, value in load_file(dump).items()}
    assert len(set(seen["e"])) > 4 and set(seen["m"]) == {0, 1} and seen["k"].all() and np.isfinite(seen["l"]).all()


def test_pins_compare_and_profiles_use_the_files_names(save, tmp_path):
    path, data = save(two_layers()), tmp_path / "data.safetensors"
    save_file({"x": noise(32, 8)}, data)
    report = report_of(path, "--shape=batch=4", "--precision=w8a8", "--calib", data, "--pin", "/body=fp32")
    assert not report["warnings"]
    nodes = hexcast_json("compare", path, path.with_suffix(".hxp"), "--input", data)["nodes"]
    assert {"/body/act/Relu", "/head/MatMul"} <= {node["name"] for node in nodes}
    profile = hexcast("bench", path.with_suffix(".hxp"), "--profile").stdout
    assert "/body/fc.0" in profile and "/body/fc " not in profile


@pytest.mark.parametrize("centre", ["mean", "other"])
def test_tensorflows_layer_norm_is_recognised_and_a_lookalike_is_not(save, centre):
    text = f"""g (float[6,8] x) => (float[2,3,8] y) {{
        flat = MatMul(x, w)  h = Reshape(flat, shape)  mean = ReduceMean<axes=[2]>(h)  other = ReduceMean<axes=[1]>(h)
        d = Sub(h, mean)  squares = Mul(d, d)  variance = GlobalAveragePool(squares)  padded = Add(variance, epsilon)
        root = Sqrt(padded)  inverse = Reciprocal(root)  k = Mul(inverse, gamma)
        scaled = Mul(h, k)  shift = Mul({centre}, k)  offset = Sub(beta, shift)  y = Add(scaled, offset) }}"""
    weights = {"w": noise(8, 8), "gamma": noise(8), "beta": noise(8), "epsilon": np.float32(0.01)}
    path, x = save(parse(text, 13, shape=np.array([2, 3, 8]), **weights)), noise(6, 8)
    [expected] = onnxruntime.InferenceSession(path).run(None, {"x": x})
    assert sqnr_db(expected, run(path, x=x)["output_0"]) > 100
    graph = hexcast("inspect", path.with_suffix(".hxp"), "--graph").stdout
    assert ("= layer_norm(" in graph, "= mul(" in graph) == (centre == "mean", centre != "mean")


def test_training(save):
    x = noise(16, 8)
    program = package.compile(save(two_layers()), shape="batch=16", train="w1", loss="mse")
    before = np.square(program(x)).mean()
    package.train(program, [(x, np.zeros((16, 4), np.float32))], steps=40, lr=0.05)
    assert np.square(program(x)).mean() < before / 4


def test_python_takes_a_model_proto_and_examples():
    model, x = two_layers(), noise(3, 8)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]
    assert sqnr_db(expected, package.compile(model, x)(x)) > 100


@pytest.mark.filterwarnings("ignore")
def test_python_takes_an_onnx_program():
    import torch

    layer, x = torch.nn.Sequential(torch.nn.Linear(300, 4), torch.nn.Tanh()).eval(), torch.randn(2, 300)
    program = package.compile(torch.onnx.export(layer, (x,), verbose=False))
    assert sqnr_db(layer(x).detach().numpy(), program(x.numpy())) > 100
    assert {node["module"] for node in package.compare(program)} >= {"0", "1"}
