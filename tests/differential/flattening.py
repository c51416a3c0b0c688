"""Makes MLIR with opaque ops runnable, by copying out each region as often as it runs.

The copies assert that the loop's bounds or the branch's condition agree with its `trips`.
"""

import re

from iree.compiler import ir
from iree.compiler.dialects import arith, cf


def marks(text):
    """The marked ops, in order."""
    return re.findall(r"\bmark = (\d+)", text)


def flattened(text):
    return _replace_marked(text, _INLINERS)


def without_unknown_ops(text):
    return _replace_marked(text, ["acme.same"])


def _replace_marked(text, names):
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(text)
        while op := _first_marked(module.operation, names):
            with ir.InsertionPoint(op):
                values = _INLINERS[op.name](op, op.attributes["trips"].value)
            for result, value in zip(op.results, values, strict=True):
                result.replace_all_uses_with(value)
            op.erase()
        return str(module)


def _first_marked(op, names):
    if op.name in names and "mark" in op.attributes:
        return op
    blocks = (block for region in op.regions for block in region.blocks)
    found = (_first_marked(inner.operation, names) for b in blocks for inner in b.operations)
    return next(filter(None, found), None)


def _copy_out(op, region, arguments):
    """Put a copy of a region's ops before `op`, and give the values that it yields."""
    copy = op.clone().operation
    block = copy.regions[region].blocks[0]
    for argument, value in zip(block.arguments, arguments, strict=True):
        argument.replace_all_uses_with(value)
    *ops, terminator = block.operations
    for inner in ops:
        inner.move_before(op)
    values = list(terminator.operands)
    if op.name == "scf.forall":
        [insert] = terminator.regions[0].blocks[0].operations
        operands, named = list(insert.operands), insert.attributes
        attributes = {named[k].name: named[k].attr for k in range(len(named))}
        made = ir.Operation.create("tensor.insert_slice", [operands[1].type], operands, attributes)
        values = [made.result]
    copy.erase()
    return values


def _branch(op, trips):
    expected = arith.constant(ir.IntegerType.get_signless(1), trips)
    cf.assert_(arith.cmpi(arith.CmpIPredicate.eq, op.operands[0], expected), "the other branch")
    return _copy_out(op, 1 - trips, [])


def _operands(loop):
    """With the bounds that are attributes of a `forall`."""
    if loop.name == "scf.for":
        return loop.operands
    values, index = iter(loop.operands), ir.IndexType.get()
    bounds = (loop.attributes[f"static{name}"][0] for name in ("LowerBound", "UpperBound", "Step"))
    dynamic = ir.ShapedType.get_dynamic_size()
    return [*(next(values) if n == dynamic else arith.constant(index, n) for n in bounds), *values]


def _loop(op, trips):
    counter, stop, step, *carried = _operands(op)
    for _ in range(trips):
        cf.assert_(arith.cmpi(arith.CmpIPredicate.slt, counter, stop), "too few trips")
        carried = _copy_out(op, 0, [counter, *carried])
        counter = arith.addi(counter, step)
    cf.assert_(arith.cmpi(arith.CmpIPredicate.sge, counter, stop), "too many trips")
    return carried


_INLINERS = {"scf.if": _branch, "scf.for": _loop, "scf.forall": _loop}
_INLINERS["acme.same"] = lambda op, trips: list(op.operands)
