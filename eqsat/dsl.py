"""What a rule's author needs: the ops, their attributes, patterns and guards."""

from eqsat.ir import reshapes, scalar, sizes
from eqsat.ir.attributes import (
    Axes, Box, Einsum, IndexMap, Padding, Span, Spread, inverse, omit, pick, renumbered, replaced, unit_axes,
)
from eqsat.ir.compute import (
    Contract, Generic, Reduce, cast, element, elementwise, generic, reduce, reduction,
)
from eqsat.ir.movement import (
    Broadcast, Concat, Gather, Insert, Pad, Reshape, Slice, Transpose, View, Window, place, squeeze,
)
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Parameter, constant, fill, iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.rewrite.patterns import ANY, any_of, each, named, some, var
from eqsat.rewrite.rule import Rule, raw_rule, require, rule

__all__ = [
    "reshapes",
    "scalar",
    "sizes",
    "Axes",
    "Box",
    "Einsum",
    "IndexMap",
    "Padding",
    "Span",
    "Spread",
    "inverse",
    "omit",
    "pick",
    "renumbered",
    "replaced",
    "unit_axes",
    "Contract",
    "Generic",
    "Reduce",
    "cast",
    "element",
    "elementwise",
    "generic",
    "reduce",
    "reduction",
    "Broadcast",
    "Concat",
    "Gather",
    "Insert",
    "Pad",
    "Reshape",
    "Slice",
    "Transpose",
    "View",
    "Window",
    "place",
    "squeeze",
    "Body",
    "Scalar",
    "Shape",
    "Size",
    "Constant",
    "Empty",
    "Fill",
    "Global",
    "Iota",
    "Parameter",
    "constant",
    "fill",
    "iota",
    "Tensor",
    "DType",
    "TensorType",
    "ANY",
    "any_of",
    "each",
    "named",
    "some",
    "var",
    "Rule",
    "raw_rule",
    "require",
    "rule",
]
