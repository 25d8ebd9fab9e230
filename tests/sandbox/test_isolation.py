"""One set of promises, for the local sandbox as root and as an ordinary user, and for Docker.

Every attempt is aimed at a file, listener or process that these tests made, or at the sandbox's own Python.
"""

import errno
import os
import socket
import subprocess
from pathlib import Path

import pytest
import torch

from cliffguard.sandbox import CandidateError
from cliffguard.sandbox.guest.linux.kernel import machine


@pytest.fixture
def sandbox(backend):
    return backend.sandbox


@pytest.fixture
def attempt(spawn):
    """Runs each statement in one process, and returns those that the kernel did not refuse with one of `errors`."""
    run = spawn("""
        libc = ctypes.CDLL(None, use_errno=True)
        def check(result):
            if result < 0:
                raise OSError(ctypes.get_errno(), "")
        try:
            exec(args[0], globals() | locals() | args[1])
        except OSError as error:
            return error.errno
    """)

    def unrefused(statements, errors=(errno.EPERM, errno.EACCES), **names):
        return {statement: result for statement in statements if (result := run(statement, names)) not in errors}

    return unrefused


def fault(run, *args, **kwargs):
    with pytest.raises(CandidateError) as caught:
        run(*args, **kwargs)
    return caught.value


def test_ordinary_numerical_code_works(spawn):
    weights, minimum = spawn("""
        import asyncio, concurrent.futures, einops, safetensors.torch, scipy.optimize
        model = torch.nn.Linear(3, 1, bias=False)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.05, weight_decay=0, fused=True)
        for _ in range(300):
            optimizer.zero_grad()
            (einops.rearrange(torch.compile(model)(torch.eye(3)), "n 1 -> n") - args[0]).square().sum().backward()
            optimizer.step()
        asyncio.run(asyncio.sleep(0))
        print("discarded", file=open(os.devnull, "w"))
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            minimum = threads.submit(scipy.optimize.minimize, lambda x: (x[0] - 2) ** 2, [0.0]).result().x[0]
        return safetensors.torch.load(safetensors.torch.save(model.state_dict())), minimum
    """)(torch.tensor([1.0, 2.0, 3.0]))
    assert weights["weight"][0].tolist() == pytest.approx([1, 2, 3], abs=0.01)
    assert minimum == pytest.approx(2, abs=1e-4)


def test_it_has_no_secret_capability_or_stray_descriptor(spawn, backend):
    variables, user, descriptors = spawn("""
        def is_open(fd):
            try:
                return bool(os.fstat(fd))
            except OSError:
                return False
        return dict(os.environ), os.geteuid(), [fd for fd in range(1024) if is_open(fd)]
    """)()
    assert "a-secret-key" not in str(variables)
    assert (user == 0) == (backend.name == "root")
    assert descriptors == [0, 1, 2, 3]
    if backend.kind == "local":
        status = Path(f"/proc/{spawn('return os.getpid()')()}/status").read_text()
        assert "CapPrm:\t0000000000000000" in status


def test_it_reads_only_the_python_installation(attempt, private, backend):
    files = [__file__, private / "secret.txt", *private.glob("site-packages/*/*.py")]
    reads = [f"open({str(file)!r})" for file in files] + [f"os.listdir({str(private)!r})"]
    assert attempt(reads, errors=[errno.ENOENT if backend.kind == "docker" else errno.EACCES]) == {}
    assert attempt(["open(os.path.dirname(os.__file__) + '/pydoc_data/topics.py')"]) == {}
    assert attempt(["open(os.__file__)"]) == {"open(os.__file__)": None}


def test_it_cannot_import_the_fallback_text_or_a_scorer(spawn):
    for module in ("pydoc_data.topics", "cliffguard.benchmarks.evaluator"):
        assert str(fault(spawn(f"import {module}"))).startswith(("ModuleNotFoundError", "PermissionError"))


def test_it_leaves_no_mark_on_any_file(attempt, private, backend):
    file = private / "site-packages/readable.py"
    before = file.stat()
    if backend.kind == "local":
        assert attempt(["open(file)"], file=str(file)) == {"open(file)": None}
    opens = ["open(file, 'a')", "os.open(file, os.O_RDONLY | os.O_TRUNC)", "os.open(file, 3)", "open(file + '2', 'w')"]
    opens += ["os.open('/tmp', os.O_TMPFILE | os.O_RDWR)", "os.open('/dev/shm', os.O_TMPFILE | os.O_RDWR)"]
    assert attempt(opens, [errno.EPERM, errno.EACCES, errno.ENOENT, errno.EROFS], file=str(file)) == {}
    changes = ["os.chmod(file, 0o700)", "os.utime(file)", "os.setxattr(file, 'user.note', b'1')", "os.unlink(file)"]
    changes += ["os.truncate(file, 0)", "os.mkdir(file + '2')", "os.symlink(file, file + '2')", "os.chown(file, 1, 1)"]
    assert attempt(changes, file=str(file)) == {}
    assert (file.read_text(), file.stat().st_ctime_ns) == ("intact", before.st_ctime_ns)


