"""What `diagnose` returns."""

import dataclasses
import math
from typing import Any

import numpy as np

from keras_plastic._base.text import aligned, counted, listing, wrapped
from keras_plastic._diagnose._verdict import CONFIDENCE, Verdict

_COLUMNS = {
    "dead_fraction": ("dead", ".0%"),
    "dormant_fraction": ("dormant", ".0%"),
    "sign_entropy": ("sign entropy", ".2f"),
    "effective_rank": ("effective rank", ".1f"),
}
"""The title and the number format of each diagnostic in the table of layers."""
_MAX_ROWS = 12


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Diagnosis:
    """Whether a model has lost plasticity, and the evidence, which prints as a report.

    Attributes:
        verdict: "lost_plasticity" if all of `interval` is above the tolerance, "healthy" if all of
            it is below, and otherwise "inconclusive". It is that too if a loss does not show on
            the validation data.
        gap: How far the model's loss ends above the twin's, as a share of what the twin learned:
            0 if they end level, 1 if the model learns nothing, negative if it ends ahead. NaN if a
            run diverged or the twin learned too little.
        interval: The 90% confidence interval of `gap`, over the seeds.
        losses: Without penalties: the model's at the "start"; the "baseline" of ignoring the
            inputs; and lists by seed of the final ones of "model" and "twin", and of
            "model_validation" and "twin_validation" if there was such data.
        look_alikes: A description of each of "spent_learning_rate", "frozen_layers" and
            "stale_normalization" that was found. The verdict does not depend on them.
        advice: What to try.
        remedies: With `remedy_seconds`, best first: each one's "name", the "code" that applies it,
            its validation "losses" by seed, their mean "loss", and the 90% "interval" of its
            difference from doing nothing.
        notes: How the test differed from the model's own training.
        diagnostics: Those of the model as it is, with each layer's under "layers".
        twin_diagnostics: Those of a trained twin.
        touched_layers: The layers that were trained in the copies, and are new in the twin.
        settings: The budget, the optimizer and the tolerance.
    """

    verdict: Verdict
    gap: float
    interval: tuple[float, float]
    losses: dict[str, Any]
    look_alikes: dict[str, str]
    advice: list[str]
    notes: list[str]
    diagnostics: dict[str, Any]
    twin_diagnostics: dict[str, Any]
    touched_layers: dict[str, str]
    settings: dict[str, Any]
    remedies: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def __repr__(self) -> str:
        low, high = self.interval
        return f"<Diagnosis {self.verdict}: gap {self.gap:.2f}, from {low:.2f} to {high:.2f}>"

    def __str__(self) -> str:
        sections = [
            [f"Verdict: {self.verdict}"],
            [wrapped(line) for line in self._evidence()],
            self._layer_table(),
            self._remedy_table(),
            _bullets("Look-alikes", list(self.look_alikes.values())),
            _bullets("What to try", self.advice),
            _bullets("Notes", self.notes),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _evidence(self) -> list[str]:
        """Returns the lines on the losses, the gap and the budget."""
        settings = self.settings
        mean = {name: float(np.mean(losses)) for name, losses in self.losses.items()}
        lines = [
            f"Loss: the model went from {mean['start']:.4g} to {mean['model']:.4g}, and a fresh "
            f"twin reached {mean['twin']:.4g}. Ignoring the inputs gives {mean['baseline']:.4g}."
        ]
        if "model_validation" in mean:
            lines.append(
                f"Validation loss: {mean['model_validation']:.4g}, against the twin's "
                f"{mean['twin_validation']:.4g}."
            )
        if not math.isnan(self.gap):
            lines.append(
                f"Gap: {self.gap:+.0%} of what the twin learned ({CONFIDENCE:.0%} interval "
                f"{self.interval[0]:+.0%} to {self.interval[1]:+.0%}; the tolerance is "
                f"{settings['tolerance']:.0%})."
            )
        examples = f"{settings['examples']:,} examples"
        if settings["shuffle_targets"]:
            examples += " with shuffled targets"
        lines.append(
            f"Budget: {settings['seeds']} seeds of {settings['steps']:,} steps, in batches of "
            f"{settings['batch_size']} from {examples}, with a new {settings['optimizer']} at "
            f"{settings['learning_rate']:.2g}."
        )
        lines.append(f"Trained, and new in the twin: {listing(self.touched_layers)}.")
        return lines

    def _remedy_table(self) -> list[str]:
        if not self.remedies:
            return []
        seeds = counted(len(self.remedies[0]["losses"]), "seed")
        rows = [[f"Remedy ({seeds})", "validation loss", "against nothing"]]
        for remedy in self.remedies:
            low, high = remedy["interval"]
            is_nothing = not remedy["code"]
            interval = "" if is_nothing or math.isnan(low) else f"{low:+.3f} to {high:+.3f}"
            rows.append([remedy["name"], f"{remedy['loss']:.4g}", interval])
        return _table_lines(rows)

    def _layer_table(self) -> list[str]:
        """Returns the lines on the model's activations, with the twin's figures in brackets."""
        layers = {
            name: figures
            for name, figures in self.diagnostics["layers"].items()
            if "dead_fraction" in figures
        }
        if not layers:
            return []
        twin = self.twin_diagnostics.get("layers", {})
        excess_dormant = {
            name: figures["dormant_fraction"] - twin.get(name, {}).get("dormant_fraction", 0)
            for name, figures in layers.items()
        }
        shown = sorted(layers, key=lambda name: -excess_dormant[name])[:_MAX_ROWS]
        rows = [["Layer (the twin's in brackets)", *(title for title, _ in _COLUMNS.values())]]
        for name, figures in layers.items():  # in the model's order
            if name in shown:
                rows.append([name, *_layer_cells(figures, twin.get(name))])
        lines = _table_lines(rows)
        if len(shown) < len(layers):
            lines.append(
                f"Of {len(layers)} layers, these {len(shown)} are the most dormant next to the "
                "twin's."
            )
        return lines


def _layer_cells(figures: dict[str, float], twin: dict[str, float] | None) -> list[str]:
    cells = []
    for key, (_, number_format) in _COLUMNS.items():
        cell = format(figures[key], number_format)
        if twin is not None:
            cell += f" ({twin[key]:{number_format}})"
        cells.append(cell)
    return cells


def _table_lines(rows: list[list[str]]) -> list[str]:
    """Returns a table with its first column aligned to the left, and the others to the right."""
    right = [column > 0 for column in range(len(rows[0]))]
    return ["   ".join(row).rstrip() for row in aligned(rows, right)]


def _bullets(title: str, items: list[str]) -> list[str]:
    """Returns the lines of a titled list; none if it is empty."""
    if not items:
        return []
    return [f"{title}:", *(wrapped(f"- {item}") for item in items)]
