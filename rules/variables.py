"""The pattern variables that the built-in rules share."""

from eqsat.dsl import Box, IndexMap, Padding, Spread, Tensor, var

x, y, z, a, b = (var(name, Tensor) for name in "xyzab")
value, dest = var("value", Tensor), var("dest", Tensor)
box, inner_box = var("box", Box), var("inner_box", Box)
spread, inner_spread = var("spread", Spread), var("inner_spread", Spread)
padding, inner_padding = var("padding", Padding), var("inner_padding", Padding)
mapping = var("mapping", IndexMap)
shape, order, inner_order = var("shape", tuple), var("order", tuple), var("inner_order", tuple)
