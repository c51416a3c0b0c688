"""Writing users' files: whole or not at all, and in the format that the name says."""

from __future__ import annotations

import errno
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eqsat.support.errors import Error

_TEXT = "txt text log"
_SUFFIXES = {
    "MLIR": f"mlir {_TEXT}",
    "StableHLO": f"mlir stablehlo {_TEXT}",
    "ONNX": "onnx pb",
    "JSON": f"json {_TEXT}",
    "CSV": f"csv {_TEXT}",
    "TOML": f"toml {_TEXT}",
    "Python": f"py {_TEXT}",
    "HTML": "html htm",
    "SVG": "svg",
    "Graphviz": "dot gv",
    "NPZ": "npz zip",
    "a saved program": "eqsat bin",
}
_OTHER_SUFFIXES = """
    mlirbc hlo onnxtxt ort pbtxt tflite pt pt2 pth gguf vmfb egg
    ll bc s o a so dll wasm c cc cpp h cu js pyc ipynb
    npy safetensors h5 hdf5 mat pkl pickle parquet feather arrow db sqlite
    tsv xls xlsx ods yaml yml xml ini md rst tex doc docx
    graphml png jpg jpeg gif bmp tif tiff webp svgz pdf ps eps
    gz tgz bz2 xz zst tar 7z
"""
_SAYS_A_FORMAT = {*" ".join([*_SUFFIXES.values(), _OTHER_SUFFIXES]).split()}
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(\d+)(?:/task/\d+)?)/fd/(\d+)")


class Output:
    """A place to write, or standard output for `-`. Make it before the work, since it checks.

    `formats` are those on offer, and the name picks one. A name that says none gets the first.
    With no `formats`, any name will do.
    """

    def __init__(self, path: str | os.PathLike[str], *formats: str) -> None:
        self.path = path
        self.format = _format(os.fspath(path), formats) if formats else None
        with _writing(path):
            self.is_standard = path == "-" or _descriptor(path) == (os.getpid(), 1)
            target = None if self.is_standard else _replaced_file(path)
            if target:
                with _draft_beside(target) as draft:
                    draft.touch()
        self.is_stream = target is None
        """What is written adds to what came before, and cannot be read back."""

    @property
    def unknown_suffix(self) -> str:
        """That of a file's name, if it has one that says no format."""
        suffix = Path(self.path).suffix
        return "" if self.is_stream or suffix[1:].lower() in _SAYS_A_FORMAT else suffix

    def write(self, data: bytes | str) -> None:
        if not self.is_standard:
            write_atomically(self.path, data)
        elif isinstance(data, str):
            print(data, end="", flush=True)
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(data)


def write_atomically(
    path: str | os.PathLike[str], data: bytes | str | list[bytes | memoryview]
) -> None:
    """Replace a plain file in one step, so that it is never left half written.

    A device, a pipe or an open descriptor such as `/dev/stdout` is written through.
    """
    data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    parts = data if isinstance(data, list) else [data]
    with _writing(path):
        if target := _replaced_file(path):
            with _draft_beside(target) as draft:
                with draft.open("wb") as file:
                    file.writelines(parts)
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
            return
        # Opening our own descriptor again would lose its position in the file.
        process, number = _descriptor(path) or (None, -1)
        with open(os.dup(number), "wb") if process == os.getpid() else open(path, "ab") as file:
            file.writelines(parts)


def _format(name: str, formats: tuple[str, ...]) -> str:
    _, dot, suffix = os.path.basename(name).lower().rpartition(".")
    if not dot or suffix not in _SAYS_A_FORMAT:
        return formats[0]
    for offered in formats:
        if suffix in _SUFFIXES[offered].split():
            return offered
    endings = " or ".join(dict.fromkeys(f".{_SUFFIXES[name].split()[0]}" for name in formats))
    raise Error(
        f"cannot write {name}: the output is {' or '.join(formats)}, not .{suffix}. "
        f"End the name in {endings}"
    )


def _descriptor(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """The process and the number of the open file that a path leads to, as /dev/stdout does."""
    name, seen = os.fspath(path), set()
    while name not in seen:
        seen.add(name)
        folder = os.path.realpath(os.path.dirname(name))
        if found := _DESCRIPTOR.fullmatch(os.path.join(folder, os.path.basename(name))):
            return int(found[1] or os.getpid()), int(found[2])
        if os.path.islink(name):
            name = os.path.join(folder, os.readlink(name))
    return None


def _replaced_file(path: str | os.PathLike[str]) -> Path | None:
    """The plain file that a write would make or replace, if any. Raises where it must not."""
    if not os.fspath(path):
        raise Error("cannot write a file whose name is empty")
    if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
        raise Error(f"cannot write {path}: it names a folder")
    is_open = _descriptor(path) is not None
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        if is_open:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF)) from None
        target = Path(path).resolve()
        if not target.parent.is_dir():
            folder = target.parent if os.path.islink(path) else Path(path).parent
            raise Error(f"cannot write {path}: there is no folder {folder}") from None
        return target
    # A rename would ignore the file's own permissions, and so does `access` for root.
    if not is_open and not (mode & 0o222 and os.access(path, os.W_OK)):
        raise Error(f"cannot write {path}: it is read-only")
    return Path(path).resolve() if stat.S_ISREG(mode) and not is_open else None


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
