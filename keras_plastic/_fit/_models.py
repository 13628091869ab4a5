"""The two kinds of model that `with_methods` returns."""

import contextlib
import copy
import inspect
import math
import sys
from collections.abc import Iterable
from typing import Any, Self

import keras

from keras_plastic import formats
from keras_plastic._base.types import Tensor
from keras_plastic._fit._blocks import Progress, TrainFunction, steps_in_a_block
from keras_plastic._fit._data import FitData
from keras_plastic._fit._runner import Read, Runner
from keras_plastic._fit._state import SavedState
from keras_plastic._fit._step import CompiledLoss, stateless_step, train_step
from keras_plastic._fit._touched import touched_layers
from keras_plastic._keras.added_weights import add_weights
from keras_plastic._keras.internals import (
    batch_loss,
    has_graph,
    own_metrics,
    shadowed,
    with_loss_of,
    with_metrics_of,
)
from keras_plastic._keras.models import check_has_optimizer, overrides
from keras_plastic.methods import Method
from keras_plastic.methods.internal import as_methods, unwrapped
from keras_plastic.regularizers.internal import (
    Regularized,
    RegularizedGraph,
    RegularizedModel,
    source_from_config,
)

_SET_BY_KERAS_LATER = {  # by `compile`, `fit` and the like, and on each model for itself
    *("optimizer", "loss", "loss_weights", "history"),
    *("stop_training", "stop_evaluating", "stop_predicting"),
}


