"""The Java binding: the checks in tests/java on a desktop JVM, and the AAR with the Arm Linux build standing in."""

import os
import re
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import nn

from generators import BEEP, SPEECH, VOCABULARY, Decoder, Listener, compile_generator
from harness import BUILD, NPU, ROOT, export_case, hexcast, hexcast_json, needs_emulator

JAR = BUILD / "hexcast.jar"
SOURCES = ROOT / "java/src/hexcast"
CHECKS = [
    pytest.param(f"{path.stem}.{name}", marks=[needs_emulator] if "Emulator" in name else [])
    for path in sorted((ROOT / "tests/java").glob("*.java"))
    for name in re.findall(r"public static void (\w+)\(\)", path.read_text())
]


class Classifier(nn.Module):
    def __init__(self, activation=nn.ReLU):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, 2), activation(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.features(x))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x) + 0


class Types(nn.Module):
    def forward(self, a, b, c, d, e, unused):
        return a + 1, b + 1, c + 1, d + 1, e[e > 0]


def save_floats(folder, **arrays):
    for name, array in arrays.items():
        torch.as_tensor(array).detach().float().numpy().tofile(folder / f"{name}.bin")


def compile_module(folder, name, module, example, *flags):
    case = export_case(folder / name, module, example)
    hexcast("compile", case.model, "-o", folder / f"{name}.hxp", *flags)


def make_runnable(folder):
    model, (example, image) = Classifier().eval(), torch.randn(2, 1, 3, 16, 16)
    (folder / "labels.txt").write_text("cat\ndog\nemu\nfox\n")
    compile_module(folder, "classifier", model, example.clone(), "--attach", f"labels={folder / 'labels.txt'}")
    save_floats(folder, image=image, scores=model(image))
    shutil.copy(folder / "classifier.hxp", folder / "modèle 😀.hxp")
    (folder / "app.apk").write_bytes(bytes(4099) + (folder / "classifier.hxp").read_bytes() + bytes(50))
    compile_module(folder, "counter", Counter(), torch.ones(2))
    compile_module(folder, "noisy", lambda x: x + torch.rand_like(x), torch.ones(2))
    dtypes = torch.float64, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32
    compile_module(folder, "types", Types(), [torch.ones(3, dtype=dtype) for dtype in dtypes])


def make_trainable(folder):
    model, batch, losses = Classifier(), torch.randn(4, 3, 16, 16), []
    for name, module in {"trainable": model, "other": Classifier(nn.Tanh)}.items():
        compile_module(folder, name, module, torch.randn_like(batch), "--train", "*", "--loss", "cross-entropy")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0)
    for _ in range(12):
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(batch), torch.arange(4))).backward()
        optimizer.step()
        losses.append(loss.item())
    save_floats(folder, batch=batch, losses=losses, trained=model.head.weight)


def make_generators(folder):
    model, letters = Decoder().requires_grad_(False), range(ord("a"), ord("z") + 1)
    exported = model.export(folder)
    for name, allowed in {"speller": letters, "emoji": "\0😀".encode()}.items():
        others = sorted(set(range(VOCABULARY)) - set(allowed))
        compile_generator(exported, folder / f"{name}.hxp", suppress_tokens=others, temperature=1.0)
    (folder / "greedy.txt").write_bytes(bytes(model.greedy("A\0é😀".encode(), 20, letters)))
    compile_generator(Listener().export(folder), folder / "listener.hxp", **SPEECH)
    save_floats(folder, beeps=np.tile(np.repeat([0, 0.5], BEEP), 20))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    assert JAR.exists(), "run `make java` first"
    folder = tmp_path_factory.mktemp("java")
    for make in (make_runnable, make_trainable, make_generators):
        make(folder)
    sources = [*(ROOT / "tests/java").glob("*.java"), *(ROOT / "bench/java").glob("*.java")]
    hexcast("-Xlint:all", "-Werror", "-cp", JAR, "-d", folder, *sources, binary="javac")
    return folder


