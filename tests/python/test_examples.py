"""The demo and the embedding example, run as their readers run them."""

import re
import subprocess
import sys
import zipfile

import numpy as np

from harness import BUILD, HEXCAST, ROOT, hexcast, needs_emulator, run_program

EXAMPLES = ROOT / "examples"
CLASSIFIER = EXAMPLES / "fashion_mnist" / "classifier.pt2"


def run_demo(folder, **env):
    demo = [EXAMPLES / "fashion_mnist" / "demo.py", "--images", 200, "--hexcast", HEXCAST, "--folder", folder]
    return hexcast(*demo, binary=sys.executable, env=env).stdout


@needs_emulator
def test_the_demo_keeps_its_accuracy_without_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('the demo must not need PyTorch')")
    shown = run_demo(tmp_path, PYTHONPATH=tmp_path)
    exact, quantized = map(float, re.findall(r"([\d.]+)%  (?:fp32 on the CPU|w8a8 for SM8650, on the HTP emu)", shown))
    assert exact > 90 and quantized >= exact - 1.5
    assert "200 calls of forward on the HTP emulator" in shown


def test_without_an_emulator_the_demo_says_so_and_uses_the_cpu(tmp_path):
    shown = run_demo(tmp_path, QNN_SDK_ROOT=tmp_path)
    assert "no HTP emulator here" in shown
    assert float(re.findall(r"([\d.]+)%  w8a8 on the CPU", shown)[0]) > 90


def test_the_committed_classifier_holds_no_absolute_path():
    with zipfile.ZipFile(CLASSIFIER) as archive:
        graph = next(archive.read(name) for name in archive.namelist() if name.endswith("models/model.json"))
    files = re.findall(rb'File \\"(.*?)\\"', graph)
    assert b"train.py" in files and not [file for file in files if file.startswith(b"/")]


def test_an_app_builds_against_the_installed_runtime(tmp_path):
    app, program = tmp_path / "top_class", tmp_path / "classifier.hxp"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", tmp_path], check=True, capture_output=True)
    library = next(tmp_path.rglob("libhexcast.a"))
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{tmp_path}/include", "-lm", "-lpthread", "-ldl"]
    subprocess.run(["cc", EXAMPLES / "embed" / "top_class.c", library, *flags, "-o", app], check=True)

    hexcast("compile", CLASSIFIER, "-o", program, binary=tmp_path / "bin" / "hexcast")
    images = np.zeros((3, 1, 28, 28), np.float32)
    images[0, :, 12:20, 2:26] = images[1, :, 2:26, 10:18] = images[2, :, 8:24, 4:24] = 0.8
    np.save(tmp_path / "images.npy", images)
    expected = run_program(program, tmp_path / "images.npy")["output_0"].argmax(axis=1).tolist()
    assert len(set(expected)) > 1
    assert [int(subprocess.check_output([app, program], input=image.tobytes())) for image in images] == expected
