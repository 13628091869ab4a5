"""Start TensorFlow the way a command wants it: quietly, and with its fast CPU kernels.

This module lies outside the package because its settings only count before Keras is imported.
A script calls `prepare()` first and imports `keras_plastic` afterwards.
"""

import argparse
import contextlib
import dataclasses
import gc
import importlib.abc
import importlib.util
import io
import itertools
import os
import platform
import re
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

__all__ = ["SEARCH_FLAGS", "SearchSettings", "main", "plain_errors", "prepare", "run_recipe"]
SEARCH_FLAGS: dict[str, dict[str, Any]] = {
    "--space": {
        "choices": ["extended", "layers", "paper"],
        "help": "default: extended, or the folder's",
    },
    "--learner": {
        "choices": ["progressive", "paper"],
        "help": "default: progressive, but the paper's in its space",
    },
    "--pure": {"action": "store_true", "help": "only priors that look at no data"},
}
"""Of `keras-plastic search`, and of the recipes that search."""
_OPTIONAL = ("jax", "matplotlib", "pandas", "scipy", "sklearn", "torch")
_BAD_INPUT = (
    ValueError,
    TypeError,
    OSError,
    ImportError,
    RuntimeError,
    FloatingPointError,
    SyntaxError,
    MemoryError,
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `keras-plastic` command, and return its exit status.

    Its code is loaded under another name, without the package around it, so that `--help` and
    mistakes in the flags are answered before Keras has to be imported.

    Args:
        arguments: The words after the command's name. By default those of `sys.argv`.
    """
    package = importlib.util.find_spec("keras_plastic")
    assert package
    source = Path(str(package.origin)).parent / "cli" / "__init__.py"
    spec = importlib.util.spec_from_file_location("_keras_plastic_cli", source)
    assert spec
    assert spec.loader
    cli = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(cli)

    def start(brief: bool) -> None:
        # A caller that passes `arguments` lives on, and may need all of Keras.
        lean = brief and arguments is None
        with _without_optional_libraries() if lean else contextlib.nullcontext():
            prepare()

    with plain_errors():
        return int(cli.main(arguments, start, _bare_package))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """The settings of a recipe that searches for a deep prior. `SEARCH_FLAGS` replace some."""

    trials: int  # of a search
    max_flops: float | None = None  # by default no limit
    max_features: int
    examples: int | None = None  # for a reward; by default the search's own number
    reward: str
    space: str | None = None  # by default the search's own
    learner: str | None = None  # likewise
    pure: bool = False  # only priors that look at no data

    def search_options(self) -> dict[str, Any]:
        """Returns the arguments of `kp.search.run`."""
        return {
            "max_trials": self.trials,
            "max_flops": self.max_flops,
            "max_features": self.max_features,
            "examples": self.examples,
            "reward": self.reward,
            "space": self.space,
            "learner": self.learner,
            "calibrate": not self.pure,
        }


def run_recipe(recipe: dict[str, Any]) -> None:
    """Read the flags, and run a recipe's experiment to its report. See docs/recipes.md.

    Args:
        recipe: The `globals()` of its file.
    """
    parser = argparse.ArgumentParser(
        description=recipe["__doc__"], formatter_class=argparse.RawDescriptionHelpFormatter
    )
    # `run_recipe` of the package says what is wrong with a recipe that lacks these.
    presets = list(recipe.get("PRESETS", ()))
    experiments = list(recipe.get("EXPERIMENTS", ()))
    parser.add_argument("--preset", choices=presets or None, help="default: the first")
    parser.add_argument("--dataset", help="a name or a path, as for kp.data.load")
    parser.add_argument("--seeds", type=int, nargs="+", help="how many seeds, or a list of them")
    parser.add_argument("--out", help="the folder for the results (default: one below runs/)")
    parser.add_argument("--experiment", choices=experiments or None, help="default: the first")
    for flag, options in recipe.get("FLAGS", {}).items():
        parser.add_argument(flag, **options | {"default": None})  # so that the preset's value stays
    flags = parser.parse_args()
    with plain_errors():
        prepare()
        from keras_plastic.experiments import internal

        status = internal.run_recipe(recipe, flags)
    if status:
        sys.exit(status)


def prepare() -> None:
    """Turn oneDNN on and import Keras without its start-up messages.

    Variables that are already set win: `TF_CPP_MIN_LOG_LEVEL=0` brings the messages back.
    """
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_DISABLE", "1")  # the download bars of tensorflow-datasets
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    with _stderr_held_back() if quiet else contextlib.nullcontext(), _without_garbage_collection():
        import keras  # noqa: F401

        with contextlib.suppress(ImportError):
            import tensorflow  # noqa: F401 - on any backend, Keras loads it when it saves


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Show warnings as lines, and exit with a message instead of a traceback on bad input.

    `KERAS_PLASTIC_DEBUG=1` keeps the traceback. What stdout cannot encode is printed as an escape.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {_harmless_text(message)}\n"
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes a run, sweep or search.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # the reader has had enough, as in `keras-plastic predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except _BAD_INPUT as error:
        if os.environ.get("KERAS_PLASTIC_DEBUG"):
            raise
        print(f"{_users_frames(error)}Error: {_harmless_text(error)}", file=sys.stderr)
        sys.exit(1)
    finally:
        warnings.formatwarning = usual


def _harmless_text(message: object) -> str:
    """Return the text without Keras's bold type, and with any control character as an escape."""
    text = re.sub(r"\x1b\[[01]m", "", str(message))
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def _users_frames(error: BaseException) -> str:
    """Return the lines of the user's own files, such as a method's, that led to the error."""
    package = str(Path(__file__).with_name("keras_plastic")) + os.sep
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    called = itertools.dropwhile(lambda frame: not frame.filename.startswith(package), frames)
    libraries = (package, sys.prefix, sys.base_prefix, "<")
    return "".join(
        traceback.format_list([f for f in called if not f.filename.startswith(libraries)])
    )


@contextlib.contextmanager
def _bare_package() -> Iterator[None]:
    """Let the package's parts be imported without its `__init__`, which imports Keras."""
    if "keras_plastic" in sys.modules:
        yield
        return
    spec = importlib.util.find_spec("keras_plastic")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == spec.name]:
            del sys.modules[name]


@contextlib.contextmanager
def _without_optional_libraries() -> Iterator[None]:
    """Hide libraries that TensorFlow and Keras would import, and would take long over."""

    class Finder(importlib.abc.MetaPathFinder):
        def find_spec(self, name: str, *_: Any, **__: Any) -> None:
            on_jax = "jax" in sys.modules or (name == "jax" and "tensorflow" not in sys.modules)
            if name in _OPTIONAL and not on_jax:
                raise ModuleNotFoundError(name, name=name)

    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Hide what is imported from the collector: it is never garbage, and takes long to search."""
    first = "keras" not in sys.modules
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
        if enabled:
            gc.enable()


@contextlib.contextmanager
def _stderr_held_back(*, shown_on_failure: bool = True) -> Iterator[None]:
    """Drop what C++ code writes to stderr, which ignores the log level."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            if shown_on_failure:
                held.seek(0)
                os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


if __name__ == "__main__":
    sys.exit(main())
