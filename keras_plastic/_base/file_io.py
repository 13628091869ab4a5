"""Writing files so that a reader sees the old one or the new one, never a part."""

import contextlib
import errno
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

_PARTIAL = ".partial-"
"""A file that is still being written is named this, the writer's process id, and its own name."""
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`, in UTF-8 and with its line endings as they are."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that becomes `path` if the block succeeds.

    If `path` exists, only the owner can read the new content until it has that file's access.
    """
    temporary = path.with_name(f"{_PARTIAL}{os.getpid()}-{path.name}")
    try:
        with naming_in_errors(path):
            if path.exists():
                temporary.unlink(missing_ok=True)  # a killed writer's, whose mode would stay
                temporary.touch(mode=0o600)
            yield temporary
        with naming_in_errors(path), temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            copy_access(path, temporary)
        temporary.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        if error.filename != str(temporary):
            raise
        # The user knows the file by its final name.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename in `folder` survive a power cut. Only POSIX systems can open a folder."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def copy_access(source: Path, target: Path) -> None:
    """Give `target` the group and mode of `source`, so that nobody else can read it."""
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    if status.st_gid != target.stat().st_gid:
        try:
            os.chown(target, -1, status.st_gid)
        except PermissionError:  # the group's rights would pass to another group
            mode &= ~stat.S_IRWXG
    target.chmod(mode)


@contextlib.contextmanager
def naming_in_errors(path: Path) -> Iterator[None]:
    """Add `path` to the system's error for a full disk, which does not say what was written."""
    try:
        yield
    except OSError as error:
        if error.filename or error.errno not in _OUT_OF_SPACE:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


def checked_target(path: Path, suffix: str) -> Path:
    """Return the file to write: for a link, the one that it points to."""
    if path.suffix != suffix:
        raise ValueError(f"The file's name must end in {suffix}. Received: path={str(path)!r}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}.")
    return path.resolve() if path.resolve().suffix == suffix else path


def check_writable(path: Path) -> None:
    """Raise an error if `path` cannot be written. Call it before any work is done.

    It also looks at the file's own mode, which replacing it by a rename would ignore.
    """
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not folder.is_dir():
        raise NotADirectoryError(f"Cannot write {path}, because {folder} is not a folder.")
    for part in (folder, path):
        if os.path.exists(part) and not os.access(part, os.W_OK):
            raise PermissionError(f"Cannot write {path}, because {part} is read-only.")


@contextlib.contextmanager
def exclusive_access(path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Lock `path` against other processes that would read and replace it.

    `waiting` is called first if another has the lock. Partial files of killed writers are deleted.
    """
    import filelock

    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        acquired = lock.acquire(blocking=False)
    except filelock.Timeout:
        waiting()
        acquired = lock.acquire()
    with acquired:
        # The folder's other files may have writers that are alive.
        of_this_file = re.compile(rf"{re.escape(_PARTIAL)}\d+-{re.escape(path.name)}")
        for leftover in path.parent.glob(f"{_PARTIAL}*"):
            if of_this_file.fullmatch(leftover.name):
                leftover.unlink()
        yield


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left in `folder`. The caller must be its only writer."""
    for leftover in folder.glob(f"{_PARTIAL}*"):
        leftover.unlink()


def zip_has(path: Path, entry: str) -> bool:
    """Return whether `path` is a zip file that holds `entry`."""
    with contextlib.suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return entry in archive.namelist()
    return False


def is_intact_zip(path: Path) -> bool:
    """Return whether `path` is a zip file whose entries all match their checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False
