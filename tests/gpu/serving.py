"""Launches FreeToken and asks it for tokens: python -m tests.gpu.serving OPTION...

Exits 0 if it gave them. Start it in a network namespace of its own, whose loopback it brings up.
"""

import contextlib
import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
import urllib.request

import psutil

PORT = 1919
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
QUESTION = {"model": "", "prompt": "one two " * 40, "max_tokens": 8, "ignore_eos": True}
SAMPLING = {"temperature": 0.8, "top_k": 20, "top_p": 0.9}


def ask(path, body=None, seconds=2):
    data, kind = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{PORT}{path}", data, kind)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return json.load(direct.open(request, timeout=seconds))


def serves(server):
    status = "loading"
    while status == "loading" and server.poll() is None:
        time.sleep(0.5)
        with contextlib.suppress(OSError):
            status = ask("/health")["status"]
    if status != "ok":
        return False
    return ask("/v1/completions", QUESTION | SAMPLING, 600)["usage"]["completion_tokens"] >= 7


with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
assert {name for name, up in psutil.net_if_stats().items() if up.isup} == {"lo"}
server = psutil.Popen(
    [sys.executable, "-m", "freetoken.cli", "serve", f"--port={PORT}", *sys.argv[1:]],
    stdin=subprocess.DEVNULL,
)
try:
    sys.exit(not serves(server))
finally:
    with contextlib.suppress(psutil.Error):
        for process in (*server.children(recursive=True), server):
            with contextlib.suppress(psutil.Error):
                process.kill()
