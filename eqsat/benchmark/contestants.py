"""The contestants: eqsat at several settings, and its peers at their best ones.

Each `prepare` function runs in the contestant's own process, and imports its framework there.
"""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

import eqsat
from eqsat.benchmark import stablehlo
from eqsat.benchmark.artefacts import Artefacts, Compilation, Stopwatch
from eqsat.benchmark.cases import Case
from eqsat.checking.compare import as_tuple
from eqsat.ir.types import Array
from eqsat.support.errors import Error

EXPERT = "eqsat:expert"
OPTIMIZED = "optimized"
"""Ends the name of a peer that runs the program as eqsat has optimized it."""
IREE_FOR_HOST = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
)


@dataclass(frozen=True)
class Conditions:
    cpus: tuple[int, ...]
    artefacts: Artefacts


@dataclass(frozen=True)
class Prepared:
    call: Callable[[], Any]
    """Runs to the end on resident inputs, and leaves the results in the framework's own form."""
    results: tuple[Array, ...]
    compilation: Compilation | None = None
    plan: dict[str, int | None] = field(default_factory=dict)
    optimize_seconds: float | None = None


@dataclass(frozen=True)
class Contestant:
    name: str
    """`family`, or `family:setting`."""
    prepare: Callable[[Case, Conditions], Prepared]
    sources: tuple[str, ...]
    """It runs a case that has one of these among its own `sources`."""
    packages: tuple[str, ...] = ()
    keeps_process: bool = False
    """It is so slow to import that one process serves every case."""

    def can_run(self, case: Case) -> bool:
        return not case.sources.isdisjoint(self.sources)


def family(name: str) -> str:
    return name.partition(":")[0]


def versions(packages: Iterable[str]) -> dict[str, str | None]:
    """The version of each package, or None where it is not installed."""
    found: dict[str, str | None] = {}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = None
    return found


def _eqsat(
    rules: str, numerics: str, case: Case, conditions: Conditions, *, as_expert: bool = False
) -> Prepared:
    with tempfile.TemporaryDirectory() as cold:
        os.environ["EQSAT_CACHE_DIR"] = cold
        function: Callable[..., Any]
        threads = len(conditions.cpus)
        if case.kind == "function":
            plain, watch = case.expert() if as_expert else case.function(), Stopwatch()
            function = jitted = eqsat.jit(plain, rules=rules, numerics=numerics, threads=threads)
            result = jitted.optimize(*case.inputs)
        else:
            watch = Stopwatch()
            program = eqsat.load(case.path)
            if case.weights:
                program = program.bind(dict(enumerate(case.weights, case.weights_from)))
            result = eqsat.optimize(program, rules, numerics)
            function = result.compile("native", threads=threads)
        call = partial(function, *case.inputs)
        results, compilation = as_tuple(call()), watch.read()
    plan = {
        "kernels": len(result.plan.kernels),
        "written_flops": result.report.before.contraction_flops,
        "bytes_moved": result.report.after.bytes_moved,
        "temporary_bytes": result.report.after.temporary_bytes,
    }
    seconds = result.report.saturation_seconds + result.report.extraction_seconds
    return Prepared(call, results, compilation, plan, seconds)


def _expert(case: Case, conditions: Conditions) -> Prepared:
    assert case.numerics
    return _eqsat("default", case.numerics, case, conditions, as_expert=True)


def _numpy(case: Case, conditions: Conditions) -> Prepared:
    call = partial(case.twin("NUMPY") if "NUMPY" in case.twins else case.function(), *case.args)
    return Prepared(call, as_tuple(call()))


def _jax(platform: str) -> Any:
    import jax

    # Each contestant has a process, and the first would otherwise take most of the card's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", platform)
    jax.config.update("jax_enable_x64", True)
    return jax


