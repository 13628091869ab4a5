"""The JAX backend: each of JAX's transformations gets the variables' values as its state."""

import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import keras

from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import _jax_shortcuts, _sinusoids
from keras_plastic._engine._backends._backend import Backend, Batch, Forward, Observed
from keras_plastic._engine._backends._programs import shared

_SEEDS = "seeds"
_FOR_SMALL_STEPS = {
    # Sharing out an update takes longer than the update, and moves the weights between caches.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_prefer_vector_width": 512,
}


sin_and_cos = jax.custom_jvp(_sinusoids.sin_and_cos)


@sin_and_cos.defjvp
def _with_tangents(primals: tuple[Tensor], tangents: tuple[Tensor]) -> Any:
    (sin, cos), (du,) = sin_and_cos(*primals), tangents
    return (sin, cos), (cos * du, -sin * du)


class JaxBackend(Backend):
    _vectorizing = False

    def device(self) -> str:
        return jax.default_backend().upper()

    def _read(self) -> list[Tensor]:
        return [variable.value for variable in self.variables]

    def _write(self, state: Sequence[Tensor | None]) -> None:
        for variable, value in zip(self.variables, state, strict=True):
            if value is not None:
                variable.assign(value)

    def _pure(
        self, function: Callable[[], Any], state: Sequence[Tensor], *, changes_only: bool = False
    ) -> tuple[Any, list[Tensor | None]]:
        """(what `function` returns, the state after it), leaving the variables as they are."""
        mapping = zip(self.variables, state, strict=True)
        with keras.StatelessScope(list(mapping), collect_losses=True) as scope:
            before = self._read()
            result = function()
            after = self._read()
        if len(scope.state_mapping) > len(self.variables):
            raise ValueError(
                "The training step assigns to a variable that it does not know. A method must "
                "create its variables in `build` and keep them in its attributes."
            )
        return result, [
            None if changes_only and new is old else new
            for old, new in zip(before, after, strict=True)
        ]

    def compile(self, function: Callable[..., Any], mode: str) -> "Program":
        return Program(self, function, eager=mode == "eager")

    def update_in_place(self, compiled: "Program", variables: Sequence[keras.Variable]) -> None:
        compiled.donated_ids = set(map(id, variables))

    def tune_for_small_steps(self, compiled: "Program") -> None:
        compiled.options = _FOR_SMALL_STEPS

    def is_traced(self, value: Tensor) -> bool:
        return isinstance(value, jax.core.Tracer)

    def on_host(self, function: Callable[[Any, Any], Any], x: Any, seed: Tensor) -> Any:
        like = jax.tree.map(jax.typeof, x)
        return jax.pure_callback(function, like, x, seed, vmap_method="sequential")

    def shortcuts(self, part: Any, mode: str) -> dict[str, Callable[..., Any]]:
        if mode != "xla" or self.device() != "CPU":
            return {}
        if _jax_shortcuts.suits_convolution(part):
            return {"convolution_op": functools.partial(_jax_shortcuts.convolve, part)}
        if _jax_shortcuts.suits_dense(part):
            return {"call": functools.partial(_jax_shortcuts.dense, part)}
        if _sinusoids.suits(part):
            return {"_sin_and_cos": sin_and_cos}
        return {}

    def loop(self, count: Tensor, body: Callable[[Tensor], None]) -> None:
        def iteration(i: Tensor, state: list[Tensor]) -> list[Tensor]:
            return self._pure(lambda: body(i), state)[1]

        self._write(jax.lax.fori_loop(0, count, iteration, self._read()))

    def when(self, condition: Tensor, action: Callable[[], None]) -> None:
        def act(state: list[Tensor]) -> list[Tensor]:
            return self._pure(action, state)[1]

        def if_due(state: list[Tensor]) -> Any:
            return jax.lax.cond(condition, act, lambda state: state, state)

        if self._vectorizing:  # alone, `if_due` would become a choice that computes both sides
            due = keras.ops.cast(condition, "int32")
            anywhere = jax.lax.pmax(due, _SEEDS)  # type: ignore[no-untyped-call]
            self._write(jax.lax.cond(anywhere, if_due, lambda state: state, self._read()))
        else:
            self._write(if_due(self._read()))

    def gradients(
        self, forward: Forward, batch: Batch, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        def objective(values: list[Tensor]) -> tuple[Tensor, Any]:
            given = dict(zip(map(id, weights), values, strict=True))
            state = [given.get(id(variable), variable.value) for variable in self.variables]
            (value, statistics), changes = self._pure(
                lambda: forward(batch), state, changes_only=True
            )
            return value, (statistics, changes)

        values = [weight.value for weight in weights]
        gradients, (statistics, changes) = jax.grad(objective, has_aux=True)(values)
        self._write(changes)
        return gradients, statistics


class Program:
    """A function of a backend's variables, compiled for the shapes of its first call."""

    def __init__(self, backend: JaxBackend, function: Callable[..., Any], *, eager: bool) -> None:
        self.backend, self._function, self._eager = backend, function, eager
        self._traced: tuple[Any, Hashable] | None = None
        self._executable: Any = None
        self.donated_ids: set[int] = set()
        self.options: dict[str, Any] = {}

    def pure(self, state: list[Tensor], *args: Tensor) -> Any:
        return self.backend._pure(lambda: self._function(*args), state, changes_only=True)

    def _donating(self, donated: list[Tensor], kept: list[Tensor | None], *args: Tensor) -> Any:
        """A donated value is gone after the call, so it comes back even if it has not changed."""
        given = iter(donated)
        state = [next(given) if value is None else value for value in kept]
        result, changes = self.pure(state, *args)
        return result, [
            old if new is None and place is None else new
            for old, new, place in zip(state, changes, kept, strict=True)
        ]

    def _parted(self) -> tuple[list[Tensor], list[Tensor | None]]:
        """(the donated values, the others with None in their places)."""
        ids, variables = self.donated_ids, self.backend.variables
        donated = [variable.value for variable in variables if id(variable) in ids] if ids else []
        return donated, [None if id(variable) in ids else variable.value for variable in variables]

    def fingerprint(self, *args: Tensor) -> Hashable:
        """Equal for programs that compute the same from their variables and arguments."""
        if self._eager:
            return object()
        if self._traced is None:
            compiled = jax.jit(self._donating, donate_argnums=0, keep_unused=True)
            lowered = compiled.lower(*self._parted(), *args)
            text = lowered.as_text()
            digest = hashlib.sha256(text.encode()).digest(), lowered.in_tree, lowered.out_tree
            devices = frozenset(d for value in self.backend._read() for d in value.devices())
            same = digest, devices, frozenset(self.options.items())
            # The text does not say which Python function a callback calls.
            self._traced = lowered, object() if "callback" in text else same
        return self._traced[1]

    def __call__(self, *args: Tensor) -> Any:
        if self._eager:
            with jax.disable_jit():
                result, state = self.pure(
                    self.backend._read(), *jax.tree.map(jax.numpy.asarray, args)
                )
        else:
            if self._executable is None:
                fingerprint = self.fingerprint(*args)
                assert self._traced
                build = functools.partial(self._traced[0].compile, self.options or None)
                self._executable = shared(fingerprint, build)
            result, state = self._executable(*self._parted(), *args)
        self.backend._write(state)
        return result


def vectorized(model: Program) -> Callable[[list[Program], list[Any], Tensor], None]:
    """Calls programs like `model` at once, each on its own (xs, ys), with one count."""

    def one(state: list[Tensor], block: Any, count: Tensor) -> Any:
        model.backend._vectorizing = True
        try:
            return model.pure(state, *block, count)[1]
        finally:
            model.backend._vectorizing = False

    @jax.jit
    def together(inputs: list[Any], count: Tensor) -> list[Any]:
        stacked = jax.tree.map(lambda *each: jax.numpy.stack(each), *inputs)
        states = jax.vmap(functools.partial(one, count=count), axis_name=_SEEDS)(*stacked)
        return [jax.tree.map(lambda each, i=i: each[i], states) for i in range(len(inputs))]

    def call(programs: list[Program], blocks: list[Any], count: Tensor) -> None:
        inputs = [(p.backend._read(), block) for p, block in zip(programs, blocks, strict=True)]
        for program, state in zip(programs, together(inputs, count), strict=True):
            program.backend._write(state)

    return call
