"""Write the zoo's index and cards from cards.toml, the built models and zoo/measured/.

python zoo/write_cards.py
"""

import json
import math
import statistics
import textwrap
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

import keras_plastic as kp
from keras_plastic._base.text import counted
from keras_plastic.zoo.internal import NAMED, TRAINED

ZOO = Path(__file__).parent
NOTICE = "<!-- Written by zoo/write_cards.py. Edit zoo/cards.toml. -->"
METHOD = [
    """*Parameters* are those that train; a prior has only frozen ones. *MFLOP* is for one image's
forward pass, with two for each multiply-add of the dense, convolutional and attention layers.""",
    "## How they are measured",
    """Accuracy is on all classes at the end, as a mean ± standard error. It comes from
`python zoo/measure.py CARD`. Times include any other work on the machine.""",
    """**Classifiers** get the bundled sample of Fashion-MNIST, with 5,400 images to train and 1,000
to test. Each of five tasks adds two classes to the pool, and lasts 160 steps of 64 images with Adam
at 1e-3. Nothing was tuned, and there is no regularizer.""",
    """**Priors** learn five tasks of disjoint classes with the exact head, which stores no example,
and are scored on 10,000 test images. `mnist`, `fashion_mnist_2` and `cifar` learn all training
images, and the last two are calibrated on 512 of the first task. The others learn 54,000.
Those three and `dp_nas` were measured with the head of 0.2.0, a ridge regression.""",
]


def flops(model: keras.Model) -> int:
    """Returns those of one image's forward pass, with two for each multiply-add."""
    total = 0
    for layer in model.layers:
        positions = math.prod(keras.tree.flatten(layer.output)[0].shape[1:-1])
        if isinstance(layer, keras.layers.MultiHeadAttention):  # its scores, and their use
            total += 2 * positions**2 * layer.num_heads * layer.key_dim
        total += positions * sum(math.prod(w.shape) for w in layer.weights if w.name == "kernel")
    return 2 * total


def call(name: str, arguments: dict[str, Any]) -> str:
    """Returns the line that calls a function of the zoo."""
    words = [
        f"{key}={tuple(value) if isinstance(value, list) else json.dumps(value)}"
        for key, value in arguments.items()
    ]
    return f"kp.zoo.{name}({', '.join(words)})"


def counts(line: str, model: keras.Model, weights: list[Any], cost: int) -> dict[str, str]:
    """Returns a row of the table of sizes: the line that builds a model, and its counts."""
    return {
        "Built by": f"`{line}`",
        "Input": "×".join(map(str, model.input_shape[1:])),
        "Outputs": f"{model.output_shape[-1]:,}",
        "Parameters": f"{sum(math.prod(weight.shape) for weight in weights):,}",
        "MFLOP": f"{cost / 1e6:,.2f}",
    }


def classifier_counts(line: str, model: keras.Model) -> dict[str, str]:
    return counts(line, model, model.trainable_weights, flops(model))


def card_counts(name: str, card: dict[str, Any], arguments: dict[str, Any]) -> dict[str, str]:
    if not card.get("prior"):
        return classifier_counts(call(name, arguments), getattr(kp.zoo, name)(**arguments))
    model = kp.zoo.deep_prior(name)  # whose weights are all frozen
    cost = kp.zoo.prior_cost(name).flops
    return counts(f'kp.zoo.deep_prior("{name}")', model, model.weights, cost)


def scores(run: dict[str, Any]) -> dict[str, str]:
    percent = [100 * value for value in run["test_accuracy"]]
    error = statistics.stdev(percent) / math.sqrt(len(percent))
    return {
        "Test accuracy (%)": f"{statistics.mean(percent):.2f} ± {error:.2f}",
        "Seconds a seed": f"{min(run['seconds']):.0f}–{max(run['seconds']):.0f}",
    }


