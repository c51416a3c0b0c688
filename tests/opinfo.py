"""Runs a seeded sample of PyTorch's OpInfo tests through `torch.compile`, beside eager.

    python -m tests.opinfo [--count 2000] [--seed 0] [--dynamic] [--only NAME ...]

Each sample that eager accepts in f32, i64, u8 or bool is a candidate. `--most N` takes at most N of
each op and type, so that the few ops with hundreds of samples do not crowd out the rest.
It needs `expecttest`, which PyTorch's test library imports.
"""

import argparse
import random
import sys
import warnings
from collections import Counter

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree

from eqsat.frontends.pytorch.backend import EagerWarning, backend

DTYPES = torch.float32, torch.int64, torch.uint8, torch.bool
UNDEFINED = {"empty", "empty_like", "empty_permuted", "empty_strided"}
UNDEFINED |= {"new_empty", "new_empty_strided"}
"""Only the layouts of their results are compared."""

# It seeds the generator, which Dynamo cannot trace. `outcome` does that instead.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def samples(seed, only=(), most=None):
    """In a random order: a name, the op, and its arguments."""
    found = []
    for op in (op for op in common_methods_invocations.op_db if not only or op.full_name in only):
        for dtype in (dtype for dtype in DTYPES if op.supports_dtype(dtype, "cpu")):
            torch.manual_seed(seed)
            own = list(enumerate(op.sample_inputs("cpu", dtype)))
            draw = random.Random(f"{seed} {op.full_name} {dtype}")
            for k, x in draw.sample(own, min(len(own), most or len(own))):
                name = f"{op.full_name} {str(dtype).removeprefix('torch.')} {k}"
                found.append((draw.random(), name, op, ((x.input, *x.args), x.kwargs)))
    return [sample[1:] for sample in sorted(found)]


def copied(x):
    """With its strides and the memory around it, which `as_strided` may read."""
    if x.layout is not torch.strided:
        return x.clone()
    storage = x.untyped_storage().clone()
    return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())


def outcome(function, arguments):
    """The results, and then the arguments, which it may have changed."""
    args, kwargs = _pytree.tree_map_only(torch.Tensor, copied, arguments)
    torch.manual_seed(1)
    results = _pytree.tree_leaves(function(*args, **kwargs))
    return results, [x for x in _pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)]


def layouts(results, inputs):
    """The strides that matter, and which inputs each result shares memory with."""
    return [
        (
            [stride for n, stride in zip(x.shape, x.stride()) if n > 1],
            [torch._C._is_alias_of(x, y) for y in inputs if y.layout is torch.strided],
        )
        for x in results
        if torch.is_tensor(x) and x.layout is torch.strided and x.numel()
    ]


def compare(op, actual, expected):
    if op.name in UNDEFINED:
        actual[0][0].zero_(), expected[0][0].zero_()
    for ours, theirs in zip(
        *(results + inputs for results, inputs in (actual, expected)), strict=True
    ):
        if torch.is_tensor(theirs) or isinstance(theirs, float):
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance(theirs))
        else:
            assert ours == theirs, f"{ours} is not {theirs}"
    assert layouts(*actual) == layouts(*expected), f"{layouts(*actual)} != {layouts(*expected)}"


def tolerance(x):
    """Sums are taken in another order, so an error is relative to the largest element."""
    if not torch.is_tensor(x) or x.dtype is not torch.float32 or x.layout is not torch.strided:
        return {}
    largest = x.nan_to_num(0, 0, 0).abs().max().item() if x.numel() else 0
    return {"rtol": 1e-5, "atol": max(1e-5, min(1e-6 * largest, 1e-3))}


def verdict(op, arguments, dynamic=False, compiler=backend):
    """`compiled`, `wrong`, `eager` where we leave a part to PyTorch, or `uncaptured` where Dynamo
    does. None if eager fails.
    """
    function, graphs = op.op, []

    def call(*args, **kwargs):
        return function(*args, **kwargs)

    def counting(*args):
        graphs.append(args)
        return compiler(*args)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            expected = outcome(call, arguments)
        except Exception:
            return None, ""
        torch.compiler.reset()
        breaks = torch._dynamo.utils.counters["graph_break"]
        breaks.clear()
        try:
            compiled = torch.compile(call, backend=counting, dynamic=dynamic)
            compare(op, outcome(compiled, arguments), expected)
        except Exception as error:
            kind = "wrong" if graphs else "uncaptured"  # Dynamo may fail before it calls us.
            return kind, " ".join(f"{type(error).__name__}: {error}".split())[:300]
    lacking = [str(x.message) for x in caught if x.category is EagerWarning]
    if lacking:
        return "eager", "; ".join(lacking)
    if breaks or (not graphs and any(map(torch.is_tensor, expected[0]))):
        return "uncaptured", str(next(iter(breaks), "")).partition("\n")[0]
    return "compiled", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="make every size symbolic")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="these ops alone")
    parser.add_argument("--most", type=int, metavar="N", help="of each op and type")
    options = parser.parse_args()
    counts = Counter()
    for name, op, arguments in samples(options.seed, options.only, options.most):
        kind, detail = verdict(op, arguments, options.dynamic)
        if kind not in (None, "compiled"):
            print(f"{kind:10} {name}: {detail}", flush=True)
        counts[kind] += kind is not None
        if counts.total() == options.count:
            break
    for kind, count in (+counts).most_common():
        print(f"{count:5} {kind} ({count / counts.total():.1%})")
    captured = counts.total() - counts["uncaptured"]
    print(f"{counts['compiled'] / captured:.1%} of those that Dynamo captures whole are compiled")
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
