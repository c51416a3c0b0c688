"""Compiles LLVM text through the disk cache, and loads machine code into this process."""

from __future__ import annotations

import os
import re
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

from eqsat.runtime import machine_code
from eqsat.support import disk_cache
from eqsat.support.errors import Error
from eqsat.support.lifetime import Lock

_USEFUL_ON_X86 = re.compile(r"s?sse[0-9.]*|avx.*|evex512|fma|f16c|bmi2?|(lz|pop)cnt|cmov|cx8|64bit")
"""The other features are left unused, so that saved code runs on other makers' CPUs too."""
_lock = Lock()


class Host(NamedTuple):
    cpu: str
    features: str

    @property
    def enabled(self) -> tuple[str, ...]:
        return tuple(sorted(name[1:] for name in self.features.split(",") if name[:1] == "+"))


@cache
def host() -> Host:
    found = binding.get_host_cpu_features()
    for name in found if "sse2" in found else ():
        found[name] &= bool(_USEFUL_ON_X86.fullmatch(name))
    return Host(binding.get_host_cpu_name(), found.flatten())


def triple() -> str:
    return str(binding.get_process_triple())


def require_host(machine: str, features: Iterable[str]) -> None:
    """Raise unless code that was made for these can run here."""
    problem = ""
    if machine != triple():
        problem = f"{machine}, and this machine is {triple()}"
    elif missing := [name for name in features if name not in host().enabled]:
        problem = f"a CPU with {', '.join(missing)}, which this one lacks"
    if problem:
        raise Error(f"it was compiled for {problem}. Compile the program again here")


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


def objects_of(parts: Sequence[str], cache: bool = True) -> list[bytes]:
    """The parts are modules that stand alone."""
    objects = _objects(parts, cache)
    if any(b"__extendhfsf2" in code or b"__truncsfhf2" in code for code in objects):
        objects += _objects([files(__package__).joinpath("half_floats.ll").read_text()])
    return objects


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
    """Loaded code, which lives as long as this object."""

    def __init__(self, objects: Sequence[bytes], exports: Iterable[str]) -> None:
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
