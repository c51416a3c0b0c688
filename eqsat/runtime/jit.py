"""Compiles LLVM text through the disk cache, and loads machine code into this process."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from importlib.resources import files
from typing import NamedTuple, Self

from llvmlite import binding

from eqsat.runtime import machine_code
from eqsat.support import disk_cache
from eqsat.support.errors import Error
from eqsat.support.lifetime import Lock
from eqsat.support.threads import default_threads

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


def started(work: Callable[[], object], threads: ThreadPoolExecutor) -> Future[object]:
    """Once the main thread has ended a pool takes no work, and the caller does it at once."""
    try:
        return threads.submit(work)
    except RuntimeError as error:
        if "shutdown" not in str(error):  # Then the pool may hold it already.
            raise
    done = Future[object]()
    done.set_result(work())
    return done


class Compiler:
    """Compiles modules on other threads, while the caller makes more."""

    def __init__(self, cache: bool = True) -> None:
        self._cache, self._threads = cache, ThreadPoolExecutor(default_threads(), "llvm")
        self._objects: dict[str, bytes] = {}
        self._running: dict[str, tuple[machine_code.Compilation, Future[object]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # LLVM cannot be stopped, so Ctrl-C leaves it to finish what it has begun.
        self._threads.shutdown(wait=False, cancel_futures=True)

    def start(self, text: str) -> None:
        if self._cache and (code := disk_cache.read(_key(text))) is not None:
            self._objects[text] = code
        else:
            with _lock:
                compilation = machine_code.Compilation(text, *host())
            self._running[text] = compilation, started(compilation.run, self._threads)

    def finish(self) -> dict[str, bytes]:
        """The object file of each text."""
        for text, (compilation, job) in self._running.items():
            while wait([job], 0.1).not_done:
                pass  # A signal that reaches another thread does not end a wait.
            job.result()
            with _lock:
                self._objects[text] = compilation.finish()
        if self._cache:
            disk_cache.write((_key(text), self._objects[text]) for text in self._running)
        return self._objects


def _key(text: str) -> tuple[str, ...]:
    return "object", text, repr(host()), repr(binding.llvm_version_info)


def object_of(text: str) -> bytes:
    with Compiler() as compiler:
        compiler.start(text)
        return compiler.finish()[text]


def with_support(objects: Sequence[bytes]) -> tuple[bytes, ...]:
    """And the routines that they call where the CPU cannot convert an f16."""
    if any(b"__extendhfsf2" in code or b"__truncsfhf2" in code for code in objects):
        return *objects, object_of(files(__package__).joinpath("half_floats.ll").read_text())
    return tuple(objects)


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
