"""`convert`: checking its arguments, compiling the twin, and the report."""

import collections
import contextlib

import keras

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed, seeded
from keras_plastic._base.text import listing, wrapped
from keras_plastic._keras.compiling import compile_model
from keras_plastic._keras.graph import flat_graph
from keras_plastic._keras.internals import all_layers, compile_arguments, has_graph
from keras_plastic._keras.models import check_built
from keras_plastic._keras.optimizers import (
    default_rate,
    has_low_rate,
    inner_optimizer,
    new_optimizer,
)
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units._conversion_plan import ConversionPlan
from keras_plastic.units._map import unit_map
from keras_plastic.units._rebuild import rebuilt
from keras_plastic.units._units import are_heads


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
        activation: "stable_fourier", "running_fourier", "fourier" or "crelu". The first two also
            cap the kernels before them, unless they have a constraint already.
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
    checks.choice(
        "activation", activation, ["fourier", "crelu", "running_fourier", "stable_fourier"]
    )
    if seed is not None:
        seed = checks.integer("seed", seed, minimum=0)
    checks.flag("verbose", verbose)
    plain = plain_model(model)
    calls = flat_graph(plain)
    if calls is None:
        raise _subclassed_error(plain)
    with contextlib.nullcontext() if seed is None else seeded(derive_seed(seed, "convert")):
        plan = ConversionPlan(calls, activation)
        if not plan.touched:
            raise _nothing_to_convert_error(model, plan)
        twin = rebuilt(plain, plan.edits)
    _compile_like(model, twin)
    # Not by assignment, which would have Keras and TensorFlow track them as state.
    vars(twin).update(touched_layers=plan.touched, skipped_layers=plan.skipped)
    if verbose:
        _print_report(model, twin, plan, activation)
    return twin


def _compile_like(model: keras.Model, twin: keras.Model) -> None:
    """Compile `twin` as `model` is, if it is, with a new optimizer and a rate that is not spent."""
    arguments = compile_arguments(model)
    if arguments.get("optimizer") is None:
        return
    inner = inner_optimizer(model.optimizer)
    changes = {"learning_rate": default_rate(inner)} if has_low_rate(inner) else {}
    arguments["optimizer"] = new_optimizer(model.optimizer, **changes)
    compile_model(twin, **arguments)


def _subclassed_error(model: keras.Model) -> ValueError:
    message = (
        f"The model {model.name!r} is subclassed, so it has no graph to convert. In its code, "
        "halve each hidden layer and follow it with `kp.layers.StableFourier()` or its like."
    )
    convertible = [part.name for part in all_layers(model) if has_graph(part)]
    if convertible:
        message += f" These models inside it can be converted: {listing(convertible)}."
    return ValueError(message)


def _nothing_to_convert_error(model: keras.Model, plan: ConversionPlan) -> ValueError:
    headline = f"No activation of the model {model.name!r} can be converted."
    reasons = _skipped_lines(plan) if plan.skipped else ["It has no hidden activation."]
    return ValueError("\n".join([headline, *reasons]))


def _print_report(
    model: keras.Model, twin: keras.Model, plan: ConversionPlan, activation: str
) -> None:
    plain = plain_model(model)
    lines = [
        f"The {activation} twin of {model.name} has fresh weights, except in frozen layers: "
        f"train it from the start. It has {twin.count_params():,} parameters, against "
        f"{plain.count_params():,}.",
        f"Converted {len(plan.touched)} of {_count_hidden(plain, plan)} hidden activations: "
        f"{listing(plan.touched)}.",
        *_skipped_lines(plan),
    ]
    if plain is not model:
        lines.append("Methods and attached regularizers are not carried over.")
    for line in lines:
        print(wrapped(line))


def _skipped_lines(plan: ConversionPlan) -> list[str]:
    """Return a line for each reason to leave activations alone, with their names."""
    by_reason = collections.defaultdict(list)
    for name, reason in plan.skipped.items():
        by_reason[reason].append(name)
    return [f"Left alone: {listing(names)}; {reason}." for reason, names in by_reason.items()]


def _count_hidden(model: keras.Model, plan: ConversionPlan) -> int:
    """Count the hidden activations, without attention's heads.

    The plan counts a subclassed layer once, where the unit map sees each activation inside it.
    """
    untouched = [
        units
        for units in unit_map(model).layers
        if not are_heads(units) and units.name not in plan.touched
    ]
    return len(plan.touched) + max(len(untouched), len(plan.skipped))
