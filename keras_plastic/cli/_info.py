"""Show what a classifier takes, what it has learned, and whether it is calibrated."""

import argparse
import json
from typing import Any

from ._changing import add_model
from ._printing import say, say_table


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    parser.add_argument("--json", action="store_true", help="print the same as JSON")


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.incremental import IncrementalClassifier
    from keras_plastic.incremental.internal import state_of

    state = state_of(IncrementalClassifier.load(options.model))
    facts, counts = _facts(state), state.counts()
    if options.json:
        classes = [{"class": name, "examples": count} for name, count in counts.items()]
        print(json.dumps(facts | {"classes": classes}, indent=2), flush=True)
        return 0
    for name, fact in facts.items():
        say(f"{name.capitalize() + ':':<13}{fact}")
    say("")
    rows = [[name, "" if count is None else f"{count:,}"] for name, count in counts.items()]
    say_table(["class", "examples"], rows, text=1)
    return 0


def _facts(state: Any) -> dict[str, str]:
    """Returns a phrase for each subject."""
    from keras_plastic._base.text import counted
    from keras_plastic.incremental import ExactHead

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


def _learned(state: Any) -> list[str]:
    from keras_plastic._base.text import counted

    sums, ledger = state.sums("`info`"), state.ledger
    parts = [counted(len(ledger.photos), "photo"), counted(len(ledger.rows), "other example")]
    without_a_hash = sums.examples.sum() - len(ledger.photos) - len(ledger.rows)
    if without_a_hash and not state.multi_label:
        parts.append(f"{without_a_hash:,} without a hash")
    if sums.unowned:
        parts.append(f"the spread of dropped classes ({sums.unowned:,} or more)")
    return parts
