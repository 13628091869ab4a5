"""Train one model on one stream, or resume it."""

import argparse
import hashlib
import json
from pathlib import Path

from ._flags import Override, add_config_flags, overrides


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("config", nargs="?", help="a TOML file; flags replace its values")
    parser.add_argument(
        "--out", help="the run folder (default: one below runs/, named by the flags)"
    )
    parser.add_argument("--seed", action=Override, metavar="N", help="default: 0")
    add_config_flags(parser, arguments)


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic.experiments.internal import result_settings

    changes = overrides(options)
    out = options.out
    if out is None:
        named_by = result_settings(changes)
        digest = hashlib.sha256(json.dumps(named_by, sort_keys=True, default=str).encode())
        name = Path(options.config).stem if options.config else "run"
        out = Path("runs", f"{name}-{digest.hexdigest()[:8]}" if named_by else name)
    result = kp.experiments.run(options.config or {}, out, overrides=changes)
    last = result.tasks[-1]
    if result.model is None:  # a function, which has printed what it logged
        figures = [f"{key} {value}" for key, value in last.items() if key not in ("step", "final")]
        print(f"At the end: {', '.join(figures)}. The run is in {out}")
        return 0
    figures = [
        f"{name} {last[f'{key}_accuracy']:.4f}"
        for key, name in (("train", "train"), ("val", "validation"), ("test", "test"))
        if last[f"{key}_accuracy"] is not None
    ]
    print(f"Final accuracy: {', '.join(figures)}. The run is in {out}")
    return 0