def _xla(platform: str, case: Case, conditions: Conditions) -> Prepared:
    jax = _jax(platform)
    if "JAX" in case.twins:
        function = case.twin("JAX")
    else:
        function = case.function()
        function.__globals__["np"] = jax.numpy
    # Weights and bare numbers are constants to XLA.
    traced = [
        k for k, x in enumerate(case.inputs) if isinstance(x, np.ndarray) and k not in case.scalars
    ]

    def bound(*values: Any) -> Any:
        given = dict(zip(traced, values))
        return function(*(given.get(k, x) for k, x in enumerate(case.args)))

    resident = [jax.device_put(case.args[k]) for k in traced]
    watch = Stopwatch()
    compiled = jax.jit(bound)
    first, compilation = jax.block_until_ready(compiled(*resident)), watch.read()
    if isinstance(first, jax.Array):  # The method is quicker than the walk over a tree.
        return Prepared(
            lambda: compiled(*resident).block_until_ready(), as_tuple(first), compilation
        )
    return Prepared(
        lambda: jax.block_until_ready(compiled(*resident)), as_tuple(tuple(first)), compilation
    )


def _xla_from_torch(case: Case, conditions: Conditions, *, frozen: bool) -> Prepared:
    key = [*_twin_key(case), "stablehlo", version("torch-mlir")]
    path, _ = conditions.artefacts.file(
        key, ".npz", lambda: stablehlo.export(*_in_torch(case, conditions))
    )
    text, weights = stablehlo.read(path)
    args, constants = (case.inputs, weights) if frozen else (case.inputs + weights, [])
    _jax("cpu")
    watch = Stopwatch()
    call = stablehlo.compile_call(text, args, constants)
    return Prepared(call, as_tuple(tuple(call())), watch.read())


def _program_for(receiver: str | None, case: Case, *, binds: bool = True) -> eqsat.Program:
    """The case as written, or as eqsat optimizes it for a receiver."""
    if case.kind == "function":
        program = eqsat.jit(case.function(), rules="none").optimize(*case.args).egraph.program
    else:
        program = eqsat.load(case.path)
        program = program.bind(dict(enumerate(case.weights * binds, case.weights_from)))
    if receiver is None:
        return program
    return eqsat.optimize(program, numerics=case.numerics or "fast", cost=receiver).program


def _xla_from_eqsat(
    platform: str, receiver: str | None, case: Case, conditions: Conditions
) -> Prepared:
    _jax(platform)
    text, watch = _program_for(receiver, case).to_stablehlo(), Stopwatch()
    call = stablehlo.compile_call(text, case.inputs, [])
    return Prepared(call, as_tuple(tuple(call())), watch.read())


def _iree(
    flags: Sequence[str], receiver: str | None, case: Case, conditions: Conditions
) -> Prepared:
    from iree import runtime
    from iree.compiler import compile_str

    flags = [*IREE_FOR_HOST, *flags]
    source, build = case.digest, partial(_iree_compile, case, flags)
    if receiver or case.kind == "function":
        source = _program_for(receiver, case, binds=False).to_mlir()
        build = partial(compile_str, source, extra_args=flags)
    key = [source, version("iree-base-compiler"), *flags]
    path, compilation = conditions.artefacts.file(key, ".vmfb", build)
    runtime.flags.parse_flags(f"--task_topology_cpu_ids={','.join(map(str, conditions.cpus))}")
    config = runtime.Config("local-task")
    module = runtime.VmModule.mmap(config.vm_instance, str(path))
    context = runtime.VmContext(config.vm_instance, [*config.default_vm_modules, module])
    function = module.lookup_function(case.entry or module.function_names[0])
    resident = runtime.VmVariantList(len(case.args))
    for k, x in enumerate(case.args):
        if k in case.scalars:
            (resident.push_float if x.dtype.kind == "f" else resident.push_int)(x.item())
        else:
            resident.push_ref(runtime.asdevicearray(config.device, x)._buffer_view)

    def call() -> Any:  # This skips the Python wrapper, which costs more than a small kernel.
        results = runtime.VmVariantList(len(case.expected))
        context.invoke(function, resident, results)
        return results

    def to_host(value: Any, like: Array) -> Array:
        if not isinstance(value, runtime.VmRef):
            return np.asarray(value, like.dtype)
        view = value.deref(runtime.HalBufferView)
        return np.array(runtime.DeviceArray(config.device, view).to_host())

    first = call()
    results = tuple(to_host(first.get_variant(k), x) for k, x in enumerate(case.expected))
    return Prepared(call, results, compilation)


