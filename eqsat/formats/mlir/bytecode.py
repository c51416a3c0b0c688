"""Reads MLIR bytecode, which no scan of ours can vet as it vets text."""

from __future__ import annotations

import subprocess
import sys
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.support.errors import Error

MAGIC = b"ML\xefR"

_TRIAL = """
import signal, sys
from iree.compiler import ir
context = ir.Context()
context.allow_unregistered_dialects = True
data = sys.stdin.buffer.read()
signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))  # Its signal ends the process.
try:
    module = ir.Module.parse(data, context)
except ir.MLIRError:
    sys.exit()
module.operation.get_asm(large_elements_limit=0, large_resource_limit=1, use_local_scope=True)
"""
_WAIT_SECONDS = 30
"""How much longer than its CPU time the trial may take, on a busy machine."""


def _cpu_seconds(size: int) -> float:
    """Ops are dense and slow to verify, but the bulk of a large file is weights."""
    return min(1 + size / 50_000, 30) + size / 10_000_000


def parse_bytecode(data: bytes, source: str) -> Any:
    """Damaged bytecode can crash or hang MLIR's reader, so another process tries it first."""
    seconds = _cpu_seconds(len(data))
    command = [sys.executable, "-P", "-c", _TRIAL, str(seconds)]
    timeout = seconds + _WAIT_SECONDS
    try:
        subprocess.run(command, input=data, capture_output=True, timeout=timeout, check=True)
    except subprocess.SubprocessError:
        raise Error(f"{source}: MLIR cannot read this bytecode, which may be damaged") from None
    return bindings.parse_module(data, source)
