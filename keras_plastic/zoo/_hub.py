"""Downloading a model's files from Hugging Face, with plain errors."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_plastic._base import checks
from keras_plastic._base.text import error_summary

_NO_SUCH_MODEL = (401, 403, 404)
"""The HTTP statuses for a model that is private, gated or missing."""
_TOO_MANY_REQUESTS = 429


def is_hub_name(name: object) -> bool:
    """Returns whether `name` has the form "owner/model"."""
    return isinstance(name, str) and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def download_settings(name: str, revision: str | None) -> Path:
    """Returns the cache's folder with a model's JSON files. The folder's name is the commit."""
    return _download(name, revision, ["*.json"])


def download_weights(name: str, commit: str) -> None:
    """Adds the weights to the folder that `download_settings` returned."""
    _download(name, commit, ["model.safetensors", "model-*.safetensors"])


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    hub = checks.import_optional("huggingface_hub", "pretrained", "A pretrained encoder")
    try:
        folder = hub.snapshot_download(
            name,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=["onnx/*", "openvino/*"],
        )
    except Exception as error:  # the HTTP client's errors share no base with the Hub's
        raise _plain_error(error, name, revision, hub.errors) from error
    return Path(folder)


def _plain_error(error: Exception, name: str, revision: str | None, errors: Any) -> Exception:
    """Returns an error that says what went wrong. `errors` is the client's module of them."""
    responses = [getattr(cause, "response", None) for cause in _causes(error)]
    status = next((response.status_code for response in responses if response is not None), None)
    if isinstance(error, errors.RevisionNotFoundError):
        return ValueError(f"{name} has no revision {revision!r} on Hugging Face.")
    if status in _NO_SUCH_MODEL or isinstance(error, errors.HFValidationError):
        return ValueError(
            f"There is no folder {name}, and Hugging Face offers no such model. Check the "
            "spelling. For a private or gated one, run `hf auth login`."
        )
    if status == _TOO_MANY_REQUESTS:
        return ConnectionError(
            f"{name} has not been downloaded: Hugging Face limits the rate of requests (HTTP 429). "
            "Try again in a few minutes, or raise the limit with `hf auth login`."
        )
    if status is not None:
        return ConnectionError(
            f"{name} has not been downloaded: Hugging Face answered HTTP {status}. Try again later."
        )
    if isinstance(error, errors.LocalEntryNotFoundError):
        return ConnectionError(
            f"{name} has not been downloaded, and Hugging Face cannot be reached. Connect once, or "
            "pass a folder with the model's files."
        )
    if isinstance(error, OSError) and error.errno:
        return OSError(f"{name} cannot be stored in Hugging Face's cache (HF_HOME): {error}")
    return ConnectionError(f"The download of {name} broke off. Try again. {error_summary(error)}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
