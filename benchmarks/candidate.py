"""The trusted side's handle on a candidate that runs in the sandbox."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from ..sandbox import CandidateError, Process, SandboxError, Slot
from .findings import Finding, Invalid
from .secret import keyed_generator, user_secret
from .turns import giving_way

if TYPE_CHECKING:
    import numpy as np

Split = Literal["validation", "test"]


class Candidate:
    """Calls functions in one sandboxed process, where the candidate's code is the module `candidate`.

    The process learns neither `seed` nor `split`, unless the scorer passes them.
    """

    def __init__(
        self,
        slot: Slot,
        code: str,
        seed: int,
        split: Split,
        timeout: float,
        allow_nonfinite: bool = False,
        secret: str | None = None,
        translate: Callable[["Candidate"], str] | None = None,
        translation: str = "",
    ) -> None:
        """`secret` is the user's unless given. `translate` is called only if no `translation` is given."""
        self.code = code
        self.seed = seed
        self.split: Split = split
        self.device = slot.device
        self.timeout = timeout  # for all calls of this process together
        self.seconds = 0.0  # in which it could run during its calls so far, by the trusted side's clock
        self.faults: list[Exception] = []  # raised by calls here or on fresh handles, even if the caller caught them
        self._allow_nonfinite = allow_nonfinite
        self._slot = slot
        self._secret = secret
        self._generator = self._lazy_generator(split)
        self._translate = translate
        self._translation = translation
        self._original = self  # the handle that keeps the translation, for all that were made from it
        self._spawn: Callable[[], AbstractContextManager[Process]] = lambda: slot.spawn({"candidate": code})
        self._process: Process | None = None
        self._cleanup = ExitStack()

    @property
    def rng(self) -> "np.random.Generator":
        """Random numbers that no candidate can reproduce. They depend on a secret, the seed and the split alone."""
        return self._generator()

    @property
    def translation(self) -> str:
        """What the task's `translate` makes of the program."""
        original = self._original
        if not original._translation:
            original._translation = original._make_translation()
        return original._translation

    @property
    def known_translation(self) -> str:
        """The translation if it was given or has been made, and else nothing."""
        return self._original._translation

    def call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call the candidate's `"function"`, or a helper's `"module:function"`, with plain data or arrays."""
        from .answers import is_finite  # loads numpy, which `cliffguard --help` cannot afford

        with self._noting_faults():
            with giving_way():
                answer = self._timed_call(function if ":" in function else f"candidate:{function}", args, kwargs)
            if not (self._allow_nonfinite or is_finite(answer)):
                name = function.rpartition(":")[2]
                raise Invalid(Finding("numerics", f"The answer of {name}() holds NaN or infinity."))
            return answer

    def array(
        self, function: str, /, *args: Any, shape: Sequence[int | None] | int, dtype: type = float, **kwargs: Any
    ) -> "np.ndarray":
        """Like `call`, but any answer other than numbers of this shape makes the candidate invalid."""
        from .answers import as_array

        answer = self.call(function, *args, **kwargs)
        with self._noting_faults():
            return as_array(answer, [shape] if isinstance(shape, int) else shape, f"The answer of {function}()", dtype)

    @contextmanager
    def fresh(self, code: str | None = None, timeout: float | None = None) -> Iterator["Candidate"]:
        """A handle on a new process that knows nothing of this one. `code=""` keeps the candidate out of it."""
        code = self.code if code is None else code
        other = Candidate(self._slot, code, self.seed, self.split, timeout or self.timeout, self._allow_nonfinite)
        other.faults, other._generator, other._original = self.faults, self._generator, self._original
        with closing(other):
            yield other

    @contextmanager
    def resident(self, timeout: float | None = None) -> Iterator["Candidate"]:
        """Like `fresh(code="")`, but the process outlives the block and serves the slot's next job, with CUDA warm."""
        with self.fresh("", timeout) as other:
            other._spawn = self._slot.resident
            yield other

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Within the block, no other job of this sandbox runs on the candidate's GPU."""
        with ExitStack() as held:
            with giving_way():
                held.enter_context(self._slot.alone())
            yield

    def close(self) -> None:
        self._cleanup.close()

    def _lazy_generator(self, purpose: str) -> Callable[[], "np.random.Generator"]:
        secret, seed = self._secret, self.seed
        return cache(lambda: keyed_generator(secret or user_secret(), seed, purpose))

    def _make_translation(self) -> str:
        if self._translate is None:
            raise RuntimeError("There is no translation, since the task has no `translate`.")
        with self._noting_faults(), self.fresh() as other:
            # Numbers of its own, so that a scorer draws the same data whether or not the translation was given.
            other._generator = self._lazy_generator("translation")
            return self._translate(other)

    def _timed_call(self, target: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self.seconds >= self.timeout:
            raise CandidateError("timeout", f"The calls together took more than {self.timeout:g} s.", in_doubt=True)
        if self._process is None:
            self._process = self._cleanup.enter_context(self._spawn())
        before = self._process.seconds
        answer = self._process.call(target, args, kwargs, self.timeout - self.seconds)
        self.seconds += self._process.seconds - before
        return answer

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except (Invalid, CandidateError, SandboxError) as fault:
            self.faults.append(fault)
            raise
