"""Pretrained encoders beside their publishers' libraries, and the memory of loading, on Linux.

python benchmarks/encoder_speed.py --peers PYTHON

PYTHON is an interpreter with torch, torchvision, timm, transformers and sentence-transformers. Each
side has a process of its own, and they take turns. Both start from a text, or from a decoded photo.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import cbook
from PIL import Image

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DINOV2 = "facebook/dinov2-small"
TIMED = {MINILM: 256, "timm/resnet18.a1_in1k": 8, "timm/resnet50.a1_in1k": 8, DINOV2: 8}
"""The size of a batch for each."""
LOADED = (MINILM, MULTILINGUAL, DINOV2)
TEXT = "Where is my parcel? I ordered it last week"
ROUNDS = 7
SECONDS_PER_TURN = 0.15


def inputs_for(name: str, count: int) -> Any:
    """Returns `TEXT` and then texts of 3 to 30 words, or photos of 512×512 pixels."""
    if name.startswith("sentence-transformers/"):
        random = np.random.RandomState(0)
        others = [random.choice(TEXT.split(), random.randint(3, 31)) for _ in range(count - 1)]
        return [TEXT, *map(" ".join, others)]
    with Image.open(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))) as image:
        return np.array([image.crop((0, top, 512, top + 512)) for top in range(count)])


@functools.cache
def our_classifier(name: str) -> Any:
    import keras_plastic as kp

    clf = kp.IncrementalClassifier(kp.zoo.encoder(name))
    return clf.learn(inputs_for(name, 4), ["a", "a", "b", "b"])


@functools.cache
def peer(name: str) -> Callable[[Any], Any]:
    """Returns the publisher's way from texts or photos to embeddings."""
    import timm
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer

    if name == MINILM:
        encode: Callable[[Any], Any] = SentenceTransformer(name, device="cpu").encode
        return encode
    if name == DINOV2:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name)
    else:
        model = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def embed(photos: Any) -> Any:
        with torch.inference_mode():
            if name == DINOV2:
                return model(**processor(list(photos), return_tensors="pt")).pooler_output.numpy()
            return model(torch.stack([prepare(Image.fromarray(x)) for x in photos])).numpy()

    return embed


def timed(method: str, name: str, count: int) -> dict[str, Any]:
    """Returns the median seconds of one turn's calls, and the first example's result."""
    function = peer(name) if method == "peer" else getattr(our_classifier(name), method)
    x = inputs_for(name, count)
    seconds: list[float] = []
    while sum(seconds) < SECONDS_PER_TURN:
        start = time.perf_counter()
        result = function(x)
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds), "first": result[0].tolist()}


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def loaded(name: str, file: str) -> dict[str, int]:
    """Loads the classifier in `file`, or else the encoder, with which it then writes that file.

    Returns the bytes of the weights, and how far loading raised the peak. The libraries are
    imported and started before. The head has no expansion, so that it counts for little.
    """
    import huggingface_hub.hf_api  # noqa: F401

    import keras_plastic as kp

    kp.zoo.mlp(input_shape=(2,), num_classes=2)(np.zeros((2, 2)))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory("VmRSS")
    is_stored = os.path.exists(file)
    encoder = kp.IncrementalClassifier.load(file).encoder if is_stored else kp.zoo.encoder(name)
    growth = memory("VmHWM") - before
    if not is_stored:
        clf = kp.IncrementalClassifier(encoder, head=kp.incremental.ExactHead(expansion=0))
        clf.learn(inputs_for(name, 2), ["a", "b"]).save(file)
    return {"weights": 4 * encoder.count_params(), "growth": growth}


def serve(side: str) -> None:
    """Answers each line of JSON on stdin, which names a function and its arguments."""
    if side == "ours":
        import keras_plastic_launcher

        keras_plastic_launcher.prepare()
    functions: dict[str, Callable[..., Any]] = {"timed": timed, "loaded": loaded}
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(functions[function](*arguments)), flush=True)


class Worker:
    """A process that runs `serve`."""

    def __init__(self, python: str, side: str, threads: int) -> None:
        limits = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "NPROC")
        quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
        cores = sorted(os.sched_getaffinity(0))[:threads]
        self._process = subprocess.Popen(
            [python, __file__, "--serve", side],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | dict.fromkeys(limits, str(threads)) | quiet,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )

    def ask(self, *request: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"A worker failed at {request}.")
        return json.loads(answer)

    def close(self) -> None:
        self._process.communicate()


def compare(ours: Worker, theirs: Worker, name: str, count: int) -> None:
    """Prints a row of the table of times. The first round warms up, and does not count."""
    workers = {"embed": ours, "predict": ours, "peer": theirs}
    if count > 1:
        del workers["predict"]
    rounds = [
        {method: worker.ask("timed", method, name, count) for method, worker in workers.items()}
        for _ in range(1 + (ROUNDS if count == 1 else ROUNDS // 2))
    ]
    times = {
        method: 1000 * statistics.median(turns[method]["seconds"] for turns in rounds[1:]) / count
        for method in workers
    }
    cells = [
        f"{times[method]:.2f} ({times['peer'] / times[method]:.2f}×)" if method in times else ""
        for method in ("embed", "predict")
    ]
    found, expected = (np.array(rounds[0][method]["first"]) for method in ("embed", "peer"))
    difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(
        f"| {name} | {count} | {times['peer']:.2f} | {' | '.join(cells)} | {difference:.0e} |",
        flush=True,
    )


def print_times(peers: str, threads: int) -> None:
    print(f"Milliseconds an example, on {threads} of the cores, and how many times faster.\n")
    print("| Encoder | Batch | Publisher | `embed` | `predict` | Relative difference |")
    print("| --- | --: | --: | --: | --: | --: |")
    ours, theirs = Worker(sys.executable, "ours", threads), Worker(peers, "peer", threads)
    for name, batch_size in TIMED.items():
        for count in (1, batch_size):
            compare(ours, theirs, name, count)
    ours.close()
    theirs.close()


def print_memory(threads: int) -> None:
    print("\nThe rise in peak memory, as a multiple of the weights.\n")
    print("| Encoder | Weights (MB) | `kp.zoo.encoder` | `IncrementalClassifier.load` |")
    print("| --- | --: | --: | --: |")
    for name in LOADED:
        results = []
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):  # the second finds the file that the first wrote
                worker = Worker(sys.executable, "ours", threads)
                results.append(worker.ask("loaded", name, f"{folder}/classifier.keras"))
                worker.close()
        weights = results[0]["weights"]
        ratios = " | ".join(f"{result['growth'] / weights:.2f}" for result in results)
        print(f"| {name} | {weights / 1e6:.0f} | {ratios} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--threads", type=int, default=1, help="for each side (default: 1)")
    parser.add_argument("--only", choices=["times", "memory"])
    parser.add_argument("--serve", choices=["ours", "peer"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
        return
    if options.only != "memory":
        print_times(options.peers, options.threads)
    if options.only != "times":
        print_memory(options.threads)


if __name__ == "__main__":
    main()
