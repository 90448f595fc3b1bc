"""A small process that runs one command at a time for the runner, and owns all that the command starts.

It exists for three things that a threaded runner cannot do well: enter namespaces; adopt orphans, so that a child
that calls setsid is still found; and outlive the runner for just long enough to end the command. It is run as a
script, and imports little so as to start quickly.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    import psutil

GRACE_SECONDS = 2.0
MARKER = "EVENTPLAN_RUNNER"
NOTES_DESCRIPTOR = 3
_NO_SANDBOX = 125
_NO_FOLDER = 126
_NO_PROGRAM = 127
# In characters. It must fit in a pipe that no one is reading yet.
_MAX_NOTE = 1000
_RESET_SIGNALS = signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP
_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_PR_SET_CHILD_SUBREAPER = 36
_CLONE_NEWNET = 0x40000000
_PR_SET_NO_NEW_PRIVS = 38
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_LANDLOCK_CREATE = 444
_LANDLOCK_ADD = 445
_LANDLOCK_RESTRICT = 446
# Landlock's rights: to write and truncate a file; and with those, to make, remove, link and rename.
_TO_A_FILE = 1 << 1 | 1 << 14
_TO_A_FOLDER = _TO_A_FILE | 0b11_1111_1111 << 4
# Programs take these for granted.
_DEVICES = "/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts"
_RDONLY = 1
_REMOUNT = 32
_BIND = 4096
_REC = 16384
_SLAVE = 1 << 19


def send(descriptor: int, *message: object) -> None:
    data = marshal.dumps(message)  # type: ignore[arg-type]
    data = len(data).to_bytes(4) + data
    while data:
        data = data[os.write(descriptor, data) :]


def receive(descriptor: int) -> "Any":
    """The next message, or None once the other side is gone."""

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            piece = os.read(descriptor, size - len(data))
            if not piece:
                return b""
            data += piece
        return data

    data = read(int.from_bytes(read(4)))
    return marshal.loads(data) if data else None


def marked(marker: str) -> "list[psutil.Process]":
    """The processes that inherited a marker, and their descendants. A reused process id has no marker."""
    import psutil

    found = []
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get(MARKER, "").startswith(marker) and process.pid != os.getpid():
            try:
                found += [process, *process.children(recursive=True)]
            except psutil.Error:
                continue
    return found


def end_processes(find: "Callable[[], list[psutil.Process]]") -> None:
    """TERM, a grace period, KILL. The search is repeated, since they may fork meanwhile."""
    import psutil

    started = time.monotonic()
    asked: set[psutil.Process] = set()
    while (waited := time.monotonic() - started) < 5 * GRACE_SECONDS:
        alive = False
        for process in {*find(), *asked}:
            try:
                if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                if waited > GRACE_SECONDS:
                    process.kill()
                elif process not in asked:
                    process.terminate()
                asked.add(process)
                alive = True
            except psutil.Error:
                continue
        if not alive:
            return
        time.sleep(0.01)


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def _mount(libc: ctypes.CDLL, source: str, target: str, kind: bytes | None, flags: int, options: str = "") -> None:
    arguments = os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options.encode()
    _check(libc.mount(*arguments), f"cannot mount {'an overlay' if kind else source} at {target}")


def _as_own_user(libc: ctypes.CDLL, flags: int, what: str) -> None:
    user = os.geteuid()
    group = os.getegid()
    _check(libc.unshare(_CLONE_NEWUSER | flags), f"cannot make {what}")
    # The user keeps their own id. The right to mount does not pass to a command.
    for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())


def _leave_the_network(libc: ctypes.CDLL) -> None:
    # In a user namespace even for root, who could otherwise join the host's network again.
    _as_own_user(libc, _CLONE_NEWNET, "a network namespace")
    request = ctypes.create_string_buffer(b"lo".ljust(16, b"\0") + _IFF_UP.to_bytes(2, sys.byteorder), 40)
    _check(libc.ioctl(probe := libc.socket(2, 2, 0), _SIOCSIFFLAGS, request), "cannot bring the loopback up")
    os.close(probe)


def _write_only_in(libc: ctypes.CDLL, paths: "tuple[str, ...]") -> None:
    if libc.syscall(_LANDLOCK_CREATE, None, ctypes.c_size_t(0), 1) < 3:
        raise OSError("`writable` needs Landlock, as in Linux 6.2 and later")
    rules = libc.syscall(_LANDLOCK_CREATE, _TO_A_FOLDER.to_bytes(8, sys.byteorder), ctypes.c_size_t(8), 0)
    for path in (*paths, *filter(os.path.exists, _DEVICES)):
        if not os.path.exists(path):
            os.makedirs(path, exist_ok=True)
        rights = _TO_A_FOLDER if os.path.isdir(path) else _TO_A_FILE
        place = os.open(path, os.O_PATH)
        rule = rights.to_bytes(8, sys.byteorder) + place.to_bytes(4, sys.byteorder)
        _check(libc.syscall(_LANDLOCK_ADD, rules, 1, rule, 0), f"cannot let {path} be written")
    _check(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))), "cannot give up privileges")
    _check(libc.syscall(_LANDLOCK_RESTRICT, rules, 0), "cannot restrict writing")


class _Namespaces:
    """The supervisor steps into each command's mount namespace to start it, and back, as forking Python is slow."""

    def __init__(self, libc: ctypes.CDLL) -> None:
        self._libc = libc
        # Its own namespace and root folder.
        self._home: tuple[int, int] | None = None
        self._is_away = False

    def enter(self, mounts: "list[Any]") -> None:
        libc = self._libc
        if self._home is None:
            try:
                self._home = self._way_back()
            except PermissionError:
                _as_own_user(libc, _CLONE_NEWNS, "a user namespace")
                self._home = self._way_back()
        _check(libc.unshare(_CLONE_NEWNS), "cannot make a mount namespace")
        self._is_away = True
        _mount_all(libc, mounts)

    def leave(self) -> None:
        if self._is_away and self._home:
            self._go_to(*self._home)
        self._is_away = False
        os.chdir("/")

    def _way_back(self) -> tuple[int, int]:
        """It is tried at once, as it takes the same right as mounting does."""
        home = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH)
        self._go_to(*home)
        return home

    def _go_to(self, namespace: int, root: int) -> None:
        _check(self._libc.setns(namespace, _CLONE_NEWNS), "cannot leave a mount namespace")
        # That also leaves a chroot.
        if not os.path.samestat(os.stat("/"), os.fstat(root)):
            os.fchdir(root)
            os.chroot(".")


