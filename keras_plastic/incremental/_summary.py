"""A classifier in words, for `keras-plastic info`."""

from typing import Any

from keras_plastic._base.text import counted
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.incremental._state import State


def summary(state: State) -> tuple[dict[str, str], dict[Any, int | None]]:
    """(a sentence for each subject, the examples of each class)."""
    frozen, ledger, counts = state.frozen, state.ledger, state.counts()
    encoder = "none"
    if frozen.model is not None:
        weights = counted(frozen.model.count_params(), "weight")
        encoder = f"{frozen.source or frozen.model.name}, {weights}, SHA-256 {frozen.checksum[:12]}"
    takes = "text" if frozen.takes_text else f"examples of shape {frozen.shape}"
    takes += f", from the columns {', '.join(map(repr, frozen.columns))}" if frozen.columns else ""
    facts = {"encoder": encoder, "takes": takes, "features": f"{frozen.features:,}"}
    facts["head"] = repr(state.head)
    if isinstance(state.head, ExactHead):
        sums = state.sums("")
        known = len(ledger.photos) + len(ledger.rows)
        learned = [counted(len(ledger.photos), "photo"), counted(len(ledger.rows), "other example")]
        learned += [f"{sums.examples.sum() - known:,} without a hash"] * int(
            sums.examples.sum() > known
        )
        learned += [f"the spread of dropped classes ({sums.unowned:,} or more)"] * bool(
            sums.unowned
        )
        facts |= {"strength": f"{state.head.strength:.3g}", "learned": ", ".join(learned)}
    return facts | {"calibrated": str(state.calibration or "no")}, counts
