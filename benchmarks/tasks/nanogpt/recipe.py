"""The model's shape and how it is trained: three presets, any field of which an option overrides."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from ....sandbox import Device
from ...inputs import InputError, unknown
from ...loading import TaskOptions


@dataclass(frozen=True, kw_only=True)
class Training:
    preset: str
    layers: int
    heads: int
    dim: int
    batch: int
    length: int
    steps: int
    warmup: int
    lr: float = 1e-3
    final_lr_fraction: float = 0.1  # where the cosine ends
    beta1: float = 0.9
    beta2: float = 0.99
    weight_decay: float = 0.1
    clip: float = 1.0
    windows: int = 4096  # the most that are scored, evenly spread over the split
    precision: str = "auto"  # of training; `resolve` leaves "fp32" or "bf16". Scoring is always fp32

    @property
    def shape(self) -> dict[str, int]:
        return {"layers": self.layers, "heads": self.heads, "dim": self.dim, "length": self.length}

    @property
    def parameters(self) -> int:
        """In the branches and the position table."""
        return self.dim * (12 * self.layers * self.dim + self.length)


PRESETS = {
    "quick": Training(
        preset="quick", layers=2, heads=4, dim=64, batch=16, length=32, steps=250, warmup=25, lr=7e-3, windows=256
    ),
    "cpu": Training(preset="cpu", layers=4, heads=4, dim=128, batch=12, length=64, steps=2000, warmup=100),
    "gpu": Training(preset="gpu", layers=6, heads=8, dim=512, batch=8, length=256, steps=2000, warmup=200),
}
MAX_PARAMETERS = 100_000_000  # the trained weights must fit in one message from the sandbox
PRECISIONS = ("auto", "fp32", "bf16")
# Inclusive. Integer bounds mark a setting that takes whole numbers only.
RANGES: dict[str, tuple[float, float]] = {
    "layers": (1, 96),
    "heads": (1, 128),
    "dim": (8, 8192),
    "batch": (1, 4096),
    "length": (2, 8192),
    "steps": (1, 1_000_000),
    "warmup": (0, 1_000_000),
    "windows": (1, 1_000_000),
    "lr": (1e-8, 10.0),
    "final_lr_fraction": (0.0, 1.0),
    "beta1": (0.0, 0.9999),
    "beta2": (0.0, 0.99999),
    "weight_decay": (0.0, 10.0),
    "clip": (1e-6, 1e6),
}


def resolve(options: TaskOptions) -> Training:
    """The preset, with the options laid over it and the precision settled for the whole run."""
    name = options.preset or ("gpu" if options.device == "cuda" else "quick")
    if name.lower() not in PRESETS:
        raise unknown("preset", name, PRESETS)
    changes = {key.lower(): _checked(key.lower(), value) for key, value in options.options.items()}
    preset = PRESETS[name.lower()]
    if "steps" in changes:  # a shorter run must not be all warm-up
        changes.setdefault("warmup", min(preset.warmup, changes["steps"] // 10))
    training = replace(preset, **changes)
    if training.dim % training.heads:
        raise InputError(f"Option dim ({training.dim}) must be a multiple of heads ({training.heads}).")
    if training.warmup > training.steps:
        raise InputError(f"Option warmup ({training.warmup}) must not exceed steps ({training.steps}).")
    if training.parameters > MAX_PARAMETERS:
        raise InputError(f"This shape has {training.parameters:,} parameters; the limit is {MAX_PARAMETERS:,}.")
    if training.precision == "auto":
        return replace(training, precision="bf16" if _gains_from_bf16(training, options.device) else "fp32")
    return training


def _checked(key: str, value: Any) -> Any:
    if key == "precision":
        if str(value).lower() not in PRECISIONS:
            raise unknown("precision", str(value), PRECISIONS)
        return value.lower()
    if key not in RANGES:
        raise unknown("option", key, [*RANGES, "precision"])
    low, high = RANGES[key]
    whole = isinstance(low, int)
    if type(value) not in ((int,) if whole else (int, float)) or not low <= value <= high:
        raise InputError(f"Option {key} must be a {'whole ' * whole}number from {low} to {high}, not {value!r}.")
    return value if whole else float(value)


def _gains_from_bf16(training: Training, device: Device) -> bool:
    if device == "cuda":  # the GPU may be visible only inside the sandbox
        return not torch.cuda.is_available() or torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return training.dim >= 64 and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
