"""Embeds sentences with all-MiniLM-L6-v2 from its ONNX file, and checks against ONNX Runtime.

    pip install ".[onnx]" huggingface_hub tokenizers onnxruntime
    python examples/minilm_onnx.py

The first run downloads the model (90 MB). One compilation serves every batch size and length.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import eqsat

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCHES = [
    ["The cat sat on the mat.", "A kitten is resting on a rug.", "Interest rates rose again."],
    ["Equality saturation keeps every form of a program at once, and then picks the cheapest."],
]


def main() -> None:
    path = hf_hub_download(MODEL, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    encode = eqsat.optimize(eqsat.load(path)).compile()
    session = onnxruntime.InferenceSession(path)

    for sentences in BATCHES:
        encoded = tokenizer.encode_batch(sentences)
        inputs = {
            "input_ids": np.array([e.ids for e in encoded], np.int64),
            "attention_mask": np.array([e.attention_mask for e in encoded], np.int64),
            "token_type_ids": np.array([e.type_ids for e in encoded], np.int64),
        }
        states, [expected] = encode(**inputs), session.run(None, inputs)
        error = np.abs(states - expected).max() / np.abs(expected).max()
        print(f"shape {states.shape}: differs from ONNX Runtime by {error:.1e}")
        if not error <= 5e-4:
            raise SystemExit("the results do not agree")

        embeddings = (states * inputs["attention_mask"][..., None]).sum(1)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        for sentence, similarity in zip(sentences[1:], embeddings[1:] @ embeddings[0]):
            print(f"  {similarity:5.2f} alike: {sentences[0]!r} and {sentence!r}")


if __name__ == "__main__":
    main()