def _iree_compile(case: Case, flags: list[str]) -> bytes:
    from iree.compiler import compile_file

    with tempfile.TemporaryDirectory() as folder:
        source = str(case.path)
        if case.kind == "onnx":
            from iree.compiler.tools.import_onnx import __main__ as importer

            source = str(Path(folder) / "model.mlir")
            arguments = [str(case.path), "--opset-version", "17", "-o", source]
            importer.main(importer.parse_arguments(arguments))
        return bytes(compile_file(source, extra_args=flags))


def _in_torch(case: Case, conditions: Conditions) -> tuple[Any, list[Any]]:
    """The twin, or else the numpy function for `torch.compile` to trace, and its inputs."""
    import torch

    torch.set_num_threads(len(conditions.cpus))
    torch.set_grad_enabled(False)
    inputs = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in case.inputs]
    if "TORCH" not in case.twins:
        return torch.compiler.wrap_numpy(case.importable_function()), inputs
    return case.twin("TORCH")(*map(torch.from_numpy, case.weights)).eval(), inputs


def _twin_key(case: Case) -> list[str]:
    return [case.digest, case.twins["TORCH"].read_text(), version("torch")]


def _eager(case: Case, conditions: Conditions) -> Prepared:
    import torch

    module, inputs = _in_torch(case, conditions)
    call = torch.inference_mode()(partial(module, *inputs))
    return Prepared(call, as_tuple(call()))


def _inductor(case: Case, conditions: Conditions) -> Prepared:
    artefacts = conditions.artefacts
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(artefacts.path(["inductor"], ".inductor"))
    os.environ["TORCHINDUCTOR_FORCE_DISABLE_CACHES"] = str(int(artefacts.recompile))
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    import torch

    torch.compiler.reset()
    module, inputs = _in_torch(case, conditions)
    watch = Stopwatch()
    # What a break in the graph left to numpy would be timed as Inductor's.
    is_numpy = "TORCH" not in case.twins
    call = partial(torch.compile(module, dynamic=False, fullgraph=is_numpy), *inputs)
    results, key = as_tuple(call()), [case.digest, "inductor", version("torch")]
    return Prepared(call, results, artefacts.recorded(key) or artefacts.record(key, watch.read()))


def _onnxruntime(case: Case, conditions: Conditions) -> Prepared:
    if case.kind == "onnx":
        return _in_onnxruntime(case.path, None, case.args, conditions)
    export = partial(_export_onnx, case, conditions)
    path, _ = conditions.artefacts.file(_twin_key(case), ".onnx", export)
    names = [f"arg{k}" for k in range(len(case.inputs))]
    return _in_onnxruntime(path, names, case.inputs, conditions)


def _onnxruntime_from_eqsat(receiver: str | None, case: Case, conditions: Conditions) -> Prepared:
    with tempfile.TemporaryDirectory() as folder:
        eqsat.save(_program_for(receiver, case), path := Path(folder) / "model.onnx")
        return _in_onnxruntime(path, None, case.inputs, conditions)


