"""Sound rules that never saturate."""

from eqsat.dsl import Tensor, require, rule, var

x, y, z = (var(name, Tensor) for name in "xyz")


@rule(x + y)
def commute(x, y):
    return y + x


@rule((x + y) + z)
def associate(x, y, z):
    return x + (y + z)


@rule(x + y, var("a", Tensor) + var("b", Tensor), var("c", Tensor) + var("d", Tensor))
def every_triple(x, y, a, b, c, d):
    """One iteration of this on n sums has n ** 3 matches, and each makes new e-nodes."""
    return (x + y) + (a + d) - (d + a), a + b, c + d


@rule(x + y, var("a", Tensor) + var("b", Tensor), var("c", Tensor) + var("d", Tensor))
def every_triple_in_vain():
    require(False, "it never applies")
