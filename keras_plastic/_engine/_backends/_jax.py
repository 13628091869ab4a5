"""The JAX backend: each of JAX's transformations gets the variables' values as its state."""

import functools
import hashlib
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import keras

from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import _jax_shortcuts, _sinusoids
from keras_plastic._engine._backends._backend import Backend, Batch, Forward, Observed
from keras_plastic._engine._backends._programs import shared

_SEED_AXIS = "seeds"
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


class JaxBackend(Backend):
    """Runs each function in a `StatelessScope`, and assigns the values that come out of it.

    Attributes:
        vectorizing: Whether the code is being traced for several seeds at once.
    """

    vectorizing = False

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
        with keras.StatelessScope(list(mapping), collect_losses=True) as scope:
            before = self.read()
            result = function()
            after = self.read()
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
        compiled.donated_ids = {id(variable) for variable in variables}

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
            return self.pure(lambda: body(i), state)[1]

        self.write(jax.lax.fori_loop(0, count, iteration, self.read()))

    def when(self, condition: Tensor, action: Callable[[], None]) -> None:
        def act(state: list[Tensor]) -> list[Tensor]:
            return self.pure(action, state)[1]

        def if_due(state: list[Tensor]) -> Any:
            return jax.lax.cond(condition, act, lambda state: state, state)

        if self.vectorizing:  # alone, `if_due` would become a choice that computes both sides
            due = keras.ops.cast(condition, "int32")
            anywhere = jax.lax.pmax(due, _SEED_AXIS)  # type: ignore[no-untyped-call]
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


class Program:
    """A function of a backend's variables, compiled for the shapes of its first call.

    Attributes:
        donated_ids: Of the variables whose memory it may write into.
        options: For the compiler.
    """

    def __init__(self, backend: JaxBackend, function: Callable[..., Any], *, eager: bool) -> None:
        self.backend = backend
        self._function = function
        self._eager = eager
        self._lowered: Any = None
        self._fingerprint: Hashable = None
        self._executable: Any = None
        self.donated_ids: set[int] = set()
        self.options: dict[str, Any] = {}

    def pure(self, state: list[Tensor], *args: Tensor) -> Any:
        """Return the function's result on that state, and the values that it changed."""
        return self.backend.pure(lambda: self._function(*args), state, changes_only=True)

    def _donating(self, donated: list[Tensor], others: list[Tensor | None], *args: Tensor) -> Any:
        """Call `pure`, and return even the unchanged donated values, whose memory is gone."""
        remaining = iter(donated)
        state = [next(remaining) if value is None else value for value in others]
        result, changes = self.pure(state, *args)
        for index, other in enumerate(others):
            if other is None and changes[index] is None:
                changes[index] = state[index]
        return result, changes

    def _split_state(self) -> tuple[list[Tensor], list[Tensor | None]]:
        """Return the donated values, and the whole state with None in their places."""
        ids = self.donated_ids
        variables = self.backend.variables
        donated = [variable.value for variable in variables if id(variable) in ids] if ids else []
        return donated, [None if id(variable) in ids else variable.value for variable in variables]

    def fingerprint(self, *args: Tensor) -> Hashable:
        """Return a key that is equal for programs that compute the same from the same inputs."""
        if self._eager:
            return object()
        if self._lowered is None:
            self._lower(*args)
        return self._fingerprint

    def _lower(self, *args: Tensor) -> None:
        """Trace the function, without compiling it yet."""
        jitted = jax.jit(self._donating, donate_argnums=0, keep_unused=True)
        self._lowered = jitted.lower(*self._split_state(), *args)
        text = self._lowered.as_text()
        if "callback" in text:  # the text does not say which Python function that calls
            self._fingerprint = object()
            return
        self._fingerprint = (
            hashlib.sha256(text.encode()).digest(),
            self._lowered.in_tree,
            self._lowered.out_tree,
            frozenset(device for value in self.backend.read() for device in value.devices()),
            frozenset(self.options.items()),
        )

    def __call__(self, *args: Tensor) -> Any:
        if self._eager:
            with jax.disable_jit():
                tensors = jax.tree.map(jax.numpy.asarray, args)
                result, state = self.pure(self.backend.read(), *tensors)
        else:
            if self._executable is None:
                fingerprint = self.fingerprint(*args)
                build = functools.partial(self._lowered.compile, self.options or None)
                self._executable = shared(fingerprint, build)
            result, state = self._executable(*self._split_state(), *args)
        self.backend.write(state)
        return result


def vectorize(template: Program) -> Callable[[list[Program], list[Any], Tensor], None]:
    """Return a function that runs programs like `template` at once, each on its own (xs, ys)."""

    def for_one_seed(state: list[Tensor], block: Any, count: Tensor) -> Any:
        template.backend.vectorizing = True
        try:
            return template.pure(state, *block, count)[1]
        finally:
            template.backend.vectorizing = False

    @jax.jit
    def for_all_seeds(inputs: list[Any], count: Tensor) -> list[Any]:
        stacked = jax.tree.map(lambda *each: jax.numpy.stack(each), *inputs)
        mapped = jax.vmap(functools.partial(for_one_seed, count=count), axis_name=_SEED_AXIS)
        states = mapped(*stacked)
        return [jax.tree.map(operator.itemgetter(i), states) for i in range(len(inputs))]

    def call(programs: list[Program], blocks: list[Any], count: Tensor) -> None:
        inputs = [(p.backend.read(), block) for p, block in zip(programs, blocks, strict=True)]
        for program, state in zip(programs, for_all_seeds(inputs, count), strict=True):
            program.backend.write(state)

    return call
