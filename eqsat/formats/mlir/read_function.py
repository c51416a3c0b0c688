"""Reads one function. Whatever has no meaning in the IR is kept as an opaque op."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eqsat.formats.mlir import bindings, read_opaque
from eqsat.formats.mlir.abi import Signature, read_signature
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.complex_parts import is_complex
from eqsat.formats.mlir.constants import Constants
from eqsat.formats.mlir.read_control import CONTROL_OPS, ControlReader
from eqsat.formats.mlir.read_extensions import EXTENSION_OPS
from eqsat.formats.mlir.read_flow import FLOW_OPS
from eqsat.formats.mlir.read_linalg import read_softmax, read_structured
from eqsat.formats.mlir.read_scalars import ScalarReader, scalar_op
from eqsat.formats.mlir.read_tensor import TENSOR_OPS, conform
from eqsat.formats.mlir.scope import Scope
from eqsat.formats.mlir.stablehlo_hiding import Hidden
from eqsat.ir import scalar, sizes
from eqsat.ir.compute import element, generic
from eqsat.ir.graph import postorder
from eqsat.ir.movement import Gather, place
from eqsat.ir.opaque import Form, Opaque, OpaqueResult
from eqsat.ir.program import Check, Function, Port
from eqsat.ir.scalar import Body
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import Fill, Global, Parameter, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.support.errors import Error, IllTyped

CALLS = ("func.call", "util.call")
_LOADS = ("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
_STORES = ("util.global.store", "ml_program.global_store")
_IDENTITIES = (
    "iree_tensor_ext.compute_barrier.start",
    "iree_tensor_ext.compute_barrier.end",
    "util.optimization_barrier",
    "flow.tensor.clone",
    "flow.tensor.tie_shape",
)
_CONSTANTS = ("arith.constant", "util.unfoldable_constant", "flow.tensor.constant")


class FunctionReader:
    """With `pinned`, loads and stores of globals stay in order among the opaque ops."""

    scope: Scope

    def __init__(
        self,
        op: Any,
        name: str,
        source: str,
        constants: Constants,
        callees: Mapping[str, Any],
        loads: Mapping[str, Tensor],
        hidden: Hidden,
        *,
        pinned: bool,
    ) -> None:
        self.op, self.source, self.constants = op, source, constants
        self.callees, self.loads, self.pinned = callees, loads, pinned
        self.name, self.hidden = name, hidden
        self.calling = [self.name]

    def read(self, former_type: Any = None) -> Function:
        """`former_type` is the function's type before a lowering, if there was one."""
        op, block = self.op, self.op.regions[0].blocks[0]
        header = Function(
            self.name,
            (),
            (),
            (),
            (),
            kind=op.name,
            visibility=bindings.visibility(op),
            attributes=bindings.other_attributes(op),
        )
        names = [f"{self.name}/arg{k}" for k in range(len(block.arguments))]
        if not is_straight(op):
            return self.verbatim(header, names)
        signature = read_signature(block, names)
        try:
            function = self.read_body(header, signature, names, sizes_from_data=True)
        except Unsupported:
            function = self.read_body(header, signature, names, sizes_from_data=False)
        inputs, outputs = signature.inputs, signature.outputs
        return replace(
            function,
            inputs=_annotated(inputs, op, "arg_attrs", former_type and former_type.inputs),
            outputs=_annotated(outputs, op, "res_attrs", former_type and former_type.results),
        )

    def read_body(
        self, header: Function, signature: Signature, names: list[str], *, sizes_from_data: bool
    ) -> Function:
        known: dict[Symbol, Size] = {}
        checks: dict[tuple[Size, bool], Check] = {}
        while True:
            self.scope = scope = Scope(
                self.source, self.name, self.constants, dict(self.loads), checks=checks
            )
            scope.sizes_from_data = sizes_from_data
            parameters = self.declare(signature, names, known)
            self.read_ops(self.op.regions[0].blocks[0], signature.wrappers)
            if not scope.equalities:
                break
            known = {s: sizes.substitute(n, scope.equalities) for s, n in known.items()}
            known |= scope.equalities
        function = replace(
            header,
            parameters=parameters,
            results=tuple(scope.tensors[value] for value in signature.results),
            checks=tuple(checks.values()),
            effects=tuple(scope.effects),
            stores=tuple(scope.stores.items()),
            lines=scope.lines,
            mappings=scope.mappings,
        )
        if scope.guards.steps and any(isinstance(x, Opaque) for x in scope.effects):
            raise Unsupported("")
        return function.with_roots(scope.guards.around_function(function.roots, self.name))

    def verbatim(self, header: Function, names: list[str]) -> Function:
        """A function with branches, which is written back as it is."""
        block = self.op.regions[0].blocks[0]
        inputs = tuple(bindings.any_port(a.type, n) for a, n in zip(block.arguments, names))
        branch = list(block.operations)[-1].operation
        where = bindings.place(branch.location, self.source)
        node = Opaque(Form(f"{self.name}/body", branch.name, where, "", (), (), ()), ())
        outputs = tuple(map(bindings.any_port, self.op.attributes["function_type"].value.results))
        return replace(
            header,
            inputs=inputs,
            outputs=outputs,
            parameters=tuple(Parameter(name, port.type) for name, port in zip(names, inputs)),
            results=tuple(OpaqueResult(node, k, port.type) for k, port in enumerate(outputs)),
            effects=(node,),
            verbatim=bindings.text_of(self.op),
        )

    def declare(
        self, signature: Signature, names: list[str], known: Mapping[Symbol, Size]
    ) -> tuple[Tensor, ...]:
        scope, parameters = self.scope, []
        for argument, port, name in zip(signature.arguments, signature.inputs, names):
            shape = tuple(sizes.substitute(n, known) for n in port.type.shape)
            parameters.append(Parameter(name, TensorType(shape, port.type.dtype)))
            scope.tensors[argument] = parameters[-1]
            if port.is_integer:
                scope.sizes[argument] = sizes.substitute(
                    sizes.symbol(name, signed=True).expr, known
                )
                scope.size_scalars[parameters[-1]] = scope.sizes[argument]
        for value, (position, axis) in signature.dims.items():
            scope.sizes[value] = parameters[position].shape[axis]
            scope.tensors[value] = size_tensor(scope.sizes[value], ())
        return tuple(parameters)

    def read_ops(self, block: Any, skipped: Collection[Any] = ()) -> Any:
        """Read all but the terminator, and give that."""
        scope = self.scope
        *ops, terminator = (op.operation for op in block.operations)
        for op in ops:
            if op in skipped:
                continue
            scope.place = where = bindings.place(op.location, self.source)
            try:
                self.read_or_keep(op)
            except IllTyped as error:
                # A body that never runs may well be out of bounds.
                raise (Unsupported if scope.depth else Error)(f"{where}: {error}") from None
            line = (bindings.position(op.location) or (0,))[0]
            new = self.new_tensors(op.results)
            if scope.unbounded and not all(_is_bounded(x, scope.unbounded) for x in new):
                raise Unsupported("a shape in it grows with a count that depends on data")
            scope.lines.update(dict.fromkeys(new, line))
        return terminator

    def new_tensors(self, values: Sequence[Any]) -> list[Tensor]:
        lines, roots = self.scope.lines, (self.scope.tensors[value] for value in values)
        found = postorder(roots, lambda x: () if x in lines else x.operands)
        return [x for x in found if x not in lines]

    def read_or_keep(self, op: Any) -> None:
        scope, name = self.scope, op.name
        if name in CONTROL_OPS:
            if not self.flattens(op):
                self.read_control(op)
        elif name in CALLS and (callee := op.attributes["callee"].value) in self.callees:
            self.inline(op, callee)
        elif name in ("flow.dispatch.region", "scf.execute_region") and is_straight(op):
            terminator = self.read_ops(op.regions[0].blocks[0])
            scope.alias(op.results, terminator.operands)
        else:
            try:
                self.read_known(op)
            except Unsupported as error:
                for value in op.results:
                    scope.sizes.pop(value, None)
                read_opaque.keep(scope, op, str(error))

    def read_known(self, op: Any) -> None:
        scope = self.scope
        bindings.require_known_types(op)
        for value in op.results:  # A body may be read more than once.
            scope.sizes.pop(value, None)
        for value, x in zip(op.results, self.read_op(op)):
            scope.tensors[value] = conform(scope, x, value.type)
        if scope.may_be_skipped and _may_fail(op, self.new_tensors(op.results), scope):
            raise Unsupported("it may fail, so it must stay inside its loop")

    def read_op(self, op: Any) -> list[Tensor]:
        scope, name = self.scope, op.name
        if name in CALLS and (hidden := self.hidden.get(op.attributes["callee"].value)):
            return list(hidden(scope, [scope.tensors[value] for value in op.operands]))
        if name in TENSOR_OPS:
            return [TENSOR_OPS[name](scope, op)]
        if read := EXTENSION_OPS.get(name) or FLOW_OPS.get(name):
            return read(scope, op)
        if name == "linalg.softmax":
            return [read_softmax(scope, op)]
        if name.startswith("linalg."):
            return read_structured(scope, op)
        if name in _IDENTITIES:
            scope.alias(op.results, op.operands)
            return [scope.tensors[value] for value in op.results]
        if name in _LOADS + _STORES:
            return self.access_global(op)
        if name == "cf.assert":
            _read_assert(scope, op)
            return []
        ports = [bindings.port(value.type) for value in op.results]
        if ports and all(port.scalar for port in ports):
            reader = ScalarReader(scope, ())
            reader.read(op)
            if reader.asserts:
                raise Unsupported("it holds an assert")
            scope.sizes.update(reader.sizes.maps[0])
            xs = [generic(reader[value], ()) for value in op.results]
            known = ((x, scope.sizes[v]) for x, v in zip(xs, op.results) if v in scope.sizes)
            scope.size_scalars.update(known)
            return xs
        if name in _CONSTANTS and ports[0].type.is_static:
            return [scope.constants.read(op.attributes["value"], ports[0].type, scope.place)]
        xs = [scope.tensors[value] for value in op.operands]
        scalar_op(op, [element(x) for x in xs])  # An unknown op is refused before shapes are tied.
        shape = xs[-1].shape
        xs = [scope.coerce(x, shape) if x.rank else place(x, (), shape) for x in xs]
        return [generic(value, shape) for value in scalar_op(op, [element(x) for x in xs])]

    def access_global(self, op: Any) -> list[Tensor]:
        scope, name = self.scope, op.attributes["global"].value
        declared = self.loads.get(name)
        if not isinstance(declared, Global):
            raise Unsupported(f"@{name} has no static tensor type")
        may_change = declared.mutable or self.op.name == "util.initializer"
        if may_change and (self.pinned or scope.in_opaque_loop):
            raise Unsupported(f"another op that cannot run may use @{name}")
        if op.name in _LOADS:
            return [scope.globals[name]]
        if scope.depth:
            raise Unsupported(f"it stores to @{name} in its body")
        scope.globals[name] = scope.stores[name] = scope.tensors[op.operands[0]]
        return []

    def inline(self, op: Any, name: str) -> None:
        scope = self.scope
        if name in self.calling:
            read_opaque.keep(scope, op, f"@{name} is recursive")
            return
        block = self.callees[name].regions[0].blocks[0]
        scope.alias(block.arguments, op.operands)
        # What an earlier call knew of the callee's values need not hold for this one.
        outer = scope.sizes
        scope.sizes = {a: outer[a] for a in block.arguments if a in outer}
        self.calling.append(name)
        try:
            scope.alias(op.results, self.read_ops(block).operands)
            for value in op.results:
                outer.pop(value, None)
            outer.update({v: scope.sizes[v] for v in op.results if v in scope.sizes})
        finally:
            self.calling.pop()
            scope.sizes = outer

    def flattens(self, op: Any) -> bool:
        """Read a branch or a short loop on scalars as it is read in a linalg body, if it is one."""
        if not op.results or not all(bindings.any_port(v.type).scalar for v in op.results):
            return False
        try:
            self.read_known(op)
        except Unsupported:
            return False
        return True

    def read_control(self, op: Any) -> None:
        scope, reason, effect_count = self.scope, "", len(self.scope.effects)
        if not scope.in_opaque_loop:
            try:
                return ControlReader(scope, self.read_ops).read(op)
            except Unsupported as error:
                reason = str(error)
                del scope.effects[effect_count:]
        if op.name in ("scf.for", "scf.forall"):
            return read_opaque.keep_loop(scope, op, reason, self.read_ops)
        return read_opaque.keep(scope, op, reason)