def table(rows: list[dict[str, str]]) -> str:
    sides = ["--:" if cell[0].isdigit() else "---" for cell in rows[0].values()]
    lines: list[Iterable[str]] = [rows[0], sides, *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def prose(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def card_page(name: str, card: dict[str, Any], sizes: list[dict[str, str]]) -> list[str]:
    """Returns the paragraphs of one card."""
    measured = json.loads((ZOO / "measured" / f"{name}.json").read_bytes())
    runs = measured["runs"]
    machine = measured["environment"]
    if [run["arguments"] for run in runs] != card.get("measured", [{}]):
        raise ValueError(f"The card's models have changed. Run: {measured['command']}")
    prior = card.get("prior")
    data = [{"Data": f"`{run['arguments'].get('dataset', 'fashion_mnist')}`"} for run in runs]
    labels = data if prior else [{"Built by": size["Built by"]} for size in sizes[-len(runs) :]]
    rows = [label | scores(run) for label, run in zip(labels, runs, strict=True)]
    threads = counted(machine["threads"], "thread")
    setting = f"""[Seeds {", ".join(map(str, measured["seeds"]))}](measured/{name}.json), by [this
method](README.md#how-they-are-measured), on a {machine["device"]}: {threads} of an
{machine["cpu"]}, with {machine["backend"]} and Keras {machine["keras"]}. The peak was
{measured["peak_bytes"] / 1e9:.1f} GB."""
    page = [
        f"# {card.get('title', f'The prior `{name}`')}",
        prose(card["about"]),
        f"`{NAMED[name]}`" if prior else table(sizes),
        table(rows),
        prose(setting),
    ]
    if "elsewhere" in card:
        page.append(prose(card["elsewhere"]))
    page.append(prose(f"**Not measured.** {card['unmeasured']}"))
    return page


def trained_page(card: dict[str, Any]) -> list[str]:
    """Returns the paragraphs of the page that has a card for each trained model."""
    sizes = [
        classifier_counts(f'kp.zoo.pretrained("{name}")', kp.zoo.pretrained(name))
        for name in TRAINED
    ]
    page = ["# Trained models", prose(card["about"]), table(sizes)]
    for name in TRAINED:
        measured = json.loads((ZOO / "measured" / f"{name}.json").read_bytes())
        arguments, machine = measured["model"], measured["environment"]
        line = call(arguments.pop("name"), arguments)
        result = f"""It has **{measured["test_accuracy"]:.2%}** on the test images, after
{measured["steps"]:,} steps. Those took {measured["seconds"] / 60:.0f} minutes with
{counted(machine["threads"], "thread")} of an {machine["cpu"]}, with {machine["backend"]} and Keras
{machine["keras"]}."""
        page += [f"## `{name}`", f"`{line}`", prose(f"{result} {card['notes'].get(name, '')}")]
        page.append(f"```sh\n{measured['command']}\n```")
    return [*page, "## Limits", prose(card["limits"])]


def pages() -> dict[str, str]:
    """Returns the text of each file, by its name."""
    cards = tomllib.loads((ZOO / "cards.toml").read_text(encoding="utf-8"))
    paragraphs = {"pretrained.md": trained_page(cards.pop("pretrained"))}
    index = []
    for name, card in cards.items():
        builds = [*card.get("listed", []), *card.get("measured", [{}])]
        builds = [{}] if card.get("prior") else builds
        sizes = [card_counts(name, card, arguments) for arguments in builds]
        paragraphs[f"{name}.md"] = card_page(name, card, sizes)
        link = f"[{card.get('title', name)}]({name}.md)"
        index.append({"Card": link} | sizes[builds.index({})])
    paragraphs["README.md"] = [
        "# The zoo",
        prose(
            "Each card has a model's variants, what we measured, and what we did not. Nothing "
            "was measured on a GPU. Five [trained models](pretrained.md) come with the package. "
            "[Classifiers](../docs/models.md#the-zoo) put out logits, and "
            "[priors](../docs/deep-priors.md) features."
        ),
        table(index),
        *map(prose, METHOD),
    ]
    return {file: "\n\n".join([NOTICE, *parts]) + "\n" for file, parts in paragraphs.items()}


if __name__ == "__main__":
    for file, text in pages().items():
        (ZOO / file).write_text(text, encoding="utf-8")
