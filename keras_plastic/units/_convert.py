"""`convert()`."""

import collections
import contextlib

import keras

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed, seeded
from keras_plastic._keras.compiling import compile_model
from keras_plastic._keras.graph import flat_graph
from keras_plastic._keras.internals import all_layers, compile_arguments, graph_calls
from keras_plastic._keras.models import check_built, listing, wrapped
from keras_plastic._keras.optimizers import (
    has_low_rate,
    inner_optimizer,
    new_optimizer,
    usual_rate,
)
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units._conversion_plan import Conversion
from keras_plastic.units._map import are_heads, unit_map
from keras_plastic.units._rebuild import rebuilt


def convert(
    model: keras.Model,
    activation: str = "stable_fourier",
    *,
    seed: int | None = None,
    verbose: bool = True,
) -> keras.Model:
    """Build the Fourier or CReLU twin of a model's architecture, with fresh weights.

    The twin must be trained from the start. Only frozen layers and adapted preprocessing keep their
    weights, and frozen layers keep their activations. `model` is not changed.

    These activations have two outputs per unit, so the layer before each gets half its units, and
    every other shape stays. Where that cannot be done, the next layers get twice the inputs. After
    a residual sum, `relu(x + r)` becomes `x + φ(r)`.

    Args:
        model: A Sequential or functional model, which may have others nested in it.
        activation: "stable_fourier", "fourier" or "crelu". The first also caps the kernels before
            it, unless they have a constraint already.
        seed: Fixes the fresh weights.
        verbose: Print what was converted, and what was not.

    Returns:
        The twin. If `model` is compiled, so is it, with a new optimizer, whose rate is the default
        if the model's is below 5% of that. Its `touched_layers` says what became of each
        activation, and its `skipped_layers` why the others stayed. Neither is saved with it.

    Example:

    >>> hidden = keras.layers.Dense(16, activation="relu", name="hidden")
    >>> model = keras.Sequential([keras.Input((4,)), hidden, keras.layers.Dense(3)])
    >>> kp.convert(model, activation="crelu", verbose=False).touched_layers
    {'hidden': 'replaced, and hidden goes from 16 to 8 units'}
    """
    check_built(model, "converting it")
    checks.choice("activation", activation, ["fourier", "crelu", "stable_fourier"])
    seed = None if seed is None else checks.integer("seed", seed, minimum=0)
    checks.flag("verbose", verbose)
    plain = plain_model(model)
    if (calls := flat_graph(plain)) is None:
        parts = listing(part.name for part in all_layers(plain) if graph_calls(part) is not None)
        raise ValueError(
            f"The model {model.name!r} is subclassed, so it has no graph to convert. In its code, "
            "halve each hidden layer and follow it with `kp.layers.StableFourier()` or its like."
            + (f" These models inside it can be converted: {parts}." if parts else "")
        )
    with contextlib.nullcontext() if seed is None else seeded(derive_seed(seed, "convert")):
        plan = Conversion(calls, activation)
        if not plan.touched:
            reasons = _reasons(plan.skipped) or ["It has no hidden activation."]
            headline = f"No activation of the model {model.name!r} can be converted."
            raise ValueError("\n".join([headline, *reasons]))
        twin = rebuilt(plain, plan.edits)
    if (arguments := compile_arguments(model)) and model.optimizer is not None:
        inner = inner_optimizer(model.optimizer)
        rate = {"learning_rate": usual_rate(inner)} if has_low_rate(inner) else {}
        compile_model(twin, **arguments | {"optimizer": new_optimizer(model.optimizer, **rate)})
    # Not by assignment, which would have Keras and TensorFlow track them as state.
    vars(twin).update(touched_layers=plan.touched, skipped_layers=plan.skipped)
    if verbose:
        lines = [
            f"The {activation} twin of {model.name} has fresh weights, except in frozen layers: "
            f"train it from the start. It has {twin.count_params():,} parameters, against "
            f"{plain.count_params():,}.",
            f"Converted {len(plan.touched)} of {_hidden(plain, plan)} hidden activations: "
            f"{listing(plan.touched)}.",
            *_reasons(plan.skipped),
            *["Methods and attached regularizers are not carried over."] * (plain is not model),
        ]
        print(*map(wrapped, lines), sep="\n")
    return twin


def _reasons(skipped: dict[str, str]) -> list[str]:
    by_reason = collections.defaultdict(list)
    for name, reason in skipped.items():
        by_reason[reason].append(name)
    return [f"Left alone: {listing(names)}; {reason}." for reason, names in by_reason.items()]


def _hidden(model: keras.Model, plan: Conversion) -> int:
    """With those inside subclassed layers, and without attention's heads."""
    found = unit_map(model).layers
    inside = sum(not are_heads(u) and u.name not in plan.touched for u in found)
    return len(plan.touched) + max(inside, len(plan.skipped))