class WithMethods(Regularized):
    """A model that runs methods in its `fit`, and the base of both kinds.

    Like an optimizer's, the methods' state is not among the weights.
    """

    def __init__(self, model: keras.Model, methods: list[Method], *, seed: int = 0) -> None:
        super().__init__(model, [])
        self._runner = Runner(model, methods, CompiledLoss(self, model), seed)
        self.method_state = SavedState(self._runner)
        self._is_training = False
        self._block: tuple[int, int] | None = None  # while `fit` takes many steps at a time

    @property
    def methods(self) -> tuple[Method | keras.Regularizer, ...]:
        """The methods and regularizers, in the order in which they run."""
        self._runner.engine.claim_methods()
        return tuple(unwrapped(method) for method in self._runner.methods)

    @property
    def method_steps(self) -> int:
        """How many training steps the methods have seen, over all calls of `fit`."""
        return int(self._runner.engine.steps.numpy())

    @property
    def touched_layers(self) -> dict[str, str]:
        """The methods that act on each layer, by its name."""
        return {name: ", ".join(acting) for name, acting in touched_layers(self._runner).items()}

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        """Keras's, and while it trains on JAX also the methods' state.

        There, Keras carries only these from step to step. At other times the state is left out,
        since an export stores all of these, and must not hold a replay memory.
        """
        variables: list[keras.Variable] = super().non_trainable_variables
        if vars(self).get("_is_training") and keras.backend.backend() == "jax":
            return [*variables, *self._runner.variables.values()]
        return variables

    def export(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `export`, without the methods' state."""
        with shadowed(self, "_is_training", False):  # a callback may export during `fit`
            return super().export(*args, **kwargs)

    def make_train_function(self, force: bool = False) -> Any:
        rebuilt = self._runner.make_ready(self.optimizer, recompiled=self.train_function is None)
        super().make_train_function(force or rebuilt)
        if not isinstance(self.train_function, TrainFunction):
            self.train_function: Any = TrainFunction(
                self, self.train_function, lambda: self._runner.engine, lambda: self._block
            )

    def train_step(self, *args: Any) -> Any:
        step = stateless_step if keras.backend.backend() == "jax" else train_step
        return step(self, self._runner.engine, *args)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, with the methods."""
        call = inspect.signature(super().fit).bind(*args, **kwargs)
        runner = self._runner
        data = FitData(call.arguments)
        for method in runner.engine.readers("prepare") + runner.engine.readers("prepare_next"):
            data.check_readable_again(method)
        if runner.engine.needs_batch:
            runner.batch_spec = data.batch_spec()
        verbose = bool(call.arguments.get("verbose", "auto"))
        resumes = call.arguments.get("initial_epoch", 0) > 0
        events = _FitEvents(runner, data.read, resumes=resumes, verbose=verbose)
        callbacks = keras.tree.flatten(call.arguments.get("callbacks") or [])
        call.arguments["callbacks"] = [events, *callbacks]
        steps = steps_in_a_block(self, runner.engine, data, callbacks) if has_graph(self) else 1
        block = (steps, data.batch_size) if steps > 1 else None
        # `data` goes on reading the arguments as the user gave them.
        arguments = call.arguments | (_in_blocks(call.arguments, data, steps) if block else {})
        with (
            runner.fitting(data.read),
            shadowed(self, "_is_training", True),
            shadowed(self, "_block", block),
        ):
            history = super().fit(**arguments)
        runner.follow_weights()  # a callback may have restored others
        runner.prepare(data.read)
        if verbose:  # a new key of the logs would shift a CSVLogger's
            for key, count in runner.engine.resets().items():
                print(f"{key.replace('_', ' ').capitalize()} so far: {count}")
        return history

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self._runner.engine.needs_batch and self._runner.batch_spec is None:
            one_batch = {"x": x, "y": y, "batch_size": sys.maxsize}
            self._runner.batch_spec = FitData(one_batch).batch_spec()
        self._runner.begin_step_outside_fit()
        with shadowed(self, "_is_training", True), shadowed(self, "_block", None):
            return super().train_on_batch(x, y, *args, **kwargs)

    def end_task(
        self, x: Any = None, y: Any = None, sample_weight: Any = None, *, next_task: Any = None
    ) -> None:
        """Between calls of `train_on_batch`, tell the methods that a task has ended.

        Args:
            x, y, sample_weight: The task's data as `fit` takes it, for methods that read it again.
            next_task: The coming task's data, for methods that read that, such as `DASH`: a data
                set, (x, y) or (x, y, sample_weight).
        """
        runner = self._runner
        readers = runner.engine.readers("prepare")
        if x is None and readers:
            raise ValueError(
                f"{type(readers[0]).__name__} reads the task's data. Pass it to `end_task`."
            )
        readers = runner.engine.readers("prepare_next")
        if next_task is None and readers:
            raise ValueError(
                f"{type(readers[0]).__name__} reads the next task's data. Pass it to `end_task` as "
                "`next_task=(x, y)`."
            )
        check_has_optimizer(self)
        self.make_train_function()
        runner.prepare(_reader(x, y, sample_weight))
        with shadowed(runner, "was_loaded", False):  # this end is asked for, so needs no warning
            runner.begin_task(_reader(*keras.utils.unpack_x_y_sample_weight(next_task)))

    def evaluated(self) -> contextlib.AbstractContextManager[None]:
        """For a while the model has the weights that `fit` validates, such as a slow average."""
        return self._runner.engine.evaluating()

    def set_weights(self, weights: Any) -> None:
        super().set_weights(weights)
        if self._runner.stepped_alone:  # otherwise the next step notices
            self._runner.weights_were_set()

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        runner = self._runner
        was_outside_fit = runner.stepped_alone
        runner.stepped_alone = False  # unless the file says so
        super().load_weights(*args, **kwargs)
        if was_outside_fit:
            runner.begin_step_outside_fit()

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["regularizers"]  # they are among the methods
        config["model"].pop("compile_config", None)  # loading would build a second optimizer
        return config | methods_config(self.methods) | {"seed": self._runner.seed}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        methods = methods_from_config(config, custom_objects)
        model = source_from_config(config, custom_objects)
        loaded = cls(model, as_methods(methods), seed=config["seed"])
        add_weights(loaded, config.get("added_weights", []), custom_objects)
        loaded._runner.was_loaded = True
        return loaded


def runner_of(model: WithMethods) -> Runner:
    """Return what runs the model's methods. It is kept out of the users' sight."""
    return model._runner


def _in_blocks(arguments: dict[str, Any], data: FitData, steps: int) -> dict[str, Any]:
    """Return the arguments of `fit` that change if it takes that many steps at a time."""
    in_an_epoch = math.ceil(len(data.plain_arrays() or ()) / data.batch_size)
    return {
        "batch_size": steps * data.batch_size,
        "validation_batch_size": arguments.get("validation_batch_size") or data.batch_size,
        "callbacks": [*arguments["callbacks"], Progress(steps, in_an_epoch)],
    }


def _reader(x: Any, y: Any, sample_weight: Any) -> Read:
    return FitData({"x": x, "y": y, "sample_weight": sample_weight}).read


def methods_config(methods: Iterable[Method | keras.Regularizer]) -> dict[str, Any]:
    """Return the settings of methods, as they are stored."""
    return {
        "methods": [keras.saving.serialize_keras_object(method) for method in methods],
        "format_version": formats.VERSIONS["methods"],
    }


def methods_from_config(config: dict[str, Any], custom_objects: Any) -> list[Any]:
    """Return new methods from what `methods_config` gave, in this release or an earlier one."""
    content = {
        "format_version": config.get("format_version", 1),  # the first did not say
        "methods": copy.deepcopy(config["methods"]),
        "constructors": [_constructor(method, custom_objects) for method in config["methods"]],
    }
    formats.upgrade("methods", content, "The model's list of methods")
    return list(keras.saving.deserialize_keras_object(content["methods"], custom_objects))


def _constructor(serialized: dict[str, Any], custom_objects: Any) -> str:
    """Return the name of our class whose `__init__` a stored method has; empty for a user's."""
    kind = keras.saving.get_registered_object(serialized["registered_name"], custom_objects)
    constructor: Any = getattr(kind, "__init__", None)
    if not str(getattr(constructor, "__module__", "")).startswith("keras_plastic."):
        return ""
    return str(constructor.__qualname__).partition(".")[0]


@keras.saving.register_keras_serializable(package="keras_plastic")
class GraphWithMethods(WithMethods, RegularizedGraph):
    """A functional or Sequential model with methods: the same layers, names and summary."""


@keras.saving.register_keras_serializable(package="keras_plastic")
class ModelWithMethods(WithMethods, RegularizedModel):
    """A subclassed model, kept as the attribute `model`, with methods."""

    def __init__(self, model: keras.Model, methods: list[Method], *, seed: int = 0) -> None:
        if overrides(model, "train_step"):
            raise ValueError(
                f"{type(model).__name__} has a `train_step` of its own, which would have to be "
                "replaced. Move its loss to `compute_loss`, which is kept; or give the methods to "
                "a model inside it, and train that one with `kp.compile_step`."
            )
        super().__init__(model, methods, seed=seed)
        if hasattr(model, "output_names"):
            self.output_names = list(model.output_names)
        self._forwarded = _users_attributes(model) - set(dir(self))

    def __getattr__(self, name: str) -> Any:
        """The attributes that the model's own class gave it are this one's too."""
        if name in vars(self).get("_forwarded", ()):
            return getattr(self.model, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_forwarded", ()):
            setattr(self.model, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def compiled_optimizer(self) -> keras.Optimizer | None:
        """The optimizer, under a name that comes before `model`.

        Keras saves an object under the first attribute that leads to it, in alphabetical order.
        That must not be `model`, which may share the optimizer but is loaded without one.
        """
        return getattr(self, "optimizer", None)

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *own_metrics(self.model)]

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        with with_loss_of(self.model, self):
            return batch_loss(self.model, x, y, y_pred, sample_weight, training=training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if not overrides(self.model, "compute_metrics"):
            return super().compute_metrics(x, y, y_pred, sample_weight)
        with with_metrics_of(self.model, self):
            return self.model.compute_metrics(x, y, y_pred, sample_weight)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._predictor().predict(*args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        return self._predictor().predict_on_batch(x)

    def _predictor(self) -> Any:
        """Return the model inside if it has a `predict_step` of its own, or else this one."""
        return self.model if overrides(self.model, "predict_step") else super()

    def make_test_function(self, force: bool = False) -> Any:
        if overrides(self.model, "test_step"):
            raise ValueError(
                f"{type(self.model).__name__} has a `test_step` of its own, which a model with "
                "methods cannot run. Evaluate the original, `model.model`, which shares its "
                "weights; or move that code to `compute_loss` and `compute_metrics`."
            )
        return super().make_test_function(force)


def _users_attributes(model: keras.Model) -> frozenset[str]:
    """Return the public attributes that the methods of the user's classes mention."""
    classes = [kind for kind in type(model).__mro__ if not kind.__module__.startswith("keras")]
    functions = [member for kind in classes for member in vars(kind).values()]
    names = {name for f in functions if inspect.isfunction(f) for name in f.__code__.co_names}
    public = {name for name in names & vars(model).keys() if not name.startswith("_")}
    return frozenset(public - _SET_BY_KERAS_LATER)


class _FitEvents(keras.callbacks.Callback):
    """Tells the methods where tasks and epochs begin and end, before the user's callbacks run.

    From the end of an epoch's steps to the next epoch, the model has the weights that the methods
    want evaluated. So validation, checkpoints and early stopping see those, and `fit` ends on them.
    If they have been replaced by the next epoch, training goes on from the new ones.
    """

    def __init__(self, runner: Runner, data: Read, *, resumes: bool, verbose: bool) -> None:
        super().__init__()
        self._runner = runner
        self._data = data
        self._resumes = resumes
        self._verbose = verbose

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._resumes:
            self._runner.begin_task(self._data, verbose=self._verbose)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # `BackupAndRestore` resumes too, and only the first epoch's number shows that.
        self._runner.begin_epoch(carries_on=epoch > 0)

    def on_test_begin(self, logs: Any = None) -> None:
        self._runner.end_epoch()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._runner.end_epoch()
