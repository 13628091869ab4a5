"""The TensorFlow backend under a mirrored `tf.distribute` strategy.

Only the forward and backward passes run per replica. The rest of the step, methods included, runs
once, across replicas, on the reduced gradients, so every replica gets the same assignments.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_plastic._base.types import Array, Tensor
from keras_plastic._engine._backends._backend import Batch, Forward, Observed
from keras_plastic._engine._backends._tensorflow import TensorFlowBackend
from keras_plastic._keras.internals import optimizer_strategy, without_all_reduce
from keras_plastic._keras.parameters import parameters

_SUPPORTED = tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy


def strategy_of(model: keras.Model) -> Any:
    """Return the strategy that the model's variables are mirrored by, or None."""
    strategy = getattr(model.trainable_variables[0].value, "distribute_strategy", None)
    if tf.distribute.has_strategy() and strategy is not tf.distribute.get_strategy():
        raise ValueError(
            "Build the model inside `strategy.scope()`, or pass a function that builds it."
        )
    if strategy is not None and not isinstance(strategy, _SUPPORTED):
        raise ValueError(
            "Methods run under MirroredStrategy and MultiWorkerMirroredStrategy. "
            f"Received: {type(strategy).__name__}"
        )
    return strategy


class DistributedBackend(TensorFlowBackend):
    """Splits each batch over a strategy's replicas, and joins what they compute."""

    distributed = True

    def __init__(self, strategy: Any, model: keras.Model) -> None:
        super().__init__()
        self._strategy = strategy
        self.replicas = strategy.num_replicas_in_sync
        self.is_chief = bool(strategy.extended.should_checkpoint)
        self.has_workers = self.replicas > len(strategy.extended.worker_devices)
        # The collectives of two strategies in one process collide, so use them only if they pay.
        self._collective = self.has_workers or self.device() != "CPU"
        learnable = {id(parameter.variable) for parameter in parameters(model)}
        self._statistics = [  # such as batch norm's, which each replica updates from its own share
            weight
            for weight in model.weights
            if id(weight) not in learnable
            and weight.aggregation == "none"
            and "float" in weight.dtype
        ]
        self._sum_over_workers = tf.function(self._sum, autograph=False, reduce_retracing=True)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any] = self._strategy.scope()
        return scope

    def _run(self, function: Callable[[], Any]) -> Any:
        """Call `function` on each replica."""
        return self._strategy.run(tf.autograph.experimental.do_not_convert(function))

    def _share(self, batch: Tensor) -> Tensor:
        """Return this replica's part. Every worker makes the whole batch, so none sends any."""
        parts = tf.reshape(batch, (self.replicas, -1, *keras.ops.shape(batch)[1:]))
        return parts[tf.distribute.get_replica_context().replica_id_in_sync_group]

    def _means(self, parts: Any) -> list[Tensor]:
        """Return the mean over the replicas of each tensor in a nest, as a flat list."""
        flat = tf.nest.flatten(parts)
        local = self._strategy.experimental_local_results
        if not self._collective:
            return [tf.add_n(local(part)) / self.replicas for part in flat]
        reduced = self._strategy.extended.batch_reduce_to("MEAN", [(part, part) for part in flat])
        return [local(value)[0] for value in reduced]

    def _joined(self, shares: Any) -> Tensor:
        """Return the replicas' rows as one tensor."""
        if self._collective:
            return self._strategy.gather(shares, axis=0)
        return tf.concat(self._strategy.experimental_local_results(shares), axis=0)

    def gradients(
        self, forward: Forward, batch: Batch, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        local = super().gradients
        if not tf.distribute.in_cross_replica_context():  # a method asks, within a replica's pass
            return local(forward, batch, weights)

        def on_replica() -> Any:
            gradients, observed = local(forward, _map_tensors(self._share, batch), weights)
            moving = [tf.convert_to_tensor(statistic) for statistic in self._statistics]
            return (gradients, observed.means, moving), observed.per_example

        parts, shares = self._run(on_replica)
        gradients, means, moving = tf.nest.pack_sequence_as(parts, self._means(parts))
        for variable, mean in zip(self._statistics, moving, strict=True):
            variable.assign(mean)
        return gradients, Observed(means, _map_tensors(self._joined, shares))

    def apply(
        self, optimizer: keras.Optimizer, gradients: list[Tensor], weights: list[keras.Variable]
    ) -> None:
        if optimizer_strategy(optimizer) is not self._strategy:
            raise ValueError(
                "Make the optimizer inside `strategy.scope()`, or pass a function that makes it."
            )
        if optimizer.gradient_accumulation_steps:
            raise ValueError("Gradient accumulation does not work under a strategy.")
        with without_all_reduce(optimizer):
            self._run(lambda: optimizer.apply(gradients, weights))

    def whole_batch(
        self, step: Callable[[Batch], tuple[Any, Any]], share: Batch
    ) -> tuple[Any, Any]:
        """Join the shares, padded with the first examples to a multiple of the replicas."""

        def across(_: Any, shares: Batch, count: Any) -> Any:
            counts = self._joined(count)
            total = tf.reduce_sum(counts)
            padding = -total % self.replicas
            rows = tf.range(total + padding) % total
            return step(
                _map_tensors(lambda part: tf.gather(self._joined(part), rows), shares)
            ), counts

        context = tf.distribute.get_replica_context()
        count = tf.shape(tf.nest.flatten(share)[0])[:1]
        merge = tf.autograph.experimental.do_not_convert(across)
        (common, whole), counts = context.merge_call(merge, (share, count))
        start = tf.reduce_sum(counts[: context.replica_id_in_sync_group])
        return common, _map_tensors(lambda rows: rows[start : start + count[0]], whole)

    def predict(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return self._joined(self._run(lambda: model(_map_tensors(self._share, x))))

    def _sum(self, values: Tensor) -> Tensor:
        """Return the sum over the workers. Each worker's first replica speaks for it."""
        local = len(self._strategy.extended.worker_devices)

        def on_replica() -> Tensor:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            return values * tf.cast(tf.equal(replica % local, 0), values.dtype)

        return self._strategy.reduce("SUM", self._run(on_replica), axis=None)

    def any_worker(self, flag: bool) -> bool:
        if not self.has_workers:
            return flag
        return bool(self._sum_over_workers(np.array([flag], np.int64))[0])

    def from_chief(self, content: bytes) -> bytes:
        if not self.has_workers:
            return content
        # The others add zeros, so the sum of the bytes, as 64-bit words, is the chief's content.
        content = content if self.is_chief else b""
        length = int(self._sum_over_workers(np.array([len(content)], np.int64))[0])
        words = np.frombuffer(content.ljust(length + 8 - length % 8, b"\0"), np.int64)
        total: Array = self._sum_over_workers(words).numpy()
        return total.tobytes()[:length]


def _map_tensors(function: Callable[[Any], Tensor], nested: Any) -> Any:
    return tf.nest.map_structure(lambda part: None if part is None else function(part), nested)
