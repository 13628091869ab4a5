"""The JAX backend: each of JAX's transformations gets the variables' values as its state."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np

from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import _jax_shortcuts, _sinusoids
from keras_plastic._engine._backends._backend import Backend, Batch, Forward, Observed
from keras_plastic._engine._backends._jax_program import SEED_AXIS, Program

_FOR_SMALL_STEPS = {
    # Sharing out an update takes longer than the update, and moves the weights between caches.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_prefer_vector_width": 512,
}


sin_and_cos = jax.custom_jvp(_sinusoids.sin_and_cos)


@sin_and_cos.defjvp
def _with_tangents(primals: tuple[Tensor], tangents: tuple[Tensor]) -> Any:
    sin, cos = sin_and_cos(*primals)
    (du,) = tangents
    return (sin, cos), (cos * du, -sin * du)


class _NotingScope(keras.StatelessScope):
    """A scope that adds each variable that is used in it, and that it was not given, to a dict."""

    def __init__(self, mapping: list[Any], strangers: dict[int, keras.Variable]) -> None:
        # A variable that is made in a trace must not get its first value there.
        super().__init__(mapping, collect_losses=True, initialize_variables=False)
        self._strangers = strangers

    def get_current_value(self, variable: keras.Variable) -> Tensor | None:
        self._note(variable)
        return super().get_current_value(variable)

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        self._note(update[0])
        super().add_update(update)

    def _note(self, variable: keras.Variable) -> None:
        if id(variable) not in self.state_mapping:
            self._strangers[id(variable)] = variable


class JaxBackend(Backend):
    """Runs each function in a `StatelessScope`, and assigns the values that come out of it.

    Attributes:
        vectorizing: Whether the code is being traced for several seeds at once.
        strangers: While a `Program` is traced, the variables that it has used and did not know.
        may_assign_strangers: Whether that program may also assign to those.
    """

    vectorizing = False
    may_assign_strangers = False

    def __init__(self) -> None:
        super().__init__()
        self.strangers: dict[int, keras.Variable] = {}

    def device(self) -> str:
        return jax.default_backend().upper()

    def read(self) -> list[Tensor]:
        """Return the value of each variable."""
        return [variable.value for variable in self.variables]

    def write(self, state: Sequence[Tensor | None]) -> None:
        """Assign a value to each variable. None leaves it as it is."""
        for variable, value in zip(self.variables, state, strict=True):
            if value is not None:
                variable.assign(value)

    def pure(
        self, function: Callable[[], Any], state: Sequence[Tensor], *, changes_only: bool = False
    ) -> tuple[Any, list[Tensor | None]]:
        """Run `function` on that state, and return its result and the state after it.

        The variables are left as they are. With `changes_only`, a value that it did not assign is
        None.
        """
        mapping = zip(self.variables, state, strict=True)
        with _NotingScope(list(mapping), self.strangers) as scope:
            before = self.read()
            result = function()
            after = self.read()
        if len(scope.state_mapping) > len(self.variables) and not self.may_assign_strangers:
            raise ValueError(
                "The training step assigns to a variable that it does not know. A method must "
                "create its variables in `build` and keep them in its attributes."
            )
        return result, [
            None if changes_only and new is old else new
            for old, new in zip(before, after, strict=True)
        ]

    def compile(self, function: Callable[..., Any], mode: str) -> Program:
        return Program(self, function, eager=mode == "eager")

    def compile_lean(self, function: Callable[[Tensor], Tensor], mode: str) -> Callable[[Any], Any]:
        program = self.compile(function, mode)
        self.update_in_place(program, self.variables)
        if self.device() == "CPU":
            self.tune_for_small_steps(program)
        return lambda array: np.asarray(program(array))

    def update_in_place(self, compiled: Program, variables: Sequence[keras.Variable]) -> None:
        compiled.donated_ids = {id(variable) for variable in variables}

    def allow_other_variables(self, compiled: Program) -> None:
        compiled.may_assign_strangers = True

    def tune_for_small_steps(self, compiled: Program) -> None:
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
            return self.pure(lambda: body(i), state)[1]

        self.write(jax.lax.fori_loop(0, count, iteration, self.read()))

    def scan(self, body: Callable[[Any], Any], stacks: Any) -> Any:
        def iteration(state: list[Tensor], row: Any) -> Any:
            result, state = self.pure(lambda: body(row), state)
            return state, result

        state, results = jax.lax.scan(iteration, self.read(), stacks)
        self.write(state)
        return results

    def when(self, condition: Tensor, action: Callable[[], None]) -> None:
        def act(state: list[Tensor]) -> list[Tensor]:
            return self.pure(action, state)[1]

        def if_due(state: list[Tensor]) -> Any:
            return jax.lax.cond(condition, act, lambda state: state, state)

        if self.vectorizing:  # alone, `if_due` would become a choice that computes both sides
            due = keras.ops.cast(condition, "int32")
            anywhere = jax.lax.pmax(due, SEED_AXIS)  # type: ignore[no-untyped-call]
            self.write(jax.lax.cond(anywhere, if_due, lambda state: state, self.read()))
        else:
            self.write(if_due(self.read()))

    def gradients(
        self, forward: Forward, batch: Batch, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        def objective(values: list[Tensor]) -> tuple[Tensor, Any]:
            by_id = {id(weight): value for weight, value in zip(weights, values, strict=True)}
            state = [by_id.get(id(variable), variable.value) for variable in self.variables]
            (value, observed), changes = self.pure(lambda: forward(batch), state, changes_only=True)
            return value, (observed, changes)

        values = [weight.value for weight in weights]
        gradients, (observed, changes) = jax.grad(objective, has_aux=True)(values)
        self.write(changes)
        return gradients, observed
