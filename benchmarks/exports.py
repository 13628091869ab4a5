"""The speed of float and int8 exports on one thread, beside the publisher's int8 model.

python benchmarks/exports.py --intents data_full.json --photos cifar10.npz

It needs the extras `onnx` and `pretrained`. The runtimes take turns, and each starts from token ids
or from decoded photos. It also prints the test accuracy of each export that it times.
"""

import argparse
import dataclasses
import json
import statistics
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import numpy as np
from PIL import Image

import keras_plastic as kp
from keras_plastic._base.checks import import_optional
from keras_plastic._base.types import Array
from keras_plastic.layers.internal import token_ids

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PUBLISHERS_INT8 = ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
RESNET = "timm/resnet18.a1_in1k"
ROUNDS = 7
TEXTS_IN_A_BATCH = 32
PHOTOS_IN_A_BATCH = 8
PHOTOS_TO_LEARN = 500
PHOTOS_TO_TEST = 400


@dataclasses.dataclass(frozen=True)
class Contender:
    """A loaded file. `run` takes a batch, and gives scores unless it is only an encoder."""

    name: str
    path: Path
    run: Callable[[Array], Any]
    gives_scores: bool = True


def onnx_session(path: Path) -> Any:
    runtime = import_optional("onnxruntime", "onnx", "This benchmark")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def runner_for(path: Path) -> Callable[[Array], Any]:
    import tensorflow as tf

    if path.suffix == ".onnx":
        session = onnx_session(path)
        return lambda x: session.run(None, {"inputs": x})[0]
    with warnings.catch_warnings(action="ignore"):  # it advertises its successor
        serve = tf.lite.Interpreter(str(path), num_threads=1).get_signature_runner()
    return lambda x: serve(inputs=x)["scores"]


def exports_of(clf: kp.IncrementalClassifier, folder: Path, examples: Any) -> Iterator[Contender]:
    for runtime, suffix in (("ONNX", ".onnx"), ("TFLite", ".tflite")):
        for kind in ("float", "int8"):
            path = folder / f"{kind}{suffix}"
            is_int8 = kind == "int8"
            clf.export(path, int8=is_int8, examples=examples if is_int8 else None)
            yield Contender(f"{runtime}, {kind}", path, runner_for(path))


def our_encoder(encoder: Any, folder: Path) -> Contender:
    """The encoder without a head, which shows what the head costs."""
    path = folder / "encoder.onnx"
    kp.export(encoder, path, int8=True)
    return Contender("Our encoder alone, ONNX, int8", path, runner_for(path), gives_scores=False)


def publishers_model() -> Contender:
    """The encoder alone, up to its tokens: it neither pools them nor classifies."""
    hub = import_optional("huggingface_hub", "pretrained", "This benchmark")
    path = Path(hub.hf_hub_download(*PUBLISHERS_INT8))
    session = onnx_session(path)

    def run(x: Array) -> Any:
        ids = x.astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
        return session.run(None, feeds)

    return Contender("The publisher's encoder alone, ONNX, int8", path, run, gives_scores=False)


def milliseconds(contenders: list[Contender], batches: list[Array]) -> list[float]:
    """Returns each contender's median time for an example of these batches."""
    count = sum(len(batch) for batch in batches)
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, own_times in zip(contenders, times, strict=True):
            contender.run(batches[0])  # the others have pushed its weights out of the caches
            start = time.perf_counter()
            for batch in batches:
                contender.run(batch)
            own_times.append(1000 * (time.perf_counter() - start) / count)
    return [statistics.median(own_times) for own_times in times]


def print_table(
    title: str,
    contenders: list[Contender],
    *,
    singles: list[Array],
    timed_batches: list[Array],
    test_batches: list[Array],
    class_indices: Sequence[int],
) -> None:
    alone = milliseconds(contenders, singles)
    batched = milliseconds(contenders, timed_batches)
    print(f"\n| {title} | MB | Alone, ms | In a batch, ms | Test accuracy |")
    print("| --- | --: | --: | --: | --: |")
    for contender, one, many in zip(contenders, alone, batched, strict=True):
        accuracy = ""
        if contender.gives_scores:
            scores = np.concatenate([contender.run(batch) for batch in test_batches])
            accuracy = f"{np.mean(scores.argmax(axis=1) == class_indices):.2%}"
        size = contender.path.stat().st_size / 1e6
        print(f"| {contender.name} | {size:.0f} | {one:.2f} | {many:.2f} | {accuracy} |")


def measure_texts(source: Path, folder: Path) -> None:
    data = json.loads(source.read_text("utf-8"))
    encoder = kp.zoo.encoder(MINILM)
    clf = kp.IncrementalClassifier(encoder)
    clf.learn([text for text, _ in data["train"]], [label for _, label in data["train"]])
    contenders = [*exports_of(clf, folder, examples=None)]
    contenders += [our_encoder(encoder, folder), publishers_model()]
    tokenizer = zipfile.ZipFile(folder / "int8.tflite").read("tokenizer.json").decode()
    test = sorted(data["test"], key=lambda pair: len(pair[0]))  # for less padding
    texts = [text for text, _ in test]
    starts = range(0, len(texts), TEXTS_IN_A_BATCH)
    batches = [token_ids(tokenizer, texts[i : i + TEXTS_IN_A_BATCH]) for i in starts]
    print_table(
        "A text of CLINC150, MiniLM",
        contenders,
        singles=[token_ids(tokenizer, [text]) for text, _ in data["test"][::45]],
        timed_batches=batches[10::25],
        test_batches=batches,
        class_indices=[clf.classes.index(label) for _, label in test],
    )


def measure_photos(source: Path, folder: Path) -> None:
    encoder = kp.zoo.encoder(RESNET)
    size = encoder.input_shape[1:3]
    data = kp.data.load(source, validation=0)

    def sample(split: Any, count: int) -> tuple[Array, Array]:
        x, y = split.arrays()
        rows = np.random.RandomState(0).permutation(len(y))[:count]
        photos = [Image.fromarray(np.rint(255 * image).astype(np.uint8)) for image in x[rows]]
        return np.stack([np.asarray(photo.resize(size)) for photo in photos]), y[rows]

    x, y = sample(data.train, PHOTOS_TO_LEARN)
    x_test, y_test = sample(data.test, PHOTOS_TO_TEST)
    clf = kp.IncrementalClassifier(encoder).learn(x, y)
    batches = np.split(x_test, PHOTOS_TO_TEST // PHOTOS_IN_A_BATCH)
    print_table(
        "A photo, ResNet-18",
        list(exports_of(clf, folder, examples=x)),
        singles=[batch[:1] for batch in batches[:PHOTOS_IN_A_BATCH]],
        timed_batches=batches[:1],
        test_batches=batches,
        class_indices=[clf.classes.index(label) for label in y_test.tolist()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--intents", type=Path, help="CLINC150's data_full.json")
    parser.add_argument("--photos", type=Path, help="an .npz file of labelled colour photos")
    options = parser.parse_args()
    if not (options.intents or options.photos):
        parser.error("pass --intents, --photos or both")
    for source, measure in ((options.intents, measure_texts), (options.photos, measure_photos)):
        if source:
            with tempfile.TemporaryDirectory() as folder:
                measure(source, Path(folder))


if __name__ == "__main__":
    main()