def _in_onnxruntime(
    path: Path, names: Sequence[str] | None, args: Sequence[Any], conditions: Conditions
) -> Prepared:
    """With `names`, the model may lack the inputs that nothing reads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(conditions.cpus)
    watch = Stopwatch()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    used = [i.name for i in session.get_inputs()]
    feed = {name: np.asarray(x) for name, x in zip(names or used, args) if name in used}
    call = partial(session.run, None, feed)
    return Prepared(call, tuple(call()), watch.read())


def _export_onnx(case: Case, conditions: Conditions) -> bytes:
    import torch

    module, inputs = _in_torch(case, conditions)
    names, file = [f"arg{k}" for k in range(len(inputs))], io.BytesIO()
    torch.onnx.export(module, tuple(inputs), file, input_names=names, dynamo=False)
    return file.getvalue()


def _through_eqsat(
    peer: str,
    receiver: str,
    prepare: Callable[..., Prepared],
    converted: tuple[str, ...],
    packages: tuple[str, ...],
) -> list[Contestant]:
    """A peer on what eqsat writes: with no rule applied, and optimized for it."""
    return [
        Contestant(f"{peer}:written", partial(prepare, None), converted, packages),
        Contestant(f"{peer}:{OPTIMIZED}", partial(prepare, receiver), _ANY, packages),
    ]


_GPU_PLUGINS = versions(f"jax-{kind}-plugin" for kind in ("cuda13", "cuda12", "rocm7"))
_JAX_ON_GPU = "jax", max(_GPU_PLUGINS, key=lambda name: bool(_GPU_PLUGINS[name]))
_GPU = "rocm" if "rocm" in _JAX_ON_GPU[1] else "cuda"
"""To JAX, "gpu" is a demand for both."""
_ANY = ("mlir", "onnx", "function")
_TORCH_TO_XLA = ("jax", "torch", "torch-mlir")
_IREE_SETTINGS = {
    "default": [],
    "O3": ["--iree-opt-level=O3"],
    "data-tiling": ["--iree-opt-level=O3", "--iree-opt-data-tiling"],
}
CONTESTANTS = (
    Contestant("eqsat:strict", partial(_eqsat, "default", "strict"), _ANY),
    Contestant("eqsat:fast", partial(_eqsat, "default", "fast"), _ANY),
    Contestant("eqsat:real", partial(_eqsat, "default", "real"), ("real",)),
    Contestant("eqsat:no-rules", partial(_eqsat, "none", "strict"), _ANY),
    Contestant(EXPERT, _expert, ("EXPERT",)),
    Contestant("numpy", _numpy, ("NUMPY", "function"), ("numpy",)),
    Contestant("xla", partial(_xla, "cpu"), ("JAX", "function"), ("jax",)),
    Contestant("xla:constants", partial(_xla_from_torch, frozen=True), ("TORCH",), _TORCH_TO_XLA),
    Contestant("xla:arguments", partial(_xla_from_torch, frozen=False), ("TORCH",), _TORCH_TO_XLA),
    *_through_eqsat("xla", "xla", partial(_xla_from_eqsat, "cpu"), _ANY, ("jax",)),
    Contestant("xla-gpu", partial(_xla, _GPU), ("JAX", "function"), _JAX_ON_GPU),
    *_through_eqsat("xla-gpu", "xla", partial(_xla_from_eqsat, _GPU), _ANY, _JAX_ON_GPU),
    *(
        Contestant(
            f"iree:{name}{end}", partial(_iree, flags, receiver), _ANY, ("iree-base-runtime",)
        )
        for end, receiver in [("", None), (f"-{OPTIMIZED}", "iree")]
        for name, flags in _IREE_SETTINGS.items()
    ),
    Contestant("onnxruntime", _onnxruntime, ("TORCH", "onnx"), ("onnxruntime",)),
    *_through_eqsat(
        "onnxruntime",
        "onnxruntime",
        _onnxruntime_from_eqsat,
        ("mlir", "function"),
        ("onnx", "onnxruntime"),
    ),
    Contestant("torch", _eager, ("TORCH",), ("torch",), keeps_process=True),
    Contestant("inductor", _inductor, ("TORCH", "function"), ("torch",), keeps_process=True),
)


def select(only: Sequence[str], skip: Sequence[str]) -> list[Contestant]:
    """The contestants that are named, or whose family is."""
    known = dict.fromkeys(name for c in CONTESTANTS for name in (family(c.name), c.name))
    for name in (*only, *skip):
        if name not in known:
            raise Error(f"there is no contestant called {name!r}. Use: {', '.join(known)}")

    def among(contestant: Contestant, names: Sequence[str]) -> bool:
        return contestant.name in names or family(contestant.name) in names

    chosen = [c for c in CONTESTANTS if (not only or among(c, only)) and not among(c, skip)]
    if not chosen:
        raise Error("--only and --skip leave no contestant")
    # `real` may spoil a stable program, so it runs only where the case or the user asks for it.
    return [
        replace(c, sources=_ANY) if c.name in only and "real" in c.sources else c for c in chosen
    ]
