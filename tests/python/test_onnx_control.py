"""ONNX's If, Loop, Scan, sequences, optionals and random ops, against ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from safetensors.numpy import save_file

from harness import hexcast_error, hexcast_json, run_program, sqnr_db


class Model:
    def __init__(self, folder, text, opset=18):
        self.proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]>\n{text}')
        self.file, self.program, self.data = (folder / name for name in ("m.onnx", "m.hxp", "in.safetensors"))
        onnx.save(self.proto, self.file)

    def compile(self):
        return hexcast_json("compile", self.file, "-o", self.program)

    def run(self, **inputs):
        save_file(inputs, self.data)
        outputs = run_program(self.program, self.data)
        return [outputs[f"output_{i}"] for i in range(len(outputs)) if f"output_{i}" in outputs]

    def check(self, **inputs):
        results = onnxruntime.InferenceSession(self.file).run(None, inputs)
        flat = [item for result in results for item in (result if isinstance(result, list) else [result])]
        for i, (expected, got) in enumerate(zip(flat, self.run(**inputs), strict=True)):
            assert sqnr_db(expected, got) > 80, (i, inputs)


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def test_the_branch_not_taken_cannot_fail(tmp_path):
    model = Model(
        tmp_path,
        """g (float[3] x, int64 i) => (float y) {
            three = Constant <value_int = 3> ()
            is_inside = Less(i, three)
            y = If(is_inside) <then_branch = a () => (float r) { r = Gather(x, i) },
                               else_branch = b () => (float r) { r = ReduceSum <keepdims = 0> (x) }>
        }""",
    )
    model.compile()
    for i in 1, 7:
        model.check(x=floats(3), i=np.array(i))


def test_a_loop_that_ends_early_gives_only_its_own_rows(tmp_path):
    model = Model(
        tmp_path,
        """g (float[2] x, float limit) => (float[2] last, float[n, 2] rows) {
            most = Constant <value_int = 6> ()
            yes = Constant <value = bool {1}> ()
            last, rows = Loop(most, yes, x) <body = b (int64 i, bool c, float[2] y)
                                                 => (bool on, float[2] z, float[2] row) {
                step = Cast <to = 1> (i)
                z = Add(y, step)
                row = Mul(z, x)
                on = Less(step, limit)
            }>
        }""",
    )
    model.compile()
    for limit in -1, 2, 50:
        model.check(x=floats(2), limit=np.array(limit, np.float32))


def test_a_loop_without_a_counted_end_is_refused(tmp_path):
    model = Model(
        tmp_path,
        """g (float[2] x, int64 n) => (float[2] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool on, float[2] w) {
                on = Identity(c)
                w = Mul(v, x)
            }>
        }""",
    )
    assert "no counted end" in hexcast_error("compile", model.file, "-o", model.program)["message"]


def test_scan_along_any_axis_in_either_direction(tmp_path):
    model = Model(
        tmp_path,
        """g (float[2] first, float[2, 5] x, float[5, 2] w) => (float[2] last, float[2, 5] a, float[5, 2] b) {
            last, a, b = Scan(first, x, w) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
                body = s (float[2] c, float[2] p, float[2] q) => (float[2] d, float[2] e, float[2] f) {
                    e = Mul(c, p)
                    d = Add(e, q)
                    f = Sub(d, first)
                }>
        }""",
    )
    model.compile()
    model.check(first=floats(2), x=floats(2, 5), w=floats(5, 2))


def test_sequences_and_optionals(tmp_path):
    model = Model(
        tmp_path,
        """g (float[2, 7] x, int64 i) => (float[2, n] joined, seq(float[2, m]) parts, float[2] column, int64 count,
                                          bool has, float[3, 2, 7] powers) {
            three = Constant <value_int = 3> ()
            minus = Constant <value_int = -1> ()
            split = SplitToSequence <axis = 1> (x, three)
            longer = SequenceInsert(split, x, minus)
            shorter = SequenceErase(longer, three)
            parts = SequenceMap(longer, x) <body = m (float[2, k] p, float[2, 7] w) => (float[2, l] q) {
                q = Concat <axis = 1> (p, w)
            }>
            joined = ConcatFromSequence <axis = -1> (shorter)
            columns = SplitToSequence <axis = 1, keepdims = 0> (x)
            some = Optional(columns)
            got = OptionalGetElement(some)
            column = SequenceAt(got, i)
            count = SequenceLength(got)
            none = Optional <type = float[2]> ()
            has = OptionalHasElement(none)
            empty = SequenceEmpty()
            all, last = Loop(three, "", empty, x) <body = b (int64 j, bool c, seq(float[2, 7]) s, float[2, 7] y)
                                                        => (bool on, seq(float[2, 7]) t, float[2, 7] z) {
                on = Identity(c)
                z = Mul(y, x)
                t = SequenceInsert(s, z)
            }>
            powers = ConcatFromSequence <axis = 0, new_axis = 1> (all)
        }""",
    )
    assert model.compile()["methods"][0]["outputs"][2]["alias"] == "parts.1"
    for i in 2, -1:
        model.check(x=floats(2, 7), i=np.array(i))


def test_random_ops_have_their_distributions(tmp_path):
    model = Model(
        tmp_path,
        """g (float[20000] x, bool trains) => (float[20000] a, double[20000] b, float[20000] c, float[20000] d,
                                               int32[20000] e, int64[1, 20000] f, float[20000] y, bool[20000] mask) {
            a = RandomUniform <shape = [20000], low = 2.0, high = 6.0> ()
            b = RandomUniformLike <dtype = 11, seed = 1.0> (x)
            c = RandomNormal <shape = [20000], mean = 1.0, scale = 2.0> ()
            d = RandomNormalLike(x)
            e = Bernoulli <dtype = 6> (x)
            logits = Constant <value = float[1, 3] {0, -100, 1.0986123}> ()
            f = Multinomial <sample_size = 20000, dtype = 7> (logits)
            ratio = Constant <value_float = 0.75> ()
            y, mask = Dropout(x, ratio, trains)
        }""",
    )
    model.compile()
    x = np.full(20000, 0.25, np.float32)
    *draws, y, mask = model.run(x=x, trains=np.array(True))
    moments = [(4, 4 / 12**0.5), (0.5, 1 / 12**0.5), (1, 2), (0, 1), (0.25, 0.433), (1.5, 0.866), (0.25, 0.433)]
    for draw, (mean, deviation) in zip([*draws, y], moments, strict=True):
        assert (draw.mean(), draw.std()) == pytest.approx((mean, deviation), abs=deviation / 30)
    assert np.array_equal(y, mask)
    *_, y, mask = model.run(x=x, trains=np.array(False))
    assert np.array_equal(y, x)
    assert mask.all()


@pytest.mark.parametrize(
    "chooses",
    [
        """y = If(c) <then_branch = a () => (float[3] r) { r = Sqrt(h) },
                      else_branch = b () => (float[3] r) { r = Identity(h) }>""",
        """y = If(c) <then_branch = a () => (float[3] r) { root = Sqrt(x) r = Mul(root, w) },
                      else_branch = b () => (float[3] r) { r = Mul(x, w) }>""",
        """s = SequenceConstruct(h)
           y = If(c) <then_branch = a () => (float[3] r) { all = ConcatFromSequence <axis = 0> (s) r = Sqrt(all) },
                      else_branch = b () => (float[3] r) { r = Identity(h) }>""",
        """y = Loop(once, c, h) <body = b (int64 i, bool on, float[3] last) => (bool again, float[3] r) {
               again = Identity(on)
               r = Sqrt(h)
           }>""",
    ],
    ids=["activation", "weight", "sequence", "loop"],
)
def test_the_gradient_is_that_of_the_branch_taken(tmp_path, chooses):
    model = Model(
        tmp_path,
        f"""g (float[3] x, bool c) => (float loss) <float[3] w = {{1, 2, 3}}, int64 once = {{1}}> {{
            h = Mul(x, w)
            {chooses}
            both = Add(y, h)
            loss = ReduceSum <keepdims = 0> (both)
        }}""",
    )
    hexcast_json("compile", model.file, "-o", model.program, "--train", "w", "--loss", "model")
    x = np.array([0, -1, 2], np.float32)
    save_file({"x": x, "c": np.array(False), "train.scale": np.ones((), np.float32)}, model.data)
    assert run_program(model.program, model.data, "--method", "train")["w"].tolist() == (2 * x).tolist()
