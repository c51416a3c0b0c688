"""Times a Piper voice, and Whisper-tiny's encoder and decoder, against ONNX Runtime.

python benchmarks/speech.py [NAME...] [--numerics LEVEL]

The files come from Hugging Face, as they are. An error is the distance from what ONNX Runtime gives
over the norm of that, for the output where it is largest.
"""

import argparse
import json
import statistics
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx_models import THREADS, turn

import eqsat

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
ENCODER = "Xenova/whisper-tiny", "onnx/encoder_model.onnx"
DECODER = "Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
PROMPT = [50258, 50259, 50359, 50363]
"""Start of transcript, English, transcribe, no timestamps."""
STEPS = 32


@cache
def session(file):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = THREADS, 3
    return onnxruntime.InferenceSession(hf_hub_download(*file), settings)


@cache
def compiled(file, numerics):
    start = time.perf_counter()
    result = eqsat.optimize(eqsat.load(hf_hub_download(*file)), numerics=numerics)
    return result.compile(threads=THREADS), time.perf_counter() - start


def sentence():
    """Its noise is scaled by 0, so that both sides draw it and still say the same."""
    config = Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_text(encoding="utf-8")
    table = json.loads(config)["phoneme_id_map"]
    ids = np.array([[table[c][0] for c in "_".join(f"^{PHONEMES}$")]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}


def spectrogram():
    return {"input_features": np.random.default_rng(0).normal(0, 0.3, (1, 80, 3000)).astype("f4")}


def prompt():
    decoder, empty = session(DECODER), np.zeros((1, 6, 0, 64), np.float32)
    feed = {x.name: empty for x in decoder.get_inputs()}
    feed["encoder_hidden_states"] = session(ENCODER).run(None, spectrogram())[0]
    return feed | {"input_ids": np.array([PROMPT]), "use_cache_branch": np.array([False])}


@cache
def caches():
    """For each output of the decoder that is fed back, its position and the input's name."""
    names = (port.name for port in session(DECODER).get_outputs())
    fed = ((k, name) for k, name in enumerate(names) if name.startswith("present"))
    return [(k, name.replace("present", "past_key_values")) for k, name in fed]


def after(feed, outputs):
    """The feed for the likeliest next token. The encoder's part of the cache is given only once."""
    feed = feed | {name: outputs[k] for k, name in caches() if outputs[k].size}
    return feed | {"input_ids": outputs[0][:, -1:].argmax(2), "use_cache_branch": np.array([True])}


def first_token():
    return after(feed := prompt(), session(DECODER).run(None, feed))


def once(run, feed):
    return run(feed)


def decoding(run, feed):
    """The cache grows, so no step has the sizes of the one before."""
    for _ in range(STEPS):
        feed = after(feed, outputs := run(feed))
    return outputs


CASES = {
    "piper": (VOICE, sentence, once),
    "encoder": (ENCODER, spectrogram, once),
    "prompt": (DECODER, prompt, once),
    "decoding": (DECODER, first_token, decoding),
}


def error(actual, expected):
    assert actual.shape == expected.shape, f"{actual.shape} is not {expected.shape}"
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected) if expected.size else 0


def row(name, options):
    file, make_feed, use = CASES[name]
    feed, (run, seconds) = make_feed(), compiled(file, options.numerics)
    calls = [partial(use, lambda feed: run(**feed)), partial(use, partial(session(file).run, None))]
    actual, expected = (call(feed) for call in calls)
    worst = max(map(error, actual if isinstance(actual, tuple) else [actual], expected))
    rounds = [[turn(call, feed) for call in calls] for _ in range(options.rounds)]
    times = (f"{statistics.median(side) * 1e3:.2f} ms" for side in zip(*rounds))
    speed = statistics.median(theirs / ours for ours, theirs in rounds)
    return f"| {name} | {seconds:.0f} s | {' | '.join(times)} | {speed:.2f}x | {worst:.1g} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--numerics", default="fast")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print("| Model | Compiling | eqsat | ONNX Runtime | Speed | Error |\n" + "|---" * 6 + "|")
    for name in options.names or CASES:
        print(row(name, options), flush=True)


if __name__ == "__main__":
    main()
