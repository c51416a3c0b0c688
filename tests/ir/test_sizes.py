"""Symbolic sizes and shape arithmetic, against brute force."""

import itertools
import math
import pickle
from random import Random

import numpy as np
import pytest

from eqsat.ir import reshapes, sizes
from eqsat.ir.attributes import Box, Span

N, SHIFT = sizes.symbol("n"), sizes.symbol("shift", signed=True)
LOOPS = [sizes.loop("i", 6), sizes.loop("j", 4, 1), sizes.loop("k", N.expr)]
POINTS = np.array(
    [
        (n, shift, i, j, k)
        for n, shift, i, j in itertools.product([1, 2, 3, 7], [-9, -1, 0, 5], range(6), range(1, 4))
        for k in range(n)
    ]
)
GRID = dict(zip(["n", "shift", "i", "j", "k"], POINTS.T))


def value(size, grid=GRID):
    return np.broadcast_to(sizes.evaluate(size, grid), len(POINTS))


def expression(random, depth):
    """A size, and its value at each point by numpy's own arithmetic."""
    if not depth:
        leaf = random.choice([*LOOPS, *LOOPS, N, SHIFT, -3, -1, 1, 2, 4, 6])
        return (leaf, value(leaf)) if isinstance(leaf, int) else (leaf.expr, GRID[leaf.name])
    (a, x), (b, y) = expression(random, depth - 1), expression(random, random.randrange(depth))
    c = random.choice([2, 3, 4, 6, 8, 12])
    d, z = random.choice([(c, c), (c, c), (N.expr, GRID["n"]), (N.expr * c, GRID["n"] * c)])
    options = [
        lambda: (a + b, x + y),
        lambda: (a - b, x - y),
        lambda: (a * b, x * y),
        lambda: (a * d + b, x * z + y),
        lambda: (a // d, x // z),
        lambda: (a % d, x % z),
        lambda: (sizes.ceildiv(a, d), -(-x // z)),
        lambda: (sizes.minimum(a, b), np.minimum(x, y)),
        lambda: (sizes.maximum(a, b), np.maximum(x, y)),
        lambda: (a // d * d + a % d, x),
    ]
    return random.choice(options)()


@pytest.fixture(scope="module")
def expressions():
    random = Random(0)
    return [expression(random, random.randint(1, 3)) for _ in range(800)]


def test_simplifying_keeps_the_value(expressions):
    for size, expected in expressions:
        assert (value(size) == expected).all(), size
        assert (value(sizes.recombine(size)) == expected).all(), size
        assert pickle.loads(pickle.dumps(size)) == size


def test_bounds_hold(expressions):
    for size, expected in expressions:
        low, high = sizes.interval(size)
        assert low <= expected.min() and expected.max() <= high, size
        for highest, holds in [(False, np.less_equal), (True, np.greater_equal)]:
            if (bound := sizes.extreme(size, highest)) is not None:
                assert not sizes.loops(bound) and holds(value(bound), expected).all(), size


def test_what_is_proved_is_true(expressions):
    proofs = 0
    for (a, x), (b, y) in itertools.pairwise(expressions):
        if sizes.at_most(a, b):
            proofs += 1
            assert (x <= y).all(), (a, b)
        assert (value(sizes.truth_at_most(a, b)) == (x <= y)).all(), (a, b)
    assert proofs > len(expressions) / 20


def test_strides_and_substitution(expressions):
    i, j, _ = LOOPS
    for size, expected in expressions:
        mirrored = sizes.substitute(size, {i: 5 - i.expr, j: 2})
        assert (value(mirrored) == value(size, GRID | {"i": 5 - GRID["i"], "j": 2})).all(), size
        if (step := sizes.stride(size, i)) is not None:
            assert (value(size, GRID | {"i": 0}) + GRID["i"] * value(step) == expected).all(), size


def test_a_remainder_is_bounded_by_its_dividend():
    shifted = (sizes.loop("i", N.expr).expr + 1) % 5
    assert [sizes.evaluate(sizes.extreme(shifted, True), {"n": n}) for n in (1, 9)] == [1, 4]


def factored(random, count):
    shape = []
    for _ in range(random.randint(0, 3)):
        shape.append(random.choice([k for k in range(1, count + 1) if count % k == 0]))
        count //= shape[-1]
    return tuple(random.sample([*shape, count], len(shape) + 1))


def random_span(random, n):
    start, step = random.choice([0, random.randrange(n)]), random.choice([1, 1, 2, 3])
    most = len(range(start, n, step))
    return Span(start, random.choice([most, most, random.randint(0, most)]), step)


def take(array, box):
    return array[np.ix_(*(span.start + span.step * np.arange(span.size) for span in box))]


def reshapings():
    random = Random(0)
    for _ in range(600):
        count = random.choice([1, 8, 12, 24, 36, 60, 64])
        yield random, factored(random, count), factored(random, count)


def test_a_reshape_reads_in_row_major_order():
    for _, before, after in reshapings():
        grid = {f"d{k}": axis for k, axis in enumerate(np.indices(after))}
        index = reshapes.source_index(before, after, sizes.positions(after))
        x = np.arange(math.prod(before)).reshape(before)
        assert (x[tuple(sizes.evaluate(i, grid) for i in index)] == x.reshape(after)).all()


def test_a_slice_moves_ahead_of_a_reshape():
    moved = 0
    for random, before, after in reshapings():
        x = np.arange(math.prod(before)).reshape(before)
        box = Box(random_span(random, n) for n in after)
        early, shape, late = reshapes.box_before(before, after, box)
        actual = take(take(x, early).reshape(shape), late)
        np.testing.assert_array_equal(
            actual, take(x.reshape(after), box), f"{before} {after} {box}"
        )
        moved += early != Box.whole(before)
    assert moved > 200


def test_spans_compose_and_overlap():
    random = Random(0)
    for _ in range(500):
        x, span = np.arange(20), random_span(random, 20)
        inner = random_span(random, span.size) if span.size else Span(0, 0)
        assert take(x, [span.then(inner)]).tolist() == take(take(x, [span]), [inner]).tolist()
        start, size = random.randrange(20), random.randrange(10)
        here, there = Box([span]).overlap((start,), (size,))
        expected = [k for k in take(x, [span]) if start <= k < start + size]
        assert take(take(x, [span]), here).tolist() == expected
        assert take(np.arange(start, start + size), there).tolist() == expected


@pytest.mark.parametrize("extreme, sign", [(sizes.maximum, 1), (sizes.minimum, -1)])
def test_an_extreme_inside_a_product_proves_nothing_false(extreme, sign):
    m = extreme(SHIFT.expr, 0) * sign
    for a, b in [(N.expr * m, m), (2 // m * m, m), (N.expr * m, 3 * m + 1)]:
        grid = {"n": 7, "shift": sign}
        assert sizes.evaluate(a, grid) > sizes.evaluate(b, grid)
        assert not sizes.at_most(a, b)
