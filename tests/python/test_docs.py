"""Runs the commands and snippets of the README and the docs, a page at a time, in a folder of the files that they name.

A comment on the line before a block marks one that is not run with its page:
    <!-- needs hardware -->    it reaches a device. Only its flags are checked
    <!-- needs the SDK -->     it reads Qualcomm's headers
    <!-- from PATH -->         it must be a part of that file, word for word
    <!-- run by PATH -->       that test reads it from the page, by this comment, and runs it
`make` is run dry, since its targets are the tests themselves, and examples and benchmarks that take minutes or hours.
The scripts that it would start must exist, and know the flags that they would get.
"""

import contextlib
import ctypes
import functools
import json
import multiprocessing
import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn

from harness import BUILD, ROOT, hexcast, needs_emulator, run_program, sqnr_db

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
BLOCK = re.compile(r"^(?:<!-- (?P<mark>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
COMMANDS = ("doctor", "compile", "from-pretrained", "inspect", "run", "generate", "bench", "compare", "train")
OTHER_FLAGS = {"--version"}
REGION_MARK = re.compile(r"^<!-- (?:figures: [\w-]+|end) -->$", re.M)  # see bench/pages.py
ANDROID_HEADER = """
#include <unistd.h>
typedef struct AAsset { int descriptor; } AAsset;
static int AAsset_openFileDescriptor64(AAsset *asset, off64_t *start, off64_t *length) {
    *start = 0;
    *length = lseek(asset->descriptor, 0, SEEK_END);
    return dup(asset->descriptor);
}
"""


def blocks(page):
    return list(BLOCK.finditer(page.read_text()))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=[str(page.relative_to(ROOT)) for page in pages])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.features(x))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(8, 8)
        self.register_buffer("cache", torch.zeros(1, 64, 8))

    def forward(self, input_ids, cache_position):
        rows = self.embedding(input_ids)
        return rows @ self.cache.index_copy_(1, cache_position, rows).mT


class Denoiser(nn.Module):
    """The arguments and results of the one in examples/audio, which is slow to export."""

    def forward(self, samples, history, hidden, overlap):
        return overlap + history, samples, (hidden + samples).tanh(), hidden * samples


def save_export(path, model, *inputs, **options):
    torch.export.save(torch.export.export(model.eval(), inputs, **options), path)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    model, images = Classifier(), torch.rand(40, 3, 32, 32)
    save_export(folder / "model.pt2", model, images[:1].clone())
    hexcast("compile", "model.pt2", "-o", "model.hxp", cwd=folder)
    graph = "g (float[batch,4] x) => (float[batch,4] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}'), folder / "model.onnx")
    (folder / "photos").mkdir()
    for number, image in enumerate(images[:4]):
        Image.fromarray((image * 255).byte().permute(1, 2, 0).numpy()).save(folder / f"photos/{number}.jpg")
    shutil.copy(folder / "photos/0.jpg", folder / "photo.jpg")
    for name, count in {"inputs": 8, "train": 8, "test": 4, "calibration": 40}.items():
        data = {"x": images[:count], "target": torch.arange(count) % 4}
        safetensors.torch.save_file(data, folder / f"{name}.safetensors")

    decoder, length = Decoder(), torch.export.Dim("length", max=63)
    exports = {"decoder": (4, ({1: length}, {0: length})), "prefill": (4, None), "decode": (1, None)}
    for name, (count, shapes) in exports.items():
        tokens = torch.ones(1, count, dtype=torch.int64)
        save_export(folder / f"{name}.pt2", decoder, tokens, torch.arange(count), dynamic_shapes=shapes)

    save_export(folder / "denoiser.pt2", Denoiser(), *(torch.randn(1, 8) for _ in range(4)))
    safetensors.torch.save_file({"samples": torch.randn(4, 8)}, folder / "noisy.safetensors")

    for part in ("examples", "include"):
        (folder / part).symlink_to(ROOT / part)
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "build").symlink_to(BUILD)
    return folder


def run_script(*arguments):
    sys.argv = list(arguments)
    runpy.run_path(arguments[0], run_name="__main__")


