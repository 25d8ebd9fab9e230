"""A real Docker engine for tests, private to them and with no registry.

    with running_engine() as engine:
        subprocess.run([..., "--sandbox", "docker"], env=os.environ | engine.variables)

The engine has its own network namespace, socket and data. Its default base image is made from this Python and the
packages that jobs need, so the product builds its real Dockerfile on it, offline. All is cached under ~/.cache.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import metadata
from itertools import count
from pathlib import Path

import docker
from filelock import FileLock, Timeout
from packaging.requirements import Requirement
from prerequisites import unavailable
from waiting import eventually

from cliffguard.sandbox.backends.image import BASE_IMAGE

CACHE = Path.home() / ".cache" / "cliffguard-tests" / "docker"
DEBIAN_PACKAGES = ("docker.io", "containerd", "runc", "tini")
PYTHON_PACKAGES = ("torch", "numpy", "einops", "safetensors", "scipy", "pip")
NO_NETWORK = ("--iptables=false", "--ip6tables=false", "--bridge=none", "--ip-masq=false", "--ip-forward=false")


class Engine:
    def __init__(self, programs, data, scratch):
        self.programs, self.data, self.scratch = programs, data, scratch
        self.variables = {"DOCKER_HOST": f"unix://{scratch}/docker.sock"}
        self.process = None

    def client(self):
        return closing(docker.DockerClient(self.variables["DOCKER_HOST"], timeout=300))

    def containers(self):
        with self.client() as client:
            return client.api.containers(all=True)

    def start(self):
        (self.scratch / "daemon.json").write_text(f'{{"deprecated-key-path": "{self.scratch}/key.json"}}')
        places = {"data-root": self.data, "exec-root": self.scratch / "run", "pidfile": self.scratch / "pid"}
        places |= {"host": self.variables["DOCKER_HOST"], "config-file": self.scratch / "daemon.json"}
        command = ["setpriv", "--pdeathsig", "TERM", "unshare", "--net", "--mount", "sh", "-c"]
        # A private /run keeps it apart from any containerd that the machine runs.
        command += ['mount -t tmpfs tmpfs /run && exec dockerd "$@"', "sh", *NO_NETWORK]
        command += [f"--{name}={value}" for name, value in places.items()]
        path = f"{self.programs}/usr/sbin:{self.programs}/usr/bin:{os.environ['PATH']}"
        with (self.scratch / "log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={"PATH": path}, start_new_session=True)
        eventually(lambda: self.process.poll() is not None or self._answers(), pause=0.1)
        if self.process.poll() is not None:
            unavailable(f"A Docker engine cannot start here: {(self.scratch / 'log').read_text()[-500:]}")

    def _answers(self):
        with suppress(docker.errors.DockerException, OSError), self.client():
            return True
        return False

    def stop(self):
        self.process.terminate()
        self.process.wait(60)


@contextmanager
def running_engine():
    """Skips the test, saying why, on a machine that cannot run one."""
    if sys.platform != "linux" or os.geteuid() != 0:
        unavailable("Starting a Docker engine needs root on Linux.")
    if missing := [tool for tool in ("apt-get", "dpkg", "unshare", "setpriv") if not shutil.which(tool)]:
        unavailable(f"Fetching and starting a Docker engine needs {', '.join(missing)}.")
    CACHE.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="engine")))
        engine = Engine(_fetch_programs(), stack.enter_context(_free_data_folder()), scratch)
        stack.callback(engine.stop)
        engine.start()
        _ensure_base_image(engine)
        yield engine


def _fetch_programs():
    programs = CACHE / "programs"
    with FileLock(CACHE / "programs.lock"), tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if programs.exists():
            return programs
        download = f"apt-get download {' '.join(DEBIAN_PACKAGES)}"
        script = f'({download} || (apt-get update && {download})) && for p in *.deb; do dpkg -x "$p" root; done'
        result = subprocess.run(script, shell=True, cwd=folder, capture_output=True, text=True)
        if result.returncode:
            unavailable(f"Debian's Docker packages cannot be fetched: {result.stderr[-300:]}")
        return Path(folder, "root").rename(programs)


@contextmanager
def _free_data_folder():
    """Engines that run at once cannot share one."""
    for number in count():
        with suppress(Timeout):
            lock = FileLock(CACHE / f"data{number}.lock").acquire(blocking=False)
            break
    with lock:
        yield CACHE / f"data{number}"


def _ensure_base_image(engine):
    distributions = _with_dependencies(PYTHON_PACKAGES)
    versions = sorted(f"{each.name}=={each.version}" for each in distributions)
    digest = hashlib.sha256(repr([BASE_IMAGE, sys.version, versions, Path(__file__).read_text()]).encode()).hexdigest()[
        :12
    ]
    with engine.client() as client:
        if client.api.images(f"base:{digest}"):
            return
        for stale in client.images.list():
            client.images.remove(stale.id, force=True)
        with subprocess.Popen(_tar_command(distributions, engine.scratch), stdout=subprocess.PIPE) as tar:
            chunks = iter(lambda: tar.stdout.read(1 << 20), b"")
            client.api.import_image_from_stream(chunks, "base", digest, changes=["ENV PIP_NO_INDEX=1"])
        assert tar.returncode == 0
        client.api.tag(f"base:{digest}", *BASE_IMAGE.split(":"))


def _with_dependencies(names):
    found, waiting = {}, [Requirement(name) for name in names]
    while waiting:
        wanted = waiting.pop()
        distribution = metadata.distribution(wanted.name)
        if distribution.name not in found:
            found[distribution.name] = distribution
            extras = [{"extra": extra} for extra in ("", *wanted.extras)]
            needs = map(Requirement, distribution.requires or ())
            waiting += [need for need in needs if not need.marker or any(map(need.marker.evaluate, extras))]
    return list(found.values())


def _tar_command(distributions, scratch):
    """Packs a root in which this Python lies under /usr/local, with a shell and the libraries that both load."""
    stdlib, python = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    library = f"usr/local/lib/{stdlib.name}"
    links = {"usr/local/bin/python3": python, "bin/sh": Path("/bin/sh")}
    links |= {f"{library}/{entry.name}": entry for entry in stdlib.iterdir() if not entry.name.endswith("-packages")}
    # Debian's Python looks in dist-packages.
    packages = f"{library}/{'dist' if sys.base_prefix == '/usr' else 'site'}-packages"
    for distribution in distributions:
        tops = {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}
        links |= {f"{packages}/{top}": distribution.locate_file(top) for top in tops}
    binaries = [python, "/bin/sh", *stdlib.glob("lib-dynload/*.so")]
    binaries += metadata.distribution("torch").locate_file("torch/lib").glob("libtorch_cpu.so")
    loaded = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    for file in map(Path, set(re.findall(r"(/\S+) \(0x", loaded))):
        if not file.is_relative_to(sys.prefix):
            links[str(file).lstrip("/") if file.name.startswith("ld-") else f"usr/lib/{file.name}"] = file
    root = scratch / "root"
    for name, target in links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    (root / "tmp").mkdir()
    unused = ["torch/include", "torch/test", "scipy/*/tests", "numpy/*/tests", f"{stdlib.name}/test", "config-3*"]
    unused += ["torch/bin/*[tT]est*", "torch/bin/protoc*", "*.opt-?.pyc", "sitecustomize.py"]
    excluded = [f"--exclude={pattern}" for pattern in unused]
    return ["tar", "--create", "--dereference", *excluded, "-C", root, "."]
