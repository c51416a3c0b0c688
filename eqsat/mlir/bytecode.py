"""Reads MLIR bytecode, which no scan of ours can vet as it vets text."""

from __future__ import annotations

import subprocess
import sys
from typing import Any

from eqsat.errors import Error
from eqsat.mlir import bindings

MAGIC = b"ML\xefR"

_TRIAL = """
import sys
from iree.compiler import ir
context = ir.Context()
context.allow_unregistered_dialects = True
try:
    module = ir.Module.parse(sys.stdin.buffer.read(), context)
except ir.MLIRError:
    sys.exit()
module.operation.get_asm(large_elements_limit=0, large_resource_limit=1, use_local_scope=True)
"""
_TRIAL_SECONDS = 30
_TRIAL_BYTES_PER_SECOND = 10_000_000


def parse_bytecode(data: bytes, source: str) -> Any:
    """Damaged bytecode can crash or hang MLIR's reader, so another process tries it first."""
    seconds = _TRIAL_SECONDS + len(data) / _TRIAL_BYTES_PER_SECOND
    command = [sys.executable, "-P", "-c", _TRIAL]
    try:
        subprocess.run(command, input=data, capture_output=True, timeout=seconds, check=True)
    except subprocess.SubprocessError:
        raise Error(f"{source}: MLIR cannot read this bytecode, which may be damaged") from None
    return bindings.parse_module(data, source)
