"""Qualcomm's libraries, laid out as ExecuTorch expects an SDK, with recorder.c in place of libQnnHtp.so."""

import ctypes
import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

from bench import BUILD, ROOT, cache

SOC, VTCM_MB = "SA8797", 8
TARGET = ["--soc", SOC, "--vtcm-mb", str(VTCM_MB)]
LIBRARY_FOLDER = "lib/x86_64-linux-clang"
LIBRARIES = cache.CACHE / "recording-sdk" / LIBRARY_FOLDER


@functools.cache
def wheel() -> Path:
    found = next(ROOT.glob(".venv/lib/*/site-packages/onnxruntime_qnn"), None)
    if not found:
        sys.exit("Qualcomm's libraries are missing: run `make setup`")
    return found.resolve()


def version() -> list[str]:
    return [path.name for path in wheel().parent.glob("onnxruntime_qnn-*.dist-info")]


def environment() -> dict[str, str]:
    """For a process that loads the recorder. It also needs `recording_to`."""
    targets = {path.name: path for path in (*wheel().glob("*.so"), BUILD / "recorder/libQnnHtp.so")}

    def lay_out(_: Path) -> None:
        LIBRARIES.mkdir(parents=True)
        for name, target in targets.items():
            (LIBRARIES / name).symlink_to(target)

    return os.environ | {
        "QNN_SDK_ROOT": str(cache.folder("recording-sdk", cache.key_of(targets), lay_out)),
        "LD_LIBRARY_PATH": f"{LIBRARIES}:{wheel()}.libs",
        "RECORDER_REAL": str(wheel() / "libQnnHtp.so"),
        "OMP_NUM_THREADS": "1",
    }


def recording_to(record: Path) -> dict[str, str]:
    record.write_text("")
    return {"RECORDER_FILE": str(record)}


def recorded_cycles(record: Path) -> int:
    return sum(map(int, re.findall(r"^cycles (\d+)", record.read_text(), re.M)))


def show_to_executorch() -> None:
    """ExecuTorch downloads an SDK unless one is named. Its quantizer needs no recorder."""

    def lay_out(root: Path) -> None:
        (root / "lib").mkdir()
        (root / LIBRARY_FOLDER).symlink_to(wheel())

    os.environ.setdefault("QNN_SDK_ROOT", str(cache.folder("plain-sdk", cache.key_of(str(wheel())), lay_out)))


def import_executorch() -> Any:
    """Gives its Qualcomm utilities, set up to compile through the recorder."""
    ctypes.CDLL(str(LIBRARIES / "libQnnHtp.so"))  # it asks by bare name, and gets the first that was loaded
    from executorch.backends.qualcomm.serialization import qc_schema
    from executorch.backends.qualcomm.utils import utils

    qc_schema._soc_info_table[qc_schema.QcomChipset[SOC]].htp_info.vtcm_size_in_mb = VTCM_MB  # it has no option
    return utils
