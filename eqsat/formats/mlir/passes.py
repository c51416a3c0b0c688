"""Runs the lowerings that we borrow in a process of their own, since some crash or never end."""

from __future__ import annotations

import io
import os
import re
import signal
import subprocess
from typing import Any

_DIAGNOSTIC = re.compile(r"^(.*?): error: (.*)", re.MULTILINE)
_WITH_LIMITS = 'ulimit -c 0; ulimit -S -t "$0"; exec "$@"'


class Failed(Exception):
    """Its arguments are pairs of a location, as MLIR prints it, and a message."""


def run(tool: str, module: Any, pipeline: str, op_count: int, *flags: str) -> bytes:
    """What an `opt` tool prints for `module` after these passes."""
    bytecode = io.BytesIO()
    module.operation.write_bytecode(bytecode)
    seconds = _cpu_seconds(op_count, bytecode.tell())
    command = [
        *("/bin/sh", "-c", _WITH_LIMITS, str(seconds), tool, f"--pass-pipeline={pipeline}"),
        *("--allow-unregistered-dialect", "--mlir-disable-threading", *flags),
        "--mlir-print-op-on-diagnostic=false",
    ]
    environment = {**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"}
    done = subprocess.run(command, input=bytecode.getbuffer(), capture_output=True, env=environment)
    if done.returncode == 0:
        return done.stdout
    if done.returncode == -signal.SIGXCPU:
        raise Failed(("", f"the lowering did not end in {seconds} s"))
    found = _DIAGNOSTIC.findall(done.stderr.decode(errors="replace"))
    raise Failed(*found[:5] or [("", f"the lowering crashed, with status {done.returncode}")])


def _cpu_seconds(op_count: int, size: int) -> int:
    """Far more than models take. Some passes are quadratic in the number of ops."""
    return 15 + op_count // 20 + (op_count // 500) ** 2 + size // 5_000_000