def run_shell(code, names):
    if script := re.fullmatch(r"python ([\w./ ]+)\n", code):  # a fork saves importing PyTorch again
        child = multiprocessing.get_context("fork").Process(target=run_script, args=script[1].split())
        child.start()
        child.join()
        assert child.exitcode == 0
        return
    assert not re.search(r"^[^#\n]*(--device|\badb\b|\bssh\b)", code, re.M), "mark it as needing hardware"
    search = [str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]]
    env = {"PATH": os.pathsep.join(search), "CHECKOUT": ROOT, "MAKEFLAGS": ""}
    start = 'set -e -o pipefail\n: >recipes\nmake() { command make --dry-run -C "$CHECKOUT" "$@" >>recipes; }\n'
    hexcast("-c", start + code.replace(" && ", "\n"), binary="bash", env=env)  # -e passes over a failure before &&
    recipes = Path("recipes").read_text().replace("\\\n", "")
    for script, module, arguments in re.findall(r"python3? (?:([\w/]+\.py)|-m (bench[\w.]+))([^&\n]*)", recipes):
        script = script or module.replace(".", "/") + ".py"
        source = (ROOT / script).read_text()
        if "add_common_arguments(" in source:
            source += (ROOT / "bench/speed/results.py").read_text()
        assert [flag for flag in FLAG.findall(arguments.split(" -- ")[0]) if f'"{flag}"' not in source] == [], script


def run_python(code, names):
    exec(code, names)


def run_c(code, names):
    """Builds the page's blocks so far as one library, and calls the function that this one defines."""
    names["c"] = names.get("c", "") + code
    [function] = re.findall(r"^(?:static )?hx_status (\w+)\(", code, re.M)
    Path("android").mkdir(exist_ok=True)
    Path("android/asset_manager.h").write_text(ANDROID_HEADER)
    Path("page.c").write_text(names["c"])
    library = Path(f"{function}.so").resolve()
    flags = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-I.", "-Iinclude"]
    hexcast(*flags, "page.c", f"-L{BUILD}", "-lhexcast", f"-Wl,-rpath,{BUILD},-z,defs", "-o", library, binary="cc")
    CALLERS[function](library, names["example"])


def call(library, function, *arguments):
    assert getattr(ctypes.CDLL(str(library)), function)(*arguments, None) == 0


def call_loader(library, function, *arguments):
    program = ctypes.c_void_p()
    call(library, function, *arguments, ctypes.byref(program))
    ctypes.CDLL(str(library)).hx_program_destroy(program)


def call_classify(library, x):
    scores = torch.zeros(1, 4)
    buffers = [word for t in (x, scores) for word in (ctypes.c_void_p(t.data_ptr()), ctypes.c_size_t(t.nbytes))]
    call(library, "classify", *buffers)
    assert sqnr_db(Classifier()(x).detach().numpy(), scores.numpy()) > 80


def call_load_asset(library, x):
    with Path("model.hxp").open("rb") as file:
        call_loader(library, "load_asset", ctypes.byref(ctypes.c_int(file.fileno())), None)


def call_scale(library, x):
    @torch.library.custom_op("my_ops::scale", mutates_args=())
    def scale(x: torch.Tensor, gain: float = 1) -> torch.Tensor:
        return x * gain

    class Scaled(nn.Module):
        def forward(self, x):
            return scale(x, 2.0)

    scale.register_fake(lambda x, gain=1: torch.empty_like(x))
    save_export("scaled.pt2", Scaled(), x)
    np.save("x.npy", x.numpy())
    hexcast("compile", "scaled.pt2", "-o", "scaled.hxp", "--plugin", library)
    assert np.array_equal(run_program("scaled.hxp", "x.npy", "--plugin", library)["output_0"], 2 * x.numpy())


def call_load_with_kernels(library, x):
    call_loader(library, "load_with_kernels", b"scaled.hxp")


CALLERS = {
    "classify": call_classify,
    "load_asset": call_load_asset,
    "scale": call_scale,
    "load_with_kernels": call_load_with_kernels,
}


def configure_cmake(code, names):
    """In an app that holds this checkout as its folder `hexcast`. Building it would build the runtime again."""
    Path("app").mkdir()
    Path("app/hexcast").symlink_to(ROOT)
    start = "cmake_minimum_required(VERSION 3.21)\nproject(app C)\n"
    start += "add_library(my_library SHARED ../examples/embed/top_class.c)\n"
    Path("app/CMakeLists.txt").write_text(start + code)
    hexcast("-S", "app", "-B", "app/build", "-GNinja", binary="cmake")


