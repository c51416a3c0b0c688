"""Loads LLVM text into this process as machine code, through the disk cache."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from llvmlite import binding

from eqsat.backends.native import machine_code
from eqsat.support import disk_cache
from eqsat.support.errors import Error
from eqsat.support.lifetime import Lock

_lock = Lock()


class Host(NamedTuple):
    cpu: str
    features: str


@cache
def host() -> Host:
    return Host(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def _here(text: str) -> bytes:
    with _lock:
        return machine_code.object_code(text, host().cpu, host().features)


def _in_a_process(text: str) -> bytes:
    """llvmlite lets one thread in at a time, so only processes compile side by side."""
    command = [sys.executable, "-P", machine_code.__file__, host().cpu, host().features]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        return subprocess.check_output(
            command, input=text.encode(), stderr=subprocess.DEVNULL, env=environment
        )
    except (OSError, subprocess.CalledProcessError):
        return _here(text)  # An embedded Python has no executable, and a limit may forbid one.


def _objects(parts: Sequence[str], cache: bool = True) -> list[bytes]:
    def cached(text: str, build: Callable[[str], bytes]) -> bytes:
        key = ("object", text, repr(host()), repr(binding.llvm_version_info))
        return disk_cache.cached(key, lambda: build(text)) if cache else build(text)

    if len(parts) == 1 and threading.current_thread() is not threading.main_thread():
        return [cached(parts[0], _here)]
    # LLVM cannot be stopped, so Ctrl-C leaves it to finish on other threads.
    executor = ThreadPoolExecutor(len(parts), "llvm")
    jobs = [executor.submit(cached, p, _in_a_process if k else _here) for k, p in enumerate(parts)]
    executor.shutdown(wait=False)
    while wait(jobs, 0.1).not_done:
        pass  # A signal that reaches another thread does not end a wait.
    return [job.result() for job in jobs]


class Library:
    """Loaded code, which lives as long as this object. The parts are modules that stand alone."""

    def __init__(self, parts: Sequence[str], exports: Iterable[str], cache: bool = True) -> None:
        objects = _objects(parts, cache)
        if any(b"__extendhfsf2" in code or b"__truncsfhf2" in code for code in objects):
            objects += _objects([files(__package__).joinpath("half_floats.ll").read_text()])
        builder = binding.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        with _lock:
            machine = machine_code.target_machine(host().cpu, host().features)
            linker = binding.create_lljit_compiler(machine)
            try:  # Every symbol is resolved now. LLVM names a missing one on standard error.
                self._code = builder.link(linker, "code")
            except RuntimeError as error:
                raise Error(
                    f"native code for this CPU ({host().cpu}) cannot be linked: {error}. "
                    "Use the numpy back end"
                ) from None
        # The code must go before its linker. At exit both stay, for threads that still run.
        weakref.finalize(self, _unload, self._code, linker).atexit = False

    def address(self, name: str) -> int:
        return int(self._code[name])


def _unload(code: binding.ResourceTracker, linker: binding.LLJIT) -> None:
    code.close()
    linker.close()
