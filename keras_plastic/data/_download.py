"""Preparing a TFDS data set, and giving up quickly when its files cannot be fetched."""

import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_plastic._base import checks

_ANSWER_SECONDS = 7.0
_STALL_SECONDS = 60.0


class _UnreachableError(Exception):
    pass


def prepare(builder: Any, name: str, root: Path | None = None) -> None:
    """Download and prepare, unless that was done. One process at a time does it.

    `root` has the downloads, if that is not the builder's own folder.
    """
    import requests
    import tensorflow_datasets as tfds

    if builder.is_prepared():
        return
    root = root or Path(builder.data_dir_root)
    root.mkdir(parents=True, exist_ok=True)
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        with filelock.FileLock(root / f".{builder.name}.lock"), _impatient_downloads():
            builder.download_and_prepare(download_dir=root / "downloads", download_config=config)
    except (_UnreachableError, requests.RequestException, tfds.download.DownloadError) as error:
        debian = " Or install Debian's dataset-fashion-mnist." if name == "fashion_mnist" else ""
        raise ConnectionError(
            f"Cannot download {name}: {error}. To supply it, pass the path of a copy (IDX files, a "
            f"CIFAR archive, .npz or class folders) instead of the name; or put its original files "
            f"in {root / 'downloads' / 'manual'}; or set TFDS_DATA_DIR to a folder where it is "
            f"prepared.{debian} On a slow network, raise KERAS_PLASTIC_TIMEOUT (seconds)."
        ) from None


@contextlib.contextmanager
def _impatient_downloads() -> Iterator[None]:
    """TFDS has no time-out and retries for minutes, with no setting for either."""
    from tensorflow_datasets.core.download import downloader

    patient, seconds = downloader._open_url, _seconds_to_answer()

    def open_url(url: str, **kwargs: Any) -> Any:
        if url.startswith("http"):
            _require_answer(url, seconds)
        return patient(url, **{"timeout": _STALL_SECONDS, **kwargs})

    downloader._open_url = open_url
    try:
        yield
    finally:
        downloader._open_url = patient


def _seconds_to_answer() -> float:
    seconds: str | float = os.environ.get("KERAS_PLASTIC_TIMEOUT") or _ANSWER_SECONDS
    with contextlib.suppress(ValueError):
        seconds = float(seconds)
    return checks.number("KERAS_PLASTIC_TIMEOUT", seconds, minimum=0.001)


def _require_answer(url: str, seconds: float) -> None:
    """Ask from a thread, because no time-out of `requests` covers a hanging name look-up."""
    import requests

    problem: concurrent.futures.Future[str] = concurrent.futures.Future()

    def ask() -> None:
        try:
            with requests.get(url, stream=True, timeout=2 * seconds) as response:
                problem.set_result("" if response.ok else f"answers HTTP {response.status_code}")
        except requests.RequestException as error:
            problem.set_result(f"cannot be reached ({type(error).__name__})")

    threading.Thread(target=ask, daemon=True).start()
    try:
        reason = problem.result(seconds)
    except TimeoutError:
        reason = f"did not answer in {seconds:g} s"
    if reason:
        raise _UnreachableError(f"{url} {reason}")