def _mount_all(libc: ctypes.CDLL, mounts: "list[Any]") -> None:
    _mount(libc, "none", "/", None, _REC | _SLAVE)
    for kind, target, *sources in mounts:
        if not os.path.lexists(target):
            if kind == "optional":
                continue
            is_file = kind == "bind" and not os.path.isdir(sources[0])
            os.makedirs(os.path.dirname(target) if is_file else target, exist_ok=True)
            if is_file:
                open(target, "x").close()
        if kind == "overlay":
            _mount_overlay(libc, target, sources)
        elif kind != "optional" or (os.path.exists(sources[0]) and os.path.realpath(target) == target):
            _mount(libc, sources[0], target, None, _BIND | _REC)
        if kind == "read-only":
            # A namespace may not drop nosuid, nodev or noexec.
            _mount(libc, "none", target, None, _REMOUNT | _BIND | _RDONLY | (os.statvfs(target).f_flag & 0b1110))


def _mount_overlay(libc: ctypes.CDLL, target: str, sources: list[str]) -> None:
    # By descriptor, since the options have no way to quote a path.
    descriptors: list[int] = []
    try:
        descriptors += (os.open(path, os.O_RDONLY) for path in sources)
        work, upper, *lowers = (f"/proc/self/fd/{descriptor}" for descriptor in descriptors)
        options = f"lowerdir={':'.join(lowers)},upperdir={upper},workdir={work},userxattr,volatile"
        _mount(libc, "overlay", target, b"overlay", 0, options)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _refuse(request: "dict[str, Any]", notes: int, code: int, error: BaseException) -> None:
    what = {_NO_SANDBOX: "SandboxError:", _NO_FOLDER: f"ConfigurationError: cannot enter {request['cwd']}:"}.get(code)
    what = what or f"ConfigurationError: cannot run {request['argv'][0]}:"
    os.write(notes, os.fsencode(f"!{what} {getattr(error, 'strerror', None) or error}"[:_MAX_NOTE] + "\n"))


def _become(libc: ctypes.CDLL, request: "dict[str, Any]", copies: "list[tuple[int, int]]", notes: int) -> None:
    """In a forked child: confine it, and exec the command."""
    code = _NO_SANDBOX
    try:
        signal.set_wakeup_fd(-1)
        for number in _RESET_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if not request["interactive"]:
            os.setsid()
        if request["loopback"]:
            _leave_the_network(libc)
        if request["writable"] is not None:
            _write_only_in(libc, request["writable"])
        for copy in copies:
            os.dup2(*copy)
        code = _NO_PROGRAM
        os.execvpe(request["argv"][0], request["argv"], request["env"])
    except BaseException as error:
        _refuse(request, notes, code, error)
    finally:
        os._exit(code)


