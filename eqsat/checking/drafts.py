"""How each op is drafted."""

from __future__ import annotations

from collections.abc import Callable

from eqsat.checking import draft_compute, draft_movement, draft_ordered, draft_sources, draft_views
from eqsat.checking.drafter import Drafter
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.control import Branch, Yielded
from eqsat.ir.linalg import Inverse, Solve
from eqsat.ir.masks import Mask
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from eqsat.ir.narrow import Dequantized, NarrowContract
from eqsat.ir.products import SumOfProducts
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sorting import Argsort, Sort, TopK
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Parameter
from eqsat.ir.tensor import Tensor

DRAFTS: dict[type[Tensor], Callable[[Drafter], Tensor]] = {
    Slice: draft_views.draft_slice,
    Reshape: draft_views.draft_reshape,
    Transpose: draft_views.draft_transpose,
    Broadcast: draft_views.draft_broadcast,
    Window: draft_views.draft_window,
    Pad: draft_movement.draft_pad,
    Concat: draft_movement.draft_concat,
    Insert: draft_movement.draft_insert,
    Gather: draft_movement.draft_gather,
    Generic: draft_compute.draft_generic,
    Reduce: draft_compute.draft_reduce,
    Contract: draft_compute.draft_contract,
    NarrowContract: draft_compute.draft_narrow_contract,
    Dequantized: draft_compute.draft_dequantized,
    SumOfProducts: draft_compute.draft_sum_of_products,
    Scan: draft_ordered.draft_scan,
    Scatter: draft_ordered.draft_scatter,
    Sort: draft_ordered.draft_sort,
    Argsort: draft_ordered.draft_argsort,
    TopK: draft_ordered.draft_top_k,
    Inverse: draft_ordered.draft_inverse,
    Solve: draft_ordered.draft_solve,
    Yielded: draft_ordered.draft_yielded,
    Branch: draft_ordered.draft_branch,
    Mask: draft_sources.draft_mask,
    Fill: draft_sources.draft_fill,
    Iota: draft_sources.draft_iota,
    Constant: draft_sources.draft_constant,
    Empty: draft_sources.draft_empty,
    Parameter: draft_sources.draft_parameter,
    Global: draft_sources.draft_global,
}