def compile_with_config(code, names):
    calibration = [] if "calib" in json.loads(code) else ["--calib", "calibration.safetensors"]
    Path("config.json").write_text(code)
    done = hexcast("compile", "model.pt2", "-o", "configured.hxp", "--config", "config.json", *calibration)
    assert "warning" not in done.stderr


RUNNERS = {"sh": run_shell, "python": run_python, "c": run_c, "cmake": configure_cmake, "json": compile_with_config}


@needs_emulator
@each([page for page in PAGES if blocks(page)])
def test_the_commands_and_snippets_work(page, readers_files, tmp_path):
    model, example = Classifier().eval(), torch.rand(1, 3, 32, 32)
    loader = [(torch.rand_like(example), torch.tensor([label])) for label in range(4)]
    names = {"__name__": "reader", "model": model, "example": example, "loader": loader}
    with contextlib.chdir(shutil.copytree(readers_files, tmp_path / "reader", symlinks=True)):
        for block in blocks(page):
            if not block["mark"] and block["language"] != "text":
                RUNNERS[block["language"]](block["code"], names)


@functools.cache
def flags_of(command):
    return set(re.findall(r"^  (?:-\w, )?(--[a-z-]+)", hexcast(command, "--help").stdout, re.M))


@each(PAGES)
def test_no_block_is_passed_over_without_cause(page):
    prose, name = REGION_MARK.sub("", BLOCK.sub("", page.read_text())), str(page.relative_to(ROOT))
    assert not re.search(r"\n\n    \S|```|~~~|<!--", prose), "fence each block at the margin, right under any mark"
    for mark, language, code in (block.groups() for block in blocks(page)):
        if language == "text":
            assert (name, mark) == ("docs/architecture.md", None), "only the diagram and the IR are text"
        elif mark == "needs hardware":
            assert "--device" in code
        elif mark == "needs the SDK":
            assert "$QNN_SDK_ROOT/include" in code
        elif mark and mark.startswith("from "):
            assert " ".join(code.split()) in " ".join((ROOT / mark.removeprefix("from ")).read_text().split())
        elif mark and mark.startswith("run by "):
            test = (ROOT / mark.removeprefix("run by ")).read_text()
            assert name in test and f"<!-- {mark} -->" in test
        else:
            assert not mark and language in RUNNERS


@each(PAGES)
def test_each_command_has_the_flags_that_a_page_gives_it(page):
    """In the prose and in marked blocks too."""
    text = page.read_text().replace("\\\n", "")
    for command, rest in re.findall(rf"(?:hexcast |`)({'|'.join(COMMANDS)}) ([^`#\n]*)", text):
        assert set(FLAG.findall(rest)) <= flags_of(command), command + " " + rest
    lone = {flag for span in re.findall(r"`(--[^`]*)`", text) for flag in FLAG.findall(span)}
    assert lone <= OTHER_FLAGS.union(*map(flags_of, COMMANDS))


def test_the_reference_lists_every_flag_and_no_other():
    listed = set(FLAG.findall((ROOT / "docs/cli.md").read_text()))
    assert listed == {"--version"}.union(*map(flags_of, COMMANDS))


@needs_emulator
def test_the_architecture_shows_the_ir_of_each_stage(export):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    case = export(nn.Sequential(*layers).eval(), torch.rand(1, 3, 8, 8))

    def ops(text):
        return re.findall(r"%\d+ += (\w+)\(.*?: (\w+\[[\d,]*\])", text)

    def printed(file):
        return ops(hexcast("inspect", file, "--graph").stdout)

    _, imported, simplified, quantized, placed = (ops(b["code"]) for b in blocks(ROOT / "docs/architecture.md"))
    assert imported and imported == printed(case.model)
    case.compile()
    assert simplified == printed(case.program)
    case.compile("--soc", "SM8650", "--precision", "w8a8", "--calib", case.inputs)
    assert placed + quantized == printed(case.program)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each(PAGES)
def test_what_a_page_names_exists(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{target}#{anchor}"
    paths = re.findall(r"`((?:src|tests|bench|examples|include|python|scripts|cmake)/[\w./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    targets = re.findall(r"^([a-z0-9-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"(?:`|^)make ([a-z0-9-]+)(?=[` \n])", text, re.M)) <= set(targets)
