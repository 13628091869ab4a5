"""Writing files so that a reader sees the old one or the new one, never a part."""

import contextlib
import errno
import os
import re
import stat
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's error for a full disk does not say what was being written."""
    try:
        yield
    except OSError as error:
        if error.filename or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that becomes `path` if the block succeeds.

    If `path` exists, only the owner can read the new content until it has that file's access.
    """
    temporary = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        with naming(path):
            if path.exists():
                temporary.unlink(missing_ok=True)  # a killed writer's, whose mode would stay
                temporary.touch(mode=0o600)
            yield temporary
        with naming(path), temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            copy_access(path, temporary)
        temporary.replace(path)
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        if error.filename != str(temporary):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # the name that was given
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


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


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def check_writable(path: Path) -> None:
    """Say so before any work is done. Replacing by a rename would ignore a file's own mode."""
    folder = next(filter(os.path.exists, path.absolute().parents))
    if not folder.is_dir():
        raise NotADirectoryError(f"Cannot write {path}, because {folder} is not a folder.")
    for part in filter(os.path.exists, (folder, path)):
        if not os.access(part, os.W_OK):
            raise PermissionError(f"Cannot write {path}, because {part} is read-only.")


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left in `folder`. The caller must be its only writer."""
    for leftover in folder.glob(".partial-*"):
        leftover.unlink()


def zip_has(path: Path, entry: str) -> bool:
    """False also for what is not a zip file."""
    with contextlib.suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return entry in archive.namelist()
    return False


@contextlib.contextmanager
def taking_turns(path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Keep out others who would read and replace `path`, and clear what killed ones left."""
    import filelock

    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        waiting()
        held = lock.acquire()
    with held:
        for leftover in path.parent.glob(".partial-*"):
            if re.fullmatch(rf"\.partial-\d+-{re.escape(path.name)}", leftover.name):
                leftover.unlink()
        yield
