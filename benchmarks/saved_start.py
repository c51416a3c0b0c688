"""From starting Python to the first result: a saved program, against ONNX Runtime on its model.

python benchmarks/saved_start.py FOLDER [NAME...]

The models are made in FOLDER, once. Files are in the system's cache, and eqsat's own is empty.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from shipped_models import MODELS, file

import eqsat

SCRIPTS = {
    "eqsat": "import eqsat; eqsat.load_compiled(sys.argv[1] + '.eqsat', threads=2)(**feed)",
    "ONNX Runtime": """import onnxruntime as ort
options = ort.SessionOptions(); options.intra_op_num_threads = 2
ort.InferenceSession(sys.argv[1] + '.onnx', options).run(None, feed)""",
}
BEFORE = "import sys, time, numpy; feed = dict(numpy.load(sys.argv[2]))\n"
AFTER = "\nprint(time.time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def start(script, stem, feed):
    """Seconds, and the peak of resident megabytes, which counts mapped pages."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", BEFORE + script + AFTER, stem, feed]
        began = time.time()
        said = subprocess.check_output(command, env=os.environ | {"EQSAT_CACHE_DIR": cache})
    ended, kilobytes = map(float, said.split())
    return ended - began, kilobytes / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", default=["minilm", "resnet50"])
    parser.add_argument("--numerics", default="fast")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print("| Model | File, MB | eqsat | ONNX Runtime | Time | Memory |\n" + "|---" * 6 + "|")
    for name in options.names:
        model = file(name, options.folder)
        saved, feed = model.with_suffix(".eqsat"), Path(options.folder, f"{name}.npz")
        eqsat.optimize(eqsat.load(model), numerics=options.numerics).compile().save(saved)
        np.savez(feed, **MODELS[name][1]())
        rounds = [
            [start(script, model.with_suffix(""), feed) for script in SCRIPTS.values()]
            for _ in range(options.rounds)
        ]
        ours, theirs = ([*map(statistics.median, zip(*side))] for side in zip(*rounds))
        cells = [f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in (ours, theirs)]
        cells += [f"{a / b:.2f}x" for a, b in zip(ours, theirs)]
        print(f"| {name} | {saved.stat().st_size / 1e6:.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
