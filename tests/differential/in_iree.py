"""Runs MLIR with IREE in a process of its own, which IREE may crash or hang."""

import pickle
import subprocess
import sys
from pathlib import Path


def run_in_iree(text, arguments):
    done = subprocess.run(
        [sys.executable, "-m", "tests.differential.in_iree"],
        input=pickle.dumps((text, arguments)),
        capture_output=True,
        cwd=Path(__file__).parents[2],
        timeout=60,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return pickle.loads(done.stdout)


if __name__ == "__main__":
    from tests.iree_oracle import compile_with_iree

    text, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(tuple(compile_with_iree(text)(*arguments)), sys.stdout.buffer)
