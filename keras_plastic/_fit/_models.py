"""The two kinds of model that `with_methods` returns."""

import inspect
import sys
from typing import Any, Self

import keras

from keras_plastic._base._types import Tensor
from keras_plastic._fit._data import FitData
from keras_plastic._fit._fit_events import FitEvents
from keras_plastic._fit._own_loop import OwnLoop
from keras_plastic._fit._runner import Runner
from keras_plastic._fit._state import SavedState
from keras_plastic._fit._step import CompiledLoss, stateless_step, train_step
from keras_plastic._fit._touched import touched_layers
from keras_plastic._keras._internals import batch_loss, own_metrics, with_loss_of
from keras_plastic.methods import Method
from keras_plastic.methods._regularize import Regularize, as_methods
from keras_plastic.regularizers._attach import (
    RegularizedGraph,
    RegularizedModel,
    _Regularized,
    model_from_config,
)


class WithMethods(OwnLoop, _Regularized):
    """What both kinds share. Like an optimizer's, the methods' state is not among the weights."""

    def __init__(self, model: keras.Model, methods: list[Method], *, seed: int = 0) -> None:
        super().__init__(model, [])
        self._runner = Runner(model, methods, CompiledLoss(self, model), seed)
        self.method_state = SavedState(self._runner)

    @property
    def methods(self) -> tuple[Method | keras.Regularizer, ...]:
        """The methods and regularizers, in the order in which they run."""
        return tuple(
            m.regularizer if isinstance(m, Regularize) else m for m in self._runner.methods
        )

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
        """With the methods' state, since on JAX `fit` carries only these from step to step."""
        runner = vars(self).get("_runner")
        return [*super().non_trainable_variables, *(runner.variables.values() if runner else [])]

    def make_train_function(self, force: bool = False) -> Any:
        rebuilt = self._runner.make_ready(self.optimizer, recompiled=self.train_function is None)
        return super().make_train_function(force or rebuilt)

    def train_step(self, *args: Any) -> Any:
        step = stateless_step if keras.backend.backend() == "jax" else train_step
        return step(self, self._runner.engine, *args)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, with the methods."""
        call = inspect.signature(super().fit).bind(*args, **kwargs)
        runner, data = self._runner, FitData(call.arguments)
        for method in runner.engine.preparing:
            data.check_readable_again(method)
        if runner.engine.needs_batch:
            runner.batch_spec = data.batch_spec()
        verbose = bool(call.arguments.get("verbose", "auto"))
        events = FitEvents(
            runner, resumes=call.arguments.get("initial_epoch", 0) > 0, verbose=verbose
        )
        given = call.arguments.get("callbacks") or []
        call.arguments["callbacks"] = [events, *keras.tree.flatten(given)]
        history = super().fit(*call.args, **call.kwargs)
        runner.follow_weights()  # a callback may have restored others
        runner.end_fit(data.read)
        if verbose:  # a new key of the logs would shift a CSVLogger's
            for key, count in runner.engine.resets().items():
                print(f"{key.replace('_', ' ').capitalize()} so far: {count}")
        return history

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self._runner.engine.needs_batch and self._runner.batch_spec is None:
            whole = {"x": x, "y": y, "batch_size": sys.maxsize}
            self._runner.batch_spec = FitData(whole).batch_spec()
        self._runner.step_alone()
        return super().train_on_batch(x, y, *args, **kwargs)

    def set_weights(self, weights: Any) -> None:
        super().set_weights(weights)
        if self._runner.stepped_alone:  # otherwise the next step notices
            self._runner.engine.follow_weights()

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        runner = self._runner
        alone, runner.stepped_alone = runner.stepped_alone, False
        super().load_weights(*args, **kwargs)
        if alone:
            runner.step_alone()

    def get_config(self) -> dict[str, Any]:
        model = super().get_config()["model"]
        model.pop("compile_config", None)  # loading would build a second optimizer
        methods = [keras.saving.serialize_keras_object(method) for method in self.methods]
        return {"model": model, "methods": methods, "seed": self._runner.seed}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        methods = keras.saving.deserialize_keras_object(config["methods"], custom_objects)
        model = model_from_config(config["model"], custom_objects)
        loaded = cls(model, as_methods(methods), seed=config["seed"])
        loaded._runner.was_loaded = True
        return loaded


@keras.saving.register_keras_serializable(package="keras_plastic")
class GraphWithMethods(WithMethods, RegularizedGraph):
    """A functional or Sequential model with methods: the same layers, names and summary."""


@keras.saving.register_keras_serializable(package="keras_plastic")
class ModelWithMethods(WithMethods, RegularizedModel):
    """A subclassed model, kept as the attribute `model`, with methods."""

    def __init__(self, model: keras.Model, methods: list[Method], *, seed: int = 0) -> None:
        if type(model).train_step is not keras.Model.train_step:
            raise ValueError(
                f"{type(model).__name__} has a `train_step` of its own, which would have to be "
                "replaced. Move its loss to `compute_loss`, which is kept; or give the methods to "
                "a model inside it, and call that one's `take_step` from your `train_step`."
            )
        super().__init__(model, methods, seed=seed)
        if hasattr(model, "output_names"):
            self.output_names = list(model.output_names)

    @property
    def compiled_optimizer(self) -> keras.Optimizer | None:
        """Keras saves an object under the first attribute that leads to it, in alphabetical order.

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