@pytest.mark.parametrize("check", CHECKS)
def test_on_a_desktop_jvm(folder, check, monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # glibc then overwrites freed memory, so that using it shows
    if "Emulator" in check:
        hexcast("compile", folder / "classifier/model.pt2", "-o", folder / "npu.hxp", *NPU, "--cpu-twin", "--no-verify")
        (folder / "qnn").symlink_to(hexcast_json("doctor")["qnn_folder"])
    command = ["java", "-Xcheck:jni", f"-Djava.library.path={BUILD}", "-cp", f"{JAR}{os.pathsep}.", "Checks", check]
    with (folder / "app.apk").open("rb") as apk:
        done = subprocess.run(command, stdin=apk, capture_output=True, text=True, cwd=folder, timeout=300, check=False)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr  # -Xcheck:jni prints its warnings on stdout


@pytest.mark.parametrize(
    ("java", "enum", "header", "prefix"),
    [
        ("Status", "Status", "base", "hx_status"),
        ("Program", "Engine", "runtime", "hx_engine"),
        ("Program", "PowerMode", "runtime", "hx_power_mode"),
        ("TrainOptions", "Optimizer", "train", "hx_optimizer"),
        ("Generation", "Stop", "generate", "hx_stop"),
        ("Message", "Role", "tokenizer", "hx_chat_role"),
        ("DataType", "DataType", "base", "hx_dtype"),
    ],
)
def test_each_ordinal_is_the_value_in_c(java, enum, header, prefix):
    def body(path, name):
        return re.search(rf"enum {name} {{(.*?)[;}}]", re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S), re.S)[1]

    names = re.findall(r"\b[A-Z][A-Z_\d]+\b", body(SOURCES / f"{java}.java", enum))
    short = [re.sub(r"(?:(B?F)LOAT|(I)NT|(U)INT)(?=\d)", r"\1\2\3", name) for name in names]
    constants = re.findall(r"(\w+) = (\d+)", body(ROOT / f"include/hexcast/{header}.h", prefix))
    assert len(names) == len(constants)
    assert [name for name, value in constants if not name.endswith(f"_{short[int(value)]}")] == []


@pytest.fixture(scope="module")
def aar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aar")
    with zipfile.ZipFile(BUILD / "aarch64/hexcast.aar") as archive:
        archive.extractall(folder)
    return folder


def test_the_aar_has_androids_layout(aar):
    files = {str(path.relative_to(aar)) for path in aar.rglob("*") if path.is_file()}
    assert files == {"AndroidManifest.xml", "R.txt", "classes.jar", "proguard.txt", "jni/arm64-v8a/libhexcast-jni.so"}
    manifest, android = ElementTree.parse(aar / "AndroidManifest.xml"), "{http://schemas.android.com/apk/res/android}"
    library = manifest.find("application/uses-native-library").attrib
    assert library == {f"{android}name": "libcdsprpc.so", f"{android}required": "false"}
    assert (
        f'"android-{manifest.find("uses-sdk").get(f"{android}minSdkVersion")}"'
        in (ROOT / "CMakePresets.json").read_text()
    )


def test_the_aars_library_stands_alone_on_16_kb_pages(aar):
    library = aar / "jni/arm64-v8a/libhexcast-jni.so"
    elf = hexcast("--wide", "--headers", "--dynamic", "--dyn-syms", library, binary="readelf").stdout
    assert "AArch64" in elf and ".symtab" not in elf
    assert set(re.findall(r"^ +LOAD .* (\w+)$", elf, re.M)) == {"0x4000"}
    assert set(re.findall(r"NEEDED.*\[(.*?)\.so", elf)) <= {"libc", "libm", "libdl", "libpthread", "ld-linux-aarch64"}
    assert re.findall(r"GLOBAL +DEFAULT +\d+ (\S+)", elf) == ["JNI_OnLoad"]


def test_the_aars_classes_need_only_what_android_9_has(aar):
    """Android 9 has what Java 8 has in these packages. Only lambdas use java.lang.invoke, and D8 rewrites them."""
    packages = {"io", "lang", "lang/invoke", "lang/ref", "nio", "nio/charset", "util", "util/function", "util/logging"}
    packages |= {"util/concurrent", "util/concurrent/atomic", "util/concurrent/locks", "util/stream"}
    with zipfile.ZipFile(aar / "classes.jar") as jar:
        classes = [jar.read(name) for name in jar.namelist() if name.endswith(".class")]
    assert {int.from_bytes(each[6:8]) for each in classes} == {52}
    used = set(re.findall(r"((?:javax?|android|sun|jdk)(?:/[a-z]+)*)/[A-Z]", b"".join(classes).decode("latin-1")))
    assert "java/nio" in used and used <= {f"java/{package}" for package in packages}


def test_the_shrinker_keeps_what_c_finds_by_name(aar):
    kept = dict(re.findall(r"^-keep\S* class hexcast\.(\w+) {(.*)}", (aar / "proguard.txt").read_text(), re.M))
    found = re.findall(r'"hexcast/(\w+)", \w+, "(.*?)"', (ROOT / "java/jni/bridge.c").read_text())
    assert found and [(name, member) for name, member in found if f" {member}(" not in kept[name]] == []
    assert "native <methods>;" in kept["Native"]
