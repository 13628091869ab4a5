"""A classifier in a few phrases, which its file holds for `keras-plastic info`."""

from typing import Any

from keras_plastic._base.text import counted
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.incremental._state import ClassifierState


def summary_of(state: ClassifierState) -> dict[str, Any]:
    """Returns the "facts", and the number of "examples" of each class, if that is known."""
    return {"facts": _facts(state), "examples": list(state.counts().values())}


def _facts(state: ClassifierState) -> dict[str, str]:
    """Returns a phrase for each subject."""
    encoder, schema = state.encoder, state.encoder.schema
    facts = {"encoder": "none"}
    if encoder.model is not None:
        name = encoder.source or encoder.model.name
        weights = counted(encoder.model.count_params(), "weight")
        facts["encoder"] = f"{name}, {weights}, SHA-256 {encoder.checksum[:12]}"
    if encoder.intake and encoder.intake.digest:
        revision = f"revision {encoder.intake.revision}, " if encoder.intake.revision else ""
        facts["published"] = f"{revision}weights with SHA-256 {encoder.intake.digest}"
    facts["takes"] = "text" if encoder.takes_text else f"examples of shape {encoder.shape}"
    if schema:
        facts["takes"] += f", with {schema.describe()}"
        if schema.id_column:
            facts["takes"] += f"; IDs in {schema.id_column!r}"
    facts["features"] = f"{encoder.features:,}"
    facts["head"] = repr(state.head)
    if state.multi_label:
        facts["head"] += ", with several labels for an example"
    if isinstance(state.head, ExactHead):
        facts["strength"] = f"{state.head.strength:.3g}"
        facts["learned"] = ", ".join(_learned(state))
    facts["calibrated"] = str(state.calibration or "no")
    return facts


def _learned(state: ClassifierState) -> list[str]:
    sums, ledger = state.sums("`info`"), state.ledger
    parts = [counted(len(ledger.photos), "photo"), counted(len(ledger.rows), "other example")]
    without_a_hash = sums.examples.sum() - len(ledger.photos) - len(ledger.rows)
    if without_a_hash and not state.multi_label:
        parts.append(f"{without_a_hash:,} without a hash")
    if sums.unowned:
        parts.append(f"the spread of dropped classes ({sums.unowned:,} or more)")
    return parts
