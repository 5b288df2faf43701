"""The installed libraries and the Debian package, used as another project uses them."""

import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

from harness import BUILD, NPU, ROOT, hexcast, hexcast_json, needs_emulator, run_program

EXAMPLE = ROOT / "examples/embed"
CLASSIFIER = ROOT / "examples/fashion_mnist/classifier.pt2"


def output_of(*command, **options):
    return hexcast(*command[1:], binary=command[0], **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was moved afterwards, to a path with a space."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def library(prefix, name):
    return next(prefix.rglob(name))


def build_with_cmake(prefix, folder, target="runtime"):
    source = shutil.copytree(EXAMPLE, folder / "source")
    lists = source / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("hexcast::runtime", f"hexcast::{target}"))
    output_of("cmake", "-S", source, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", folder)
    return folder / "top_class"


def build_with_pkg_config(prefix, folder, package="hexcast"):
    description = library(prefix, f"{package}.pc")
    flags = output_of("pkg-config", "--cflags", "--libs", package, env={"PKG_CONFIG_PATH": description.parent})
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-Wl,-rpath,{description.parents[1]}"]
    output_of("cc", EXAMPLE / "top_class.c", *shlex.split(flags), *strict, "-o", folder / "top_class")
    return folder / "top_class"


def check_app(app, command, folder, *flags):
    program = folder / "classifier.hxp"
    hexcast("compile", CLASSIFIER, "-o", program, *flags, binary=command)
    images = np.zeros((3, 1, 28, 28), np.float32)
    images[0, :, 12:20, 2:26] = images[1, :, 2:26, 10:18] = images[2, :, 8:24, 4:24] = 0.8
    np.save(folder / "images.npy", images)
    expected = run_program(program, folder / "images.npy")["output_0"].argmax(axis=1).tolist()
    assert len(set(expected)) > 1
    assert [int(subprocess.check_output([app, program], input=image.tobytes())) for image in images] == expected
    short = subprocess.run([app, program], input=b"short", capture_output=True, check=False)
    assert short.returncode == 1 and b"3136" in short.stderr


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (build_with_cmake, "runtime"),
        (build_with_cmake, "runtime_static"),
        (build_with_cmake, "compiler"),
        (build_with_pkg_config, "hexcast"),
        (build_with_pkg_config, "hexcast-compiler"),
    ],
)
def test_the_example_builds_against_the_installed_library(prefix, tmp_path, build, name):
    check_app(build(prefix, tmp_path, name), prefix / "bin/hexcast", tmp_path)


@needs_emulator
def test_the_installed_library_finds_its_worker(prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", hexcast_json("doctor")["qnn_folder"])
    check_app(build_with_pkg_config(prefix, tmp_path), prefix / "bin/hexcast", tmp_path, *NPU)


def declared_functions(*headers):
    return {name for header in headers for name in re.findall(r"^HX_API [^(;]*?(hx_\w+)\(", header.read_text(), re.M)}


def test_the_shared_libraries_export_the_headers_functions_and_no_more(prefix):
    def exported(name):
        return set(output_of("nm", "-D", "--defined-only", "--format=just-symbols", library(prefix, name)).split())

    headers = set((prefix / "include/hexcast").iterdir())
    of_the_compiler = {
        header for header in headers if header.stem in ("compiler", "compare", "config", "files", "recording")
    }
    of_text = {header for header in headers if header.stem in ("tokenizer", "generate")}
    assert exported("libhexcast-compiler.so") == declared_functions(*headers)
    assert exported("libhexcast-text.so") == declared_functions(*headers - of_the_compiler)
    assert exported("libhexcast.so") == declared_functions(*headers - of_the_compiler - of_text)


def test_the_runtime_is_versioned_and_needs_only_the_c_library(prefix):
    dynamic = output_of("readelf", "-d", library(prefix, "libhexcast.so"))
    assert re.findall(r"soname: \[(.*)\]", dynamic) == ["libhexcast.so.1"]
    assert {"c", "m"} <= set(re.findall(r"Shared library: \[lib(\w+)", dynamic)) <= {"c", "m", "dl", "pthread"}


@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=c11"), ("c++", "-xc++", "-std=c++11")], ids=["c", "c++"])
def test_each_header_stands_alone(prefix, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"there is no {compiler[0]}")
    headers = sorted((prefix / "include/hexcast").iterdir())
    output_of(*compiler, "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{prefix}/include", *headers)


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's packaging tools")
def test_the_debian_package_holds_a_working_installation(tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    package = next(tmp_path.glob("hexcast_*.deb"))
    assert "libc6" in output_of("dpkg-deb", "--field", package, "Depends")
    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    prefix = tmp_path / "root/usr"
    assert os.access(prefix / "bin/hexcast-qnn-worker", os.X_OK)
    check_app(build_with_pkg_config(prefix, tmp_path), prefix / "bin/hexcast", tmp_path)
