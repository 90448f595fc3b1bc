"""Start Python processes as forks of one that has done its imports, which are most of a short command's time.

A fork is a real process, with the caller's folder, environment and streams. Signals sent to the caller do not reach it.
"""

import atexit
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

enabled = True

# These two run outside pytest. The caller loads next to nothing, as it starts once for each command.
CALLER = """
import _socket, marshal, posix, sys
line = _socket.socket(_socket.AF_UNIX)
line.connect(sys.argv[1])
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
line.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
line.sendall(marshal.dumps((sys.argv[2], sys.argv[3:], posix.getcwd(), posix.environ)))
line.shutdown(_socket.SHUT_WR)
code = int(line.recv(16))
if code < 0:
    posix.kill(posix.getpid(), -code)
posix._exit(code)
"""
SERVER = """
import gc, importlib, marshal, os, select, signal, socket, sys

def serve(address, *modules):
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as door:
        os.write(1, b"ready\\n")
        # The input closes when the tests end, however they do.
        while 0 not in select.select([0, door], [], [])[0]:
            with door.accept()[0] as line:
                if not os.fork():
                    return become_the_command(line)
    sys.exit()

def become_the_command(line):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if command := os.fork():
        line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))
        os._exit(0)
    for number, stream in enumerate(socket.recv_fds(line, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with line.makefile("rb") as request:
        script, sys.argv[1:], folder, environment = marshal.loads(request.read())
    os.chdir(folder)
    os.environ.clear()
    os.environb.update(environment)
    return script

exec(serve(*sys.argv[1:]), {"__name__": "__main__"})
"""


def python(script, modules, env):
    """A command like `python -c script`, to be run with `env`, in which `modules` are already imported."""
    if not enabled:
        return [sys.executable, "-c", script]
    # Python reads these only as it starts, so each set of them has its own server.
    at_start = frozenset(item for item in env.items() if item[0].startswith(("PYTHON", "LANG", "LC_", "TZ")))
    return [sys.executable, "-ISc", CALLER, _server(modules, at_start), script]


@cache
def _server(modules, at_start):
    folder = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path must be short.
    address = str(Path(folder.name, "socket"))
    server = subprocess.Popen(
        [sys.executable, "-c", SERVER, address, *modules],
        cwd=folder.name,
        env={"PATH": os.environ["PATH"], **dict(at_start)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    atexit.register(folder.cleanup)
    atexit.register(server.stdin.close)
    assert (said := server.stdout.readline()) == b"ready\n", said + server.communicate()[0]
    return address
