"""What a rule's author needs: the ops, their attributes, patterns and guards."""

from eqsat.facts.intervals import Range
from eqsat.facts.values import is_constant, is_symmetric, value_range
from eqsat.ir import reshapes, scalar, sizes
from eqsat.ir.assumptions import Assumption
from eqsat.ir.attributes import (
    Axes,
    Box,
    Einsum,
    IndexMap,
    Padding,
    Span,
    Spread,
    inverse,
    omit,
    pick,
    renumbered,
    replaced,
    unit_axes,
)
from eqsat.ir.compute import (
    Contract,
    Generic,
    Reduce,
    cast,
    element,
    elementwise,
    generic,
    reduce,
    reduction,
)
from eqsat.ir.control import Branch, Yielded
from eqsat.ir.elements import Loops, Read
from eqsat.ir.interpreter import compute
from eqsat.ir.linalg import Inverse, Solve
from eqsat.ir.masks import Band, Mask
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    View,
    Window,
    place,
    squeeze,
)
from eqsat.ir.narrow import Dequantized, NarrowContract
from eqsat.ir.primitives import ProgramError
from eqsat.ir.products import Factor, Indexing, Product, SumOfProducts
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.scans import Scan, scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sorting import Argsort, Sort, SortOrder, TopK
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Parameter, constant, fill, iota
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, DType, TensorType
from eqsat.ir.work import Work
from eqsat.numpy_rules.rule import numpy_rule
from eqsat.rewrite.analysis import Analysis, analysis
from eqsat.rewrite.identities import identity
from eqsat.rewrite.patterns import ANY, any_of, each, having, named, some, var, where
from eqsat.rewrite.rule import Options, Rule, hunch, raw_rule, require, retired, rule

__all__ = [
    "ANY",
    "Analysis",
    "Argsort",
    "Array",
    "Assumption",
    "Axes",
    "Band",
    "Body",
    "Box",
    "Branch",
    "Broadcast",
    "Concat",
    "Constant",
    "Contract",
    "DType",
    "Dequantized",
    "Einsum",
    "Empty",
    "Factor",
    "Fill",
    "Gather",
    "Generic",
    "Global",
    "IndexMap",
    "Indexing",
    "Insert",
    "Inverse",
    "Iota",
    "Loops",
    "Mask",
    "NarrowContract",
    "Options",
    "Pad",
    "Padding",
    "Parameter",
    "Product",
    "ProgramError",
    "Range",
    "Read",
    "Reduce",
    "Reshape",
    "Rule",
    "Scalar",
    "Scan",
    "Scatter",
    "Shape",
    "Size",
    "Sizes",
    "Slice",
    "Solve",
    "Sort",
    "SortOrder",
    "Span",
    "Spread",
    "SumOfProducts",
    "Tensor",
    "TensorType",
    "TopK",
    "Transpose",
    "View",
    "Window",
    "Work",
    "Yielded",
    "analysis",
    "any_of",
    "cast",
    "compute",
    "constant",
    "each",
    "element",
    "elementwise",
    "fill",
    "generic",
    "having",
    "hunch",
    "identity",
    "inverse",
    "iota",
    "is_constant",
    "is_symmetric",
    "named",
    "neutral",
    "numpy_rule",
    "omit",
    "pick",
    "place",
    "raw_rule",
    "reduce",
    "reduction",
    "renumbered",
    "replaced",
    "require",
    "reshapes",
    "retired",
    "rule",
    "scalar",
    "scan",
    "sizes",
    "some",
    "squeeze",
    "unit_axes",
    "value_range",
    "var",
    "where",
]
