"""Makes the ONNX files that `onnx_models.py` times, from public models, and their inputs."""

import shutil
from pathlib import Path

import numpy as np

TOKENS, PAST = 128, 128
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def picture(seed=0):
    """Noise with the spectrum of a photograph, so that activations have their usual ranges."""
    frequency = np.hypot(*np.ix_(np.fft.fftfreq(224), np.fft.rfftfreq(224))) + 1 / 224
    noise = np.fft.rfft2(np.random.default_rng(seed).normal(size=(1, 3, 224, 224)))
    pixels = np.fft.irfft2(noise / frequency)
    return {"pixels": (pixels / pixels.std()).astype(np.float32)}


def sentence(seed=0):
    ids = np.random.default_rng(seed).integers(1000, 20000, (1, TOKENS))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def next_token(seed=0):
    rng = np.random.default_rng(seed)
    feed = {"input_ids": rng.integers(1000, 20000, (1, 1))}
    feed |= {"attention_mask": np.ones((1, PAST + 1), np.int64), "position_ids": np.array([[PAST]])}
    return feed | {
        name: rng.normal(0, 0.3, (1, 3, PAST, 64)).astype("f4") for name in _cache_names()
    }


def _cache_names(prefix="past"):
    return [f"{prefix}.{layer}.{part}" for layer in range(30) for part in ("key", "value")]


def _minilm(name):
    def make(path):
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), path)

    return make


def _export(model, call, feed, path, **options):
    import torch

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *args):
            return call(*args)

    args = tuple(map(torch.from_numpy, feed.values()))
    options |= {"input_names": list(feed), "opset_version": 17, "dynamo": False}
    torch.onnx.export(Exported().eval(), args, path, **options)


def _resnet50(path):
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    _export(model, lambda x: model(x).logits, picture(), path)


def _untrained(family, **options):
    """Seeded weights, with no bias of 0, and batch statistics that keep the activations near 1."""

    def make(path):
        import torch
        import transformers

        torch.manual_seed(0)
        config = getattr(transformers, f"{family}Config")(num_labels=1000, **options)
        model = transformers.AutoModelForImageClassification.from_config(config).train()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
                torch.nn.init.uniform_(module.bias, 0.5, 1.5)
        with torch.no_grad():
            for vector in (p for p in model.parameters() if p.ndim == 1):
                vector += torch.randn_like(vector) * 0.05
            model(torch.cat([torch.from_numpy(picture(k)["pixels"]) for k in range(1, 9)]))
        _export(model, lambda x: model(x).logits, picture(), path)

    return make


def _statically_quantized(**options):
    def make(path):
        from onnxruntime import quantization

        class Pictures(quantization.CalibrationDataReader):
            feeds = map(picture, range(1, 9))

            def get_next(self):
                return next(self.feeds, None)

        quantization.quant_pre_process(
            file("resnet50", path.parent), path, skip_symbolic_shape=True
        )
        named = {
            "quant_format": quantization.QuantFormat,
            "activation_type": quantization.QuantType,
        }
        given = {key: named[key][name] for key, name in options.items()}
        quantization.quantize_static(path, path, Pictures(), per_channel=True, **given)

    return make


def _decoder(path):
    """One file for the prompt and for each later token, as exporters write it."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(
        DECODER, dtype=torch.float32, attn_implementation="eager"
    )

    def step(ids, mask, positions, *past):
        cache = DynamicCache(zip(past[::2], past[1::2]))
        is_seen = (torch.arange(mask.shape[1]) <= positions[:, None, :, None]) & mask.bool()
        bias = torch.where(is_seen, 0.0, torch.finfo(torch.float32).min)
        logits = model(ids, bias, positions, cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    axes = {name: {1: "tokens"} for name in ("input_ids", "position_ids")}
    axes |= {"attention_mask": {1: "total"}} | {name: {2: "past"} for name in _cache_names()}
    feed = next_token() | {"input_ids": np.array([[1, 2]]), "position_ids": PAST + np.c_[0, 1]}
    feed["attention_mask"] = np.ones((1, PAST + 2), np.int64)
    outputs = ["logits", *_cache_names("present")]
    _export(model, step, feed, path, dynamic_axes=axes, output_names=outputs)


def _in_4_bits(**options):
    def make(path):
        import onnx
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        model = onnx.load(file("decoder", path.parent))
        quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, **options)
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return make


MODELS = {
    "minilm": (_minilm("model"), sentence),
    "resnet50": (_resnet50, picture),
    "mobilenetv2": (_untrained("MobileNetV2", tf_padding=False), picture),
    "convnext": (_untrained("ConvNext", layer_scale_init_value=0.3), picture),
    "decoder": (_decoder, next_token),
    "minilm_int8": (_minilm("model_quantized"), sentence),
    "resnet50_int8": (_statically_quantized(), picture),
    "resnet50_uint8": (
        _statically_quantized(quant_format="QOperator", activation_type="QUInt8"),
        picture,
    ),
    "decoder_4bit": (_in_4_bits(), next_token),
    "decoder_4bit_level4": (_in_4_bits(accuracy_level=4), next_token),
}
"""How each is made, and fed. The part of a name before `_` is the f32 model."""


def file(name, folder):
    path = Path(folder, f"{name}.onnx")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.onnx")
        MODELS[name][0](unfinished)
        unfinished.rename(path)
    return path
