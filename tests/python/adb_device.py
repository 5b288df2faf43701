"""A stand-in for a phone: it speaks the ADB protocol on loopback, and really runs the commands of `adb shell`.

The protocol is described in protocol.txt and shell_protocol.h of Android's adb sources.
"""

import contextlib
import itertools
import os
import signal
import socket
import struct
import subprocess
import threading

HEADER = struct.Struct("<4sIIIII")  # command, two arguments, length, checksum, the command's complement
SHELL_HEADER = struct.Struct("<BI")  # kind, length
STDIN, STDOUT, STDERR, EXIT, CLOSE_STDIN = range(5)
VERSION, MAX_PAYLOAD = 0x01000001, 1 << 18
BANNER = b"device::ro.product.name=standin;ro.product.model=standin;ro.product.device=standin;features=shell_v2"
AUTH_TOKEN = 1


class Shell:
    """One `adb shell COMMAND`."""

    def __init__(self, connection, ids, command):
        self.connection, self.ids, self.pending = connection, ids, b""
        self.may_write = threading.Semaphore()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            ["sh", "-c", command], env=connection.device.env, cwd="/", bufsize=0, start_new_session=True, **pipes
        )
        threading.Thread(target=self.finish, daemon=True).start()

    def send(self, kind, data):
        if self.may_write.acquire(timeout=30):
            self.connection.send(b"WRTE", *self.ids, SHELL_HEADER.pack(kind, len(data)) + data)

    def forward(self, kind, stream):
        while data := stream.read(MAX_PAYLOAD // 2):
            self.send(kind, data)

    def finish(self):
        with self.process:
            errors = threading.Thread(target=self.forward, args=(STDERR, self.process.stderr), daemon=True)
            errors.start()
            self.forward(STDOUT, self.process.stdout)
            errors.join()
        self.send(EXIT, bytes([self.process.returncode % 256]))
        self.connection.send(b"CLSE", *self.ids)

    def receive(self, data):
        self.pending += data
        while len(self.pending) >= SHELL_HEADER.size:
            kind, length = SHELL_HEADER.unpack_from(self.pending)
            if len(self.pending) < (end := SHELL_HEADER.size + length):
                return
            body, self.pending = self.pending[SHELL_HEADER.size : end], self.pending[end:]
            with contextlib.suppress(BrokenPipeError, ValueError):  # the command has ended
                if kind == STDIN:
                    self.process.stdin.write(body)
                elif kind == CLOSE_STDIN:
                    self.process.stdin.close()

    def hang_up(self):
        self.may_write.release(1 << 20)
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGHUP)


class Connection:
    def __init__(self, device, link):
        self.device, self.link, self.shells = device, link, {}
        self.lock, self.ids = threading.Lock(), itertools.count(1)

    def send(self, command, first, second, data=b""):
        complement = int.from_bytes(command, "little") ^ 0xFFFFFFFF
        with self.lock, contextlib.suppress(OSError):
            self.link.sendall(HEADER.pack(command, first, second, len(data), 0, complement) + data)

    def handle(self, command, theirs, ours, data):
        if command == b"CNXN" and self.device.authorized:
            self.send(b"CNXN", VERSION, MAX_PAYLOAD, BANNER)
        elif command == b"CNXN" or (command == b"AUTH" and theirs == 2):  # a signature; then the key goes unanswered
            self.send(b"AUTH", AUTH_TOKEN, 0, bytes(20))
        elif command == b"OPEN" and data.startswith(b"shell,v2"):
            ours = next(self.ids)
            self.send(b"OKAY", ours, theirs)
            self.shells[ours] = Shell(self, (ours, theirs), data.rstrip(b"\0").split(b":", 1)[1])
        elif command == b"OPEN":
            self.send(b"CLSE", 0, theirs)
        elif command == b"WRTE" and ours in self.shells:
            self.shells[ours].receive(data)
            self.send(b"OKAY", ours, theirs)
        elif command == b"OKAY" and ours in self.shells:
            self.shells[ours].may_write.release()
        elif command == b"CLSE" and ours in self.shells:
            self.shells.pop(ours).hang_up()

    def serve(self):
        with self.link, self.link.makefile("rb") as stream, contextlib.suppress(OSError):
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                command, theirs, ours, length, _, _ = HEADER.unpack(header)
                data = stream.read(length)
                self.device.bytes_received += length
                if self.device.unplug_when(data):
                    break
                self.handle(command, theirs, ours, data)
        for shell in self.shells.values():
            shell.hang_up()


class AdbDevice:
    """`env` is the environment of its shell. The cable is pulled at the first message that `unplug_when` picks."""

    def __init__(self, env, authorized=True):
        self.env, self.authorized = env, authorized
        self.bytes_received = 0
        self.unplug_when = lambda data: False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.serial = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                link = self.listener.accept()[0]
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=Connection(self, link).serve, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