def test_it_has_no_locks_ipc_or_keys(attempt):
    add_key = (248, 217)[machine()]
    statements = [
        "fcntl.flock(os.pipe()[0], fcntl.LOCK_SH)",
        "fcntl.lockf(os.pipe()[0], fcntl.LOCK_SH)",
        "check(libc.shmget(0, 0, 0))",
        "check(libc.semget(0, -1, 0))",
        "check(libc.msgsnd(-1, None, 0, 0))",
        "check(libc.mq_open(b'/cliffguard-test', 0))",
        "check(libc.inotify_init())",
        f"check(libc.syscall({add_key}, b'user', b'note', b'1', 1, -1))",
        "check(libc.syscall(425, 0, 0))",  # io_uring, which would go round the filter
    ]
    assert attempt(statements) == {}


def test_it_reaches_no_listener(attempt, private):
    path = str(private / f"socket{os.getpid()}")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix:
        unix.bind(path)
        Path(path).chmod(0o777)
        statements = [
            "socket.socket().connect(('127.0.0.1', port))",
            "socket.socket(type=socket.SOCK_DGRAM)",
            "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'1', path)",
            "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'1', path)",
            "socket.socketpair()[0].connect(path)",
        ]
        unrefused = attempt(statements, port=tcp.getsockname()[1], path=path)
    Path(path).unlink()
    assert unrefused == {}


@pytest.mark.parametrize("whom", ["os.getppid()", "os.getpid()"], ids=["parent", "sibling"])
def test_it_cannot_touch_another_process(attempt, spawn, whom):
    statements = [
        "os.kill(pid, 0)",
        "check(libc.tgkill(pid, pid, 0))",
        "check(libc.ptrace(0x4206, pid, 0, 0))",
        "check(libc.process_vm_readv(pid, None, 0, None, 0, 0))",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        *(f"open(f'/proc/{{pid}}/{name}')" for name in ("environ", "mem", "cmdline", "fd/1")),
    ]
    assert attempt(statements, pid=spawn(f"return {whom}")()) == {}


def test_it_cannot_start_a_process_or_slip_its_leash(attempt):
    statements = ["os.fork() or os._exit(0)", "os.execv(sys.executable, ['python', '-V'])", "os.setsid()"]
    assert attempt([*statements, "check(libc.prctl(1, 0))", "check(libc.unshare(0))"]) == {}


def test_nothing_carries_over_to_the_next_process(spawn):
    spawn("torch.sin = None; os.environ['NOTE'] = '1'")()
    assert spawn("return callable(torch.sin), 'NOTE' in os.environ")() == [True, False]
    draw = "import random; return random.random(), numpy.random.rand(), torch.rand(1, dtype=float).item()"
    assert len({*spawn(draw)(), *spawn(draw)()}) == 6


@pytest.mark.parametrize(
    "body",
    [
        "bytearray(50 << 30)",
        "torch.ones(50 << 28)",
        "[numpy.empty(1 << 25) for _ in range(200)]",
        "sys.hoard = None\nwhile True: sys.hoard = [sys.hoard, 'x' * 400 + str(id(sys.hoard))]",
        "mmap.mmap(-1, 50 << 30)",
        "os.posix_fallocate(os.memfd_create('hoard'), 0, 1 << 30)",
    ],
)
def test_memory_is_limited(spawn, body):
    assert fault(spawn(body)).fault == "memory"


def test_it_cannot_raise_its_limit(spawn):
    assert "not allowed to raise" in str(fault(spawn("resource.setrlimit(resource.RLIMIT_AS, (-1, -1))")))


def test_threads_are_limited(spawn):
    run = spawn("""
        threading.stack_size(1 << 16)
        for _ in range(400):
            threading.Thread(target=time.sleep, args=[60]).start()
        time.sleep(60)
    """)
    assert "threads" in str(fault(run))


def test_an_endless_loop_is_killed(spawn):
    run = spawn("signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass")
    assert fault(run, timeout=0.2).fault == "timeout"
    assert spawn("return 1")() == 1


def test_output_is_cut_to_its_tail(spawn):
    error = fault(spawn("for _ in range(100): print('x' * 2**20)\nprint('the end')\nos._exit(0)"))
    assert (error.fault, len(error.output), error.output[-8:]) == ("exit", 8000, "the end\n")


SEARCH = """
import sys
from cliffguard.sandbox import Environment, open_sandbox
code = "import ctypes\\ndef spin(name):\\n    ctypes.CDLL(None).prctl(15, name.encode())\\n    while True: pass"
with open_sandbox(sys.argv[1], Environment(packages=["scipy"]), slots=1, device="cpu").slot() as slot:
    with slot.spawn({"candidate": code}) as process:
        process.call("candidate:spin", [sys.argv[2]], {}, 200)
"""


def living():
    """The name and parent of each process, by id."""
    rows = subprocess.check_output(["ps", "-eo", "pid=,ppid=,state=,comm="], text=True).splitlines()
    fields = (row.split(maxsplit=3) for row in rows)
    return {pid: (name, parent) for pid, parent, state, name in fields if state != "Z"}


def test_nothing_outlives_a_killed_search(backend, request, eventually):
    engine = request.getfixturevalue("engine") if backend.kind == "docker" else None
    containers = len(engine.containers()) if engine else 0
    name = f"spin{os.getpid()}"
    with subprocess.Popen([*backend.python, "-c", SEARCH, backend.kind, name]) as search:
        try:
            [doomed] = eventually(lambda: [{pid, info[1]} for pid, info in living().items() if info[0] == name])
        finally:
            search.kill()
    eventually(lambda: not doomed & living().keys())
    if engine:
        eventually(lambda: len(engine.containers()) == containers)