def is_straight(op: Any) -> bool:
    """Whether its first region is one block that ends by giving values."""
    blocks = op.regions[0].blocks
    return len(blocks) == 1 and list(blocks[0].operations)[-1].operation.name.endswith(
        (".return", ".yield")
    )


def _is_bounded(x: Tensor, unbounded: set[Symbol]) -> bool:
    growing = (n for n in x.shape if not unbounded.isdisjoint(sizes.symbols(n)))
    return all(sizes.interval(n)[1] < math.inf for n in growing)


def _may_fail(op: Any, new: list[Tensor], scope: Scope) -> bool:
    return any(
        isinstance(x, Gather) or any(isinstance(b, Body) and b.may_fail for b in x.attributes)
        for x in new
    ) and not all(value in scope.sizes for value in op.results)


def _read_assert(scope: Scope, op: Any) -> None:
    value, message = op.operands[0], op.attributes["msg"].value
    if value in scope.sizes and scope.holds_on_entry(scope.sizes[value]):
        scope.require(scope.sizes[value], message, explicit=True)
    elif not isinstance(x := scope.tensors[value], Fill) or not x.value.detail:
        if scope.in_opaque_loop:
            raise Unsupported("")
        true = scalar.const(1, DType.i1)
        scope.effects.append(generic(scalar.apply("assert", element(x), true, detail=message), ()))


def _annotated(ports: list[Port], op: Any, key: str, former: Any) -> tuple[Port, ...]:
    """Ports with their attributes, and the signedness that a lowering took from them."""
    former = former if former and len(former) == len(ports) else None
    annotated = []
    for k, port in enumerate(ports):
        named = op.attributes[key][k] if key in op.attributes else ()
        kept = [a for a in named if not (former and a.name == "iree.abi.encoding")]
        if former and not port.foreign and re.search(r"ui\d+>$", str(former[k])):
            port = replace(port, unsigned=True)
        if former and not port.foreign and is_complex(former[k]):
            port = replace(port, complex=True)
        annotated.append(replace(port, attributes=f"{{{bindings.spell(kept)}}}" if kept else ""))
    return tuple(annotated)
