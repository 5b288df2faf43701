"""Files that go past one of hexcast's limits. Each function writes one, and gives the arguments that read it."""

import io
import json
import math
import os
import resource
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import onnx

VERSIONS = Path(__file__).with_name("torch_versions")
SMALL_MODEL = VERSIONS / "torch_2.13" / "model.pt2"
MEGABYTE = 1 << 20
CASES: dict[str, tuple[Callable[[Path], list], str]] = {}


def refused_with(words: str) -> Callable:
    return lambda write: CASES.setdefault(write.__name__, (write, words))[0]


def cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


def compiling(model: Path, *flags: object) -> list:
    return ["compile", model, "-o", model.with_suffix(".hxp"), "--threads", "1", *flags]


def with_data(data: Path) -> list:
    return ["compile", SMALL_MODEL, "-o", data.with_suffix(".hxp"), "--input", data]


def rewrite(path: Path, ending: str, edit: Callable, model: Path | io.BytesIO = SMALL_MODEL) -> Path:
    """Copies an archive. `edit` takes the new archive, and the name and contents of each entry with that ending."""
    with zipfile.ZipFile(model) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            (edit if name.endswith(ending) else zipfile.ZipFile.writestr)(new, name, old.read(name))
    return path


class Nodes:
    """Puts nodes before the small model's first. Export would take minutes, or refuse."""

    def __init__(self, program: dict):
        self.graph, self.signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
        self.first, self.added = self.graph["nodes"][0], []
        self.input = self.first["inputs"][0]["arg"]

    def tensor(self, shape: tuple) -> dict:
        name, sizes = f"added_{len(self.graph['tensor_values'])}", [{"as_int": size} for size in shape]
        strides = [{"as_int": math.prod(shape[axis + 1 :])} for axis in range(len(shape))]
        self.graph["tensor_values"][name] = self.graph["tensor_values"]["pixels"] | {"sizes": sizes, "strides": strides}
        return {"as_tensor": {"name": name}}

    def add(self, op: str, shape: tuple = (1, 3, 6, 9), /, **arguments: dict) -> dict:
        result, inputs = self.tensor(shape), [{"name": key, "arg": value} for key, value in arguments.items()]
        node = {"target": f"torch.ops.aten.{op}", "name": result["as_tensor"]["name"], "inputs": inputs}
        self.added.append(self.first | node | {"outputs": [result]})
        return result

    def ones(self, *shape: int) -> dict:
        return self.add("ones.default", shape, size={"as_ints": shape})

    def mix_in(self, x: dict) -> dict:
        return self.add("add.Tensor", self=self.input, other=self.add("sum.default", (), self=x))


