"""Stand-ins for --device: a board behind a real sshd, and a phone behind the real adb client, both on loopback.

The far side is this machine, with a few commands replaced to make it look like a phone or a board.
"""

import contextlib
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from adb_device import AdbDevice
from harness import ROOT, hexcast, load_tensors, wait_until

AWKWARD = """it's "$(exit)" `x` é=;&*"""
ARM_LIBRARY = b"\x7fELF".ljust(18, b"\0") + b"\xb7\0"
SYSTEM_PATH = "/usr/bin:/bin"
NO_DOWNLOADS = {"QNN_SDK_ROOT": "", "PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@contextlib.contextmanager
def serving(command, port, **options):
    def listens():
        assert server.poll() is None, f"{command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as server:
        try:
            wait_until(listens)
            yield
        finally:
            server.terminate()


@dataclass
class Device:
    root: Path
    address: str = ""
    host_env: dict = field(default_factory=dict)
    system_path: str = SYSTEM_PATH

    @property
    def folder(self):
        return self.root / AWKWARD.replace(";", "")

    @property
    def env(self):
        return {"PATH": f"{self.root}/bin:{self.system_path}", "HOME": str(self.root)}

    def replace_command(self, name, body):
        write_script(self.root / "bin" / name, body)

    def pose_as(self, chip, android=""):
        self.replace_command("getprop", f"case $1 in ro.soc.model) echo {chip};; *release) echo {android};; esac")

    def pose_as_arm(self, launcher='exec qemu-aarch64 -L /usr/aarch64-linux-gnu "$@"'):
        """hexcast starts the runner through env, so that is where QEMU comes in."""
        self.replace_command("uname", "echo aarch64")
        self.replace_command("env", f'while [ "$1" != "${{1#*=}}" ]; do export "$1"; shift; done; {launcher}')

    def hexcast(self, *arguments, **options):
        flags = ["--device", self.address, "--device-dir", self.folder]
        return hexcast(*arguments, *flags, env=self.host_env | NO_DOWNLOADS, **options)

    def json(self, *arguments, **options):
        return json.loads(self.hexcast(*arguments, "--json", **options).stdout)

    def failure(self, *arguments):
        return self.json(*arguments, status=1)["error"]["message"]

    def run(self, program, data, *flags):
        result = self.root / f"{AWKWARD}.out"
        self.hexcast("run", program, "--input", data, "-o", result, *flags)
        return load_tensors(result)["output_0"]

    def pushes(self, *arguments):
        return re.findall(r"^Pushing the (.*)", self.hexcast(*arguments, "--verbose").stderr, re.MULTILINE)


@pytest.fixture
def board(tmp_path):
    """A Linux machine behind an sshd that accepts one key, made for this test."""
    device, port = Device(tmp_path), free_port()
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host_key.pub').read_text()}")
    (tmp_path / ".bashrc").write_text("echo Welcome to this board\n")
    client = f"-F none -i {tmp_path}/user_key -oIdentitiesOnly=yes -oIdentityAgent=none -oBatchMode=yes"
    write_script(
        tmp_path / "client" / "ssh",
        f'exec {shutil.which("ssh")} {client} -oUserKnownHostsFile={tmp_path}/known_hosts "$@"',
    )
    device.address = f"ssh:{getpass.getuser()}@127.0.0.1:{port}"
    device.host_env = {"PATH": f"{tmp_path}/client:{os.environ['PATH']}", "USER": ""}

    sshd = Path(shutil.which("sshd", path=f"/usr/sbin:{ROOT}/.venv/openssh/usr/sbin") or pytest.fail("sshd is missing"))
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host_key",
        "AuthorizedKeysFile": tmp_path / "user_key.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",
        "PidFile": "none",
        "LogLevel": "ERROR",
        "SetEnv": " ".join(f"{name}={value}" for name, value in device.env.items()),
    }
    for helper in ("Session", "Auth"):  # programs of their own from OpenSSH 9.8 and 10.0
        if (path := sshd.parents[1] / "lib" / "openssh" / f"sshd-{helper.lower()}").exists():
            settings[f"Sshd{helper}Path"] = path
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # an empty folder that it insists on
    with serving(
        [sshd, "-D", "-e", "-f", os.devnull, *(f"-o{name}={value}" for name, value in settings.items())], port
    ):
        yield device


class Phone(Device):
    """What is behind an adb server of the test's own, which looks for no other device. It has Android's shell and
    tools, which are mksh and toybox, and no others."""

    def __init__(self, root):
        self.port, self.plugged = free_port(), []
        adb_env = {"ADB_EMU": "0", "ADB_MDNS": "0", "ADB_USB": "0", "HOME": str(root), "TMPDIR": str(root)}
        adb_env |= {"ADB_SERVER_SOCKET": f"tcp:{self.port}", "ANDROID_ADB_SERVER_PORT": str(self.port)}
        super().__init__(root, "adb", adb_env | {"ANDROID_USER_HOME": str(root)}, f"{root}/system")
        (root / "system").mkdir()
        tools = dict.fromkeys(subprocess.check_output(["toybox"], text=True).split(), "toybox")
        for name, program in (tools | {"sh": "mksh", "tr": "tr"}).items():  # Debian builds toybox without tr
            (root / "system" / name).symlink_to(shutil.which(program))

    def plug_in(self, authorized=True):
        device = AdbDevice(self.env, authorized)
        self.plugged.append(device)
        options = {"env": os.environ | self.host_env, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(["adb", "connect", device.serial], **options) as connecting:
            listed = f"{device.serial}\t{'device' if authorized else 'unauthorized'}"
            wait_until(lambda: listed in subprocess.check_output(["adb", "devices"], env=options["env"], text=True))
            connecting.terminate()
        return device


@pytest.fixture
def phone(tmp_path, monkeypatch):
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)
    device = Phone(tmp_path)
    with serving(["adb", "nodaemon", "server"], device.port, env=os.environ | device.host_env):
        yield device
    for plugged in device.plugged:
        plugged.close()


@pytest.fixture(params=["board", "phone"])
def device(request):
    device = request.getfixturevalue(request.param)
    if request.param == "phone":
        device.plug_in()
    return device
