"""Opens the back end that was asked for, and tells what this machine offers. Each loads only when it is chosen."""

import logging
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import get_args

from ..hardware import gpus, host_device, usable_cores
from ..protocol import Check, Device, Environment, Sandbox, SandboxError, SandboxKind

DOCKER_SOCKET = Path("/var/run/docker.sock")
_NO_ENGINE = "No Docker engine was found. To use one, install and start Docker, or set DOCKER_HOST."

log = logging.getLogger(__name__)


def open_sandbox(
    kind: SandboxKind, environment: Environment, *, slots: int | None = None, device: Device | None = None
) -> Sandbox:
    """By default the slots fill every GPU or, without any, every core. Close the sandbox after use."""
    if kind not in get_args(SandboxKind):
        raise ValueError(f"Unknown sandbox {kind!r}. Known: {', '.join(get_args(SandboxKind))}.")
    if device not in (None, *get_args(Device)):
        raise ValueError(f"Unknown device {device!r}. Known: {', '.join(get_args(Device))}.")
    if slots is not None and slots < 1:
        raise ValueError(f"A sandbox needs at least one slot, not {slots}.")
    if kind == "ray":
        from .ray import open_ray

        return open_ray(environment, slots, device)
    opener = {"auto": _open_either, "docker": _open_docker, "local": _open_local}[kind]
    return opener(environment, slots, device or host_device())


def _open_local(environment: Environment, slots: int | None, device: Device) -> Sandbox:
    from .local import open_local

    return open_local(environment, slots, device)


def _open_docker(environment: Environment, slots: int | None, device: Device) -> Sandbox:
    if not _docker_may_run():
        raise SandboxError(_NO_ENGINE)
    from .docker import open_docker

    return open_docker(environment, slots, device)


def _open_either(environment: Environment, slots: int | None, device: Device) -> Sandbox:
    try:
        return _open_docker(environment, slots, device)
    except SandboxError as error:
        why_not_docker = error
    try:
        sandbox = _open_local(environment, slots, device)
    except SandboxError as error:
        raise SandboxError(f"No sandbox works on this machine.\nDocker: {why_not_docker}\nLocal: {error}") from error
    if _docker_may_run() or environment.image:
        log.warning("Using the local sandbox, with this Python's packages. %s", why_not_docker)
    return sandbox


def _docker_may_run() -> bool:
    """A look at the places where the SDK looks, which spares importing it."""
    contexts = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    return bool(os.environ.get("DOCKER_HOST")) or sys.platform == "win32" or DOCKER_SOCKET.exists() or contexts.exists()


def diagnose() -> list[Check]:
    """A search needs "local sandbox" or "Docker" to be ok, not both."""
    from .local import isolation_layers

    return [*isolation_layers(), _try_local(), _try_docker(), *_check_gpus()]


def _try_local() -> Check:
    try:
        with closing(_open_local(Environment(), 1, host_device())) as sandbox, sandbox.slot() as slot, slot.spawn({}):
            return Check("local sandbox", True, f"a trial job ran on the {sandbox.device} device")
    except SandboxError as error:
        return Check("local sandbox", False, str(error))


def _try_docker() -> Check:
    if not _docker_may_run():
        return Check("Docker", False, _NO_ENGINE)
    from .docker import engine_version

    try:
        return Check("Docker", True, f"engine {engine_version()} answers")
    except SandboxError as error:
        return Check("Docker", False, f"{error} Start the engine, and check that this user may use it.")


def _check_gpus() -> list[Check]:
    from .local import cuda_build

    try:
        found = gpus()
    except SandboxError as error:
        return [Check("GPUs", False, str(error))]
    if not found:
        return [Check("GPUs", True, f"none; jobs run on {usable_cores()} cores")]
    return [Check("GPUs", True, ", ".join(found)), cuda_build()]