def write_with_nodes(path: Path, build: Callable[[Nodes], dict]) -> Path:
    """`build` gives the tensor that the model takes in its input's place."""

    def edit(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
        nodes = Nodes(program := json.loads(data))
        inputs = [{"name": "input", "arg": build(nodes)}, *nodes.first["inputs"][1:]]
        nodes.graph["nodes"][:1] = [*nodes.added, nodes.first | {"inputs": inputs}]
        archive.writestr(name, json.dumps(program))

    return rewrite(path, "models/model.json", edit)


def listed(*tensors: dict) -> dict:
    return {"as_tensors": [tensor["as_tensor"] for tensor in tensors]}


def write_zeros(archive: zipfile.ZipFile, name: str, megabytes: int) -> None:
    """A deflated entry, made of one megabyte's stream over and over."""
    packer = zlib.compressobj(wbits=-15)
    archive.writestr(name, (packer.compress(bytes(MEGABYTE)) + packer.flush(zlib.Z_FULL_FLUSH)) * megabytes + b"\3\0")
    entry = archive.getinfo(name)
    entry.compress_type, entry.file_size, entry.CRC = zipfile.ZIP_DEFLATED, megabytes * MEGABYTE, 0


def write_hole(path: Path) -> Path:
    path.touch()
    os.truncate(path, 257 << 30)
    return path


def write_pickle(folder: Path, pickle: bytes) -> list:
    def edit(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
        inner = rewrite(folder / "inner", "data.pkl", lambda new, name, _: new.writestr(name, pickle), io.BytesIO(data))
        archive.write(inner, name)

    return compiling(rewrite(folder / "model.pt2", "state_dict.pt", edit, VERSIONS / "torch_2.5" / "model.pt2"))


def write_graph(folder: Path, text: str) -> list:
    return compiling(rewrite(folder / "model.pt2", "models/model.json", lambda new, name, _: new.writestr(name, text)))


@refused_with("limit of 256 GB")
def huge_model(folder: Path) -> list:
    return compiling(write_hole(folder / "model.pt2"))


@refused_with("limit of 256 GB")
def huge_program(folder: Path) -> list:
    return ["run", write_hole(folder / "model.hxp")]


@refused_with("limit of 256 GB")
def huge_data(folder: Path) -> list:
    return with_data(write_hole(folder / "data.safetensors"))


@refused_with("limit of 256 MB and 200 times its size")
def expanding_model(folder: Path) -> list:
    return compiling(rewrite(folder / "model.pt2", "weight_0", lambda new, name, _: write_zeros(new, name, 8000)))


@refused_with("limit of 256 MB and 200 times its size")
def expanding_data(folder: Path) -> list:
    with zipfile.ZipFile(folder / "data.npz", "w") as archive:
        for index in range(10):
            write_zeros(archive, f"{index}.npy", 200)
    return with_data(folder / "data.npz")


@refused_with("model.json is over the limit of 512 MB")
def long_json(folder: Path) -> list:
    def edit(archive: zipfile.ZipFile, name: str, _: bytes) -> None:
        write_zeros(archive, name, 513)
        archive.writestr("model/padding", bytes(2 * MEGABYTE))

    return compiling(rewrite(folder / "model.pt2", "models/model.json", edit))


@refused_with("data.pkl is over the limit of 8 MB")
def long_pickle(folder: Path) -> list:
    return write_pickle(folder, b"N" * 8 * MEGABYTE + b".")


@refused_with("limit of 256 levels")
def nested_graph(folder: Path) -> list:
    return write_graph(folder, "[" * MEGABYTE)


@refused_with("limit of 256 levels")
def nested_pickle(folder: Path) -> list:
    return write_pickle(folder, b"N" + b"\x85" * 100_000 + b".")


@refused_with("repeats its parts")
def pickle_that_doubles(folder: Path) -> list:
    return write_pickle(folder, b"N" + b"q\0h\0\x86" * 100 + b".")


@refused_with("limit of 256 levels")
def nested_header(folder: Path) -> list:
    header = b'{"__metadata__":' + b"[" * MEGABYTE
    (folder / "data.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    return with_data(folder / "data.safetensors")


@refused_with("limit of 256 levels")
def nested_config(folder: Path) -> list:
    (folder / "config.json").write_text('{"input":' + "[" * MEGABYTE)
    return [*with_data(folder / "data"), "--config", folder / "config.json"]


@refused_with("limit of 500000 nodes")
def many_nodes(folder: Path) -> list:
    return write_graph(folder, '{"nodes": [' + '{"target": "sin"},' * 500_000 + '{"target": "sin"}]}')


def write_recurrent(folder: Path, step_count: int, layer_count: int) -> list:
    def build(nodes: Nodes) -> dict:
        shape, weight = (step_count, 1, 1), nodes.ones(1, 1)
        x = nodes.add(
            "expand.default", shape, self=nodes.add("sum.default", (), self=nodes.input), size={"as_ints": shape}
        )
        layer = {"hx": nodes.ones(1, 1, 1), "params": listed(weight, weight), "has_biases": {"as_bool": False}}
        for _ in range(layer_count):
            x = nodes.add("rnn_tanh.input", shape, input=x, **layer)
        return nodes.mix_in(x)

    return compiling(write_with_nodes(folder / "model.pt2", build))


@refused_with("steps are over the limit of 500000 nodes")
def many_steps(folder: Path) -> list:
    return write_recurrent(folder, 1_000_000, 1)


@refused_with("grows over the limit of 500000 nodes")
def many_unrolled_layers(folder: Path) -> list:
    return write_recurrent(folder, 1000, 200)


@refused_with("rank 9 or higher")
def many_axes(folder: Path) -> list:
    return compiling(write_with_nodes(folder / "model.pt2", lambda nodes: nodes.mix_in(nodes.ones(*[1] * 9))))


@refused_with("2^40")
def many_elements(folder: Path) -> list:
    def build(nodes: Nodes) -> dict:
        square = (1 << 21, 1 << 21)
        return nodes.mix_in(nodes.add("mul.Tensor", square, self=nodes.ones(1 << 21, 1), other=nodes.ones(1 << 21)))

    return compiling(write_with_nodes(folder / "model.pt2", build))


@refused_with("folded constants over the limit")
def huge_constant(folder: Path) -> list:
    def build(nodes: Nodes) -> dict:
        return nodes.mix_in(
            nodes.add("arange.default", (1 << 36,), end={"as_int": 1 << 36}, dtype={"as_scalar_type": 7})
        )

    return compiling(write_with_nodes(folder / "model.pt2", build))


@refused_with("folded constants over the limit")
def constant_that_doubles(folder: Path) -> list:
    def build(nodes: Nodes) -> dict:
        x = nodes.ones(1)
        for power in range(1, 39):
            x = nodes.add("cat.default", (1 << power,), tensors=listed(x, x))
        return nodes.mix_in(x)

    return compiling(write_with_nodes(folder / "model.pt2", build))


@refused_with("folded constants over the limit")
def weight_with_no_stride(folder: Path) -> list:
    def edit(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
        index = json.loads(data)
        index["config"]["conv.weight"]["tensor_meta"] |= {"sizes": [{"as_int": 1 << 36}], "strides": [{"as_int": 0}]}
        archive.writestr(name, json.dumps(index))

    return compiling(rewrite(folder / "model.pt2", "weights_config.json", edit))


def write_onnx(folder: Path, graph: str, edit: Callable[[onnx.ModelProto], object] = id) -> list:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18, "local": 1]> {graph}')
    edit(model)
    onnx.save(model, folder / "model.onnx")
    return compiling(folder / "model.onnx")


def calling(name: str, body: str) -> str:
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (x) => (y) {{ {body} }}'


ONNX_CALL = "g (float[1] x) => (float[1] y) { y = local.f0(x) }"
ONNX_ADD = "g (float[1] x) => (float[] y) { y = Add(x, w) }"


@refused_with("over the limit of 500000 nodes")
def onnx_with_many_nodes(folder: Path) -> list:
    nodes = onnx.GraphProto(node=[onnx.NodeProto(op_type="Relu")]).SerializeToString() * 500_001
    return write_onnx(folder, ONNX_CALL, lambda model: model.graph.MergeFromString(nodes))


@refused_with("over the limit")
def onnx_functions_that_double(folder: Path) -> list:
    doubling = [calling(f"f{i}", f"t = local.f{i + 1}(x) y = local.f{i + 1}(t)") for i in range(40)]
    return write_onnx(folder, " ".join([ONNX_CALL, *doubling, calling("f40", "y = Relu(x)")]))


@refused_with("nest more than 64 deep")
def onnx_function_that_calls_itself(folder: Path) -> list:
    return write_onnx(folder, ONNX_CALL + calling("f0", "y = local.f0(x)"))


@refused_with("more than 8 axes")
def onnx_with_many_axes(folder: Path) -> list:
    return write_onnx(folder, "g (float[1,1,1,1,1,1,1,1,1] x) => (float[] y) { y = Relu(x) }")


@refused_with("2^40")
def onnx_with_many_elements(folder: Path) -> list:
    return write_onnx(folder, "g (float[2097152,1] x, float[2097152] w) => (float[] y) { y = Add(x, w) }")


@refused_with("200 times the size")
def onnx_with_a_huge_sparse_weight(folder: Path) -> list:
    values = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [1], [1])
    indices = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [1], [0])
    sparse = onnx.helper.make_sparse_tensor(values, indices, [1 << 36])
    return write_onnx(folder, ONNX_ADD, lambda model: model.graph.sparse_initializer.append(sparse))


@refused_with("folded constants over the limit")
def onnx_with_a_huge_constant(folder: Path) -> list:
    numbers = "<int64 first = {0}, int64 end = {68719476736}, int64 step = {1}>"
    return write_onnx(
        folder, f"g (int64[1] x) => (int64[] y) {numbers} {{ w = Range(first, end, step) y = Add(x, w) }}"
    )


@refused_with("limit of 256 GB")
def onnx_with_huge_external_data(folder: Path) -> list:
    weight = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[1], data_location="EXTERNAL")
    weight.external_data.add(key="location", value=write_hole(folder / "weights").name)
    return write_onnx(folder, ONNX_ADD, lambda model: model.graph.initializer.append(weight))
