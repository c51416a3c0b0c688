"""Times public ONNX models, in f32, bf16, int8 and 4 bits, against ONNX Runtime and OpenVINO.

python benchmarks/onnx_models.py FOLDER [NAME...] [--precision bf16] [--numerics LEVEL]

The models are made in FOLDER, once. An error is the distance from what ONNX Runtime gives for the
f32 model, over the norm of that, as a mean over several inputs.
"""

import argparse
import statistics
import time

import numpy as np
import onnxruntime
from shipped_models import MODELS, file

import eqsat
from eqsat.extraction import Target

THREADS, INPUTS = 2, 8
TURN_SECONDS, REST_SECONDS = 0.15, 0.06


def in_eqsat(path, options):
    program = eqsat.load(path)
    result = eqsat.optimize(program, numerics=options.numerics, precision=options.precision)
    run, has_several = result.compile(threads=THREADS), len(program.output_names) > 1
    return lambda feed: run(**feed)[0] if has_several else run(**feed)


def in_onnxruntime(path, options):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def in_openvino(path, options):
    import openvino

    settings = {"INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
    settings["INFERENCE_PRECISION_HINT"] = options.precision or "f32"
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True)[0]


def turn(call, feed):
    time.sleep(REST_SECONDS)  # The last contestant's threads spin for a while.
    call(feed)
    times, end = [], time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        call(feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def row(name, options):
    path, feeds = file(name, options.folder), [MODELS[name][1](100 + k) for k in range(INPUTS)]
    expected = list(map(in_onnxruntime(file(name.partition("_")[0], options.folder), None), feeds))
    peers = [in_onnxruntime] * (not options.precision) + [in_openvino] * ("_" not in name)
    calls = {make: make(path, options) for make in (in_eqsat, *peers)}
    rounds = [
        {make: turn(call, feeds[0]) for make, call in list(calls.items())[:: (-1) ** k]}
        for k in range(options.rounds)
    ]

    def cell(make):
        if make not in calls:
            return ""
        pairs = zip(map(calls[make], feeds), expected)
        error = statistics.mean(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)
        return f"{statistics.median(r[make] for r in rounds) * 1e3:.2f} ms, {error:.2g}"

    speed = min(statistics.median(r[peer] / r[in_eqsat] for r in rounds) for peer in peers)
    cells = map(cell, (in_eqsat, in_onnxruntime, in_openvino))
    print(f"| {name} | {' | '.join(cells)} | {speed:.2f}x |", flush=True)
    return speed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(MODELS)}")
    parser.add_argument("--numerics", default="fast")
    parser.add_argument("--precision", choices=["bf16"])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    target = Target.host()
    print(
        f"{target.vector_bits}-bit vectors; {', '.join(target.dot_products) or 'no dot products'}"
    )
    print(
        "| Model | eqsat, error | ONNX Runtime | OpenVINO | Over the faster |\n" + "|---" * 5 + "|"
    )
    names = options.names or [n for n in MODELS if not options.precision or "_" not in n]
    print(f"Geometric mean: {statistics.geometric_mean([row(n, options) for n in names]):.2f}x")


if __name__ == "__main__":
    main()
