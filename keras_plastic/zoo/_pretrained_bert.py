"""BERT, DistilBERT and MPNet, which differ in their weights' names and in their positions."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic.zoo._attention import activated, attention, checked_activation
from keras_plastic.zoo._checkpoint import Checkpoint, looked_up
from keras_plastic.zoo._settings import Settings


class _Names(NamedTuple):
    """The publisher's names for the layers of a block, which follow `block` and its number."""

    block: str
    attention: tuple[str, str, str, str]
    attention_norm: str
    hidden: str = "intermediate.dense"
    output: str = "output.dense"
    output_norm: str = "output.LayerNorm"


_NAMES = {
    "bert": _Names(
        block="encoder.layer",
        attention=("self.query", "self.key", "self.value", "output.dense"),
        attention_norm="attention.output.LayerNorm",
    ),
    "distilbert": _Names(
        block="transformer.layer",
        attention=("q_lin", "k_lin", "v_lin", "out_lin"),
        attention_norm="sa_layer_norm",
        hidden="ffn.lin1",
        output="ffn.lin2",
        output_norm="output_layer_norm",
    ),
    "mpnet": _Names(
        block="encoder.layer",
        attention=("attn.q", "attn.k", "attn.v", "attn.o"),
        attention_norm="attention.LayerNorm",
    ),
}
TEXT_KINDS = tuple(_NAMES)

_EPSILON = 1e-12
_MASKED_SCORE = -1e9
_MPNET_PAD_ID = 1
"""MPNet gives this id the position 1, and counts the other tokens from 2."""
_MPNET_BUCKETS = 32
_MPNET_FARTHEST = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bert:
    """What config.json says of the network. The widths are those of the weights.

    Attributes:
        kind: One of `TEXT_KINDS`.
        max_length: The most tokens for which it has positions.
    """

    kind: str
    depth: int
    heads: int
    activation: str
    epsilon: float
    max_length: int

    @classmethod
    def of(cls, config: Settings) -> Self:
        kind = config["model_type"]
        config.require(
            position_embedding_type="absolute",
            relative_attention_num_buckets=_MPNET_BUCKETS,
            is_decoder=False,
            add_cross_attention=False,
        )
        max_length = config.get("max_position_embeddings", 512)
        if kind == "distilbert":  # its sinusoidal positions, if it has them, are in the weights
            return cls(
                kind=kind,
                depth=config.get("n_layers", 6),
                heads=config.get("n_heads", 12),
                activation=checked_activation(config, "activation"),
                epsilon=_EPSILON,
                max_length=max_length,
            )
        return cls(
            kind=kind,
            depth=config.get("num_hidden_layers", 12),
            heads=config.get("num_attention_heads", 12),
            activation=checked_activation(config, "hidden_act"),
            epsilon=config.get("layer_norm_eps", _EPSILON),
            max_length=max_length - _MPNET_PAD_ID - 1 if kind == "mpnet" else max_length,
        )

    def tokens(self, weights: Checkpoint, ids: Tensor, mask: Tensor) -> Tensor:
        """Returns a vector for each token. The integers of `mask` are 0 at padding, else 1."""
        x = weights.embedding(ids, "embeddings.word_embeddings")
        x = x + self._positions(weights, ids, mask)
        x = weights.layer_norm(x, "embeddings.LayerNorm", self.epsilon)

        bias = _MASKED_SCORE * (1.0 - ops.cast(mask, "float32"))
        bias = ops.expand_dims(ops.expand_dims(bias, 1), 1)
        if self.kind == "mpnet":
            bias = bias + _distance_bias(weights, ids)

        names = _NAMES[self.kind]
        for number in range(self.depth):
            block = f"{names.block}.{number}"
            linears = [f"{block}.attention.{name}" for name in names.attention]
            x = x + attention(weights, linears, x, x, heads=self.heads, bias=bias)
            x = weights.layer_norm(x, f"{block}.{names.attention_norm}", self.epsilon)
            hidden = activated(weights.dense(x, f"{block}.{names.hidden}"), self.activation)
            x = x + weights.dense(hidden, f"{block}.{names.output}")
            x = weights.layer_norm(x, f"{block}.{names.output_norm}", self.epsilon)
        return x

    def _positions(self, weights: Checkpoint, ids: Tensor, mask: Tensor) -> Tensor:
        """Returns each token's position embedding. Padding may reach past the table's end."""
        table = weights["embeddings.position_embeddings.weight"]
        if self.kind == "bert":  # every token is in the first segment
            table = table + weights["embeddings.token_type_embeddings.weight"][0]
        if self.kind == "mpnet":
            is_counted = mask * ops.cast(ops.not_equal(ids, _MPNET_PAD_ID), "int32")
            positions = ops.cumsum(is_counted, axis=1) * is_counted + _MPNET_PAD_ID
        else:
            positions = ops.cumsum(mask, axis=1) - 1
        return looked_up(positions, table, "embeddings.position_embeddings")


def _distance_bias(weights: Checkpoint, ids: Tensor) -> Tensor:
    """Returns what MPNet adds to each head's scores, by the distance from query to key."""
    # This counts 1, 2, 3, ... along one text, whose length is not known yet.
    places = ops.cumsum(ops.max(ops.cast(ids >= 0, "int32"), axis=0, keepdims=True), axis=1)
    distances = ops.expand_dims(places, 1) - ops.expand_dims(places, 2)
    rows = ops.minimum(ops.maximum(distances, -_MPNET_FARTHEST), _MPNET_FARTHEST) + _MPNET_FARTHEST
    buckets = _buckets(np.arange(-_MPNET_FARTHEST, _MPNET_FARTHEST + 1))
    table = weights["encoder.relative_attention_bias.weight"][buckets]
    return ops.transpose(looked_up(rows, table, "encoder.relative_attention_bias"), (0, 3, 1, 2))


def _buckets(distances: Array) -> Array:
    """Each direction has 16 buckets: one for each distance below 8, and then two to an octave."""
    sizes = np.abs(distances)
    octaves = np.log2(np.maximum(sizes, 8) / 8)
    buckets = np.where(sizes < 8, sizes, np.minimum(8 + (2 * octaves).astype(int), 15))
    return np.where(distances > 0, buckets + 16, buckets)