def _spawn(libc: ctypes.CDLL, request: "dict[str, Any]", output: int, notes: int) -> int:
    copies = [] if request["interactive"] else [(output, 1), (output, 2)]
    if request["notes"]:
        copies.append((notes, NOTES_DESCRIPTOR))
    argv = request["argv"]
    confined = request["loopback"] or request["writable"] is not None
    if sys.platform == "linux" and "/" in argv[0] and not (confined or request["interactive"]):
        actions = [(os.POSIX_SPAWN_DUP2, *copy) for copy in copies]
        return os.posix_spawn(
            argv[0], argv, request["env"], file_actions=actions, setsid=True, setsigdef=_RESET_SIGNALS
        )
    if (child := os.fork()) == 0:
        _become(libc, request, copies, notes)
    return child


def _readable(descriptors: list[int], seconds: float | None) -> list[int]:
    # Not select(), which refuses a descriptor past 1,023, as those of a caller with many open files are.
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(seconds and 1000 * seconds)]


class _Supervisor:
    def __init__(self, requests: int, replies: int) -> None:
        self._requests = requests
        self._replies = replies
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._adopts = sys.platform == "linux" and self._libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        self._namespaces = _Namespaces(self._libc)
        self._wake, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def serve(self) -> None:
        while message := receive(self._requests):
            if message[0] == "run":  # else a stop that came too late
                self._run(message[1])

    def _run(self, request: "dict[str, Any]") -> None:
        output, child_output = os.pipe()
        notes, child_notes = os.pipe()
        child, code = self._start(request, child_output, child_notes)
        os.close(child_output)
        os.close(child_notes)
        streams = {output: "output", notes: "notes"}
        try:
            if child:
                status = self._watch(child, streams, request["stops_own_children"])
                code = -signal.SIGTERM if status is None else os.waitstatus_to_exitcode(status)
        finally:
            self._end_the_rest(request["env"][MARKER])
        while streams:
            ready = _readable(list(streams), 0)
            if not ready:
                break
            self._relay(ready, streams)
        os.close(output)
        os.close(notes)
        send(self._replies, "exit", code)

    def _start(self, request: "dict[str, Any]", output: int, notes: int) -> tuple[int | None, int]:
        """The command's process id; or None, and an exit code that tells how far it got."""
        code = _NO_SANDBOX
        try:
            if request["mounts"] is not None:
                self._namespaces.enter(request["mounts"])
            code = _NO_FOLDER
            os.chdir(request["cwd"])
            code = _NO_PROGRAM
            return _spawn(self._libc, request, output, notes), 0
        except Exception as error:
            _refuse(request, notes, code, error)
            return None, code
        finally:
            self._namespaces.leave()

    def _watch(self, child: int, streams: dict[int, str], stops_own_children: bool) -> int | None:
        """Relay the command's output until it exits, or is to be stopped."""
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            ready = _readable([self._wake, self._requests, *streams], deadline and 0.05)
            self._relay(ready, streams)
            if self._wake in ready:
                os.read(self._wake, 4096)
                pid, status = os.waitpid(child, os.WNOHANG)
                if pid:
                    return status
            if self._requests in ready:
                if not receive(self._requests) or not stops_own_children:
                    break
                # It speaks a protocol, and cancels its own children when it is asked to.
                os.kill(child, signal.SIGTERM)
                deadline = time.monotonic() + 2 * GRACE_SECONDS
        return None

    def _relay(self, ready: list[int], streams: dict[int, str]) -> None:
        for descriptor in streams.keys() & ready:
            if data := os.read(descriptor, 1 << 16):
                send(self._replies, streams[descriptor], data)
            else:
                del streams[descriptor]

    def _reap(self) -> bool:
        """Collect the dead. True if a child is still alive."""
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return False
        return True

    def _end_the_rest(self, marker: str) -> None:
        if self._reap() or not self._adopts:
            import psutil

            descendants = psutil.Process().children
            end_processes(lambda: descendants(recursive=True) + ([] if self._adopts else marked(marker)))
            self._reap()


if __name__ == "__main__":
    sys.path.append(sys.argv[3])
    for _descriptor in sys.argv[1:3]:
        os.set_inheritable(int(_descriptor), False)
    # Takes the lowest free descriptor, so that no pipe gets the number that notes are moved to.
    os.open(os.devnull, os.O_RDONLY)
    try:  # noqa: SIM105
        _Supervisor(int(sys.argv[1]), int(sys.argv[2])).serve()
    except BrokenPipeError:
        pass  # the runner is gone, and so by now is the command
    os._exit(0)
