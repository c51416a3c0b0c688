"""A rule that looks right and is not. This shows why, and exits with status 1:

eqsat rules check examples/unsound_rule.py
"""

from eqsat.dsl import *

x, value, padding = var("x", Tensor), var("value", Tensor), var("padding", Padding)


@rule(Generic(ANY, (Pad(x, value, padding),)))
def generic_before_pad(it: Generic, x: Tensor, value: Tensor, padding: Padding) -> Tensor:
    """Compute first and pad afterwards. This forgets that the body changes the border too."""
    require(it.dtype is x.dtype, "the body changes the element type")
    return Pad(Generic(it.body, (x,)), value, padding)
