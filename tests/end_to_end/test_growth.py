"""Long chains of movement give the right result, from e-graphs and code of linear size."""

import numpy as np
import pytest

import eqsat
from eqsat.ir import sizes
from eqsat.ir.tensor import walk


def repeated(step, rounds):
    def function(x):
        for k in [*range(rounds)]:  # A loop over a list is unrolled.
            x = step(x, k)
        return x

    return function


def riffle(parts):
    return lambda x, _: x.reshape(parts, -1).T.reshape(-1)


def shuffle(x, _):
    return np.maximum(x.reshape(4, 9, 100).transpose(1, 0, 2).reshape(36, 100) * 1.1, 0.1)


def shift(x, _):
    return np.pad(x, ((1, 2), (2, 1)))[3:, :-3].reshape(41, 37).T


def roll(x, k):
    return np.roll(x, 3 + k % 5, k % 2)[::-1]


def overwrite(x, k):
    x = x.copy()
    x[k % 7 :: 7 + k] = k
    return x


def append(x, k):
    return np.concatenate([x, np.full(2, k, x.dtype)])


CHAINS = {
    "riffle": (riffle(2), (3600,), 10),
    "deal": (riffle(10), (1_000_000,), 5),
    "shuffle": (shuffle, (36, 100), 20),
    "shift": (shift, (37, 41), 20),
    "roll": (roll, (37, 41), 10),
    "overwrite": (overwrite, (100_000,), 40),
    "append": (append, (3,), 40),
}


def counting(shape, dtype=np.float32):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


@pytest.mark.parametrize("rules", ["default", "none"])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_right_and_stays_in_bounds(name, rules):
    step, shape, rounds = CHAINS[name]
    function, x = repeated(step, rounds), counting(shape)
    result = eqsat.optimize(eqsat.jit(function).trace(x), rules)
    np.testing.assert_array_equal(result.compile(check_bounds=True)(x), function(x))
    np.testing.assert_array_equal(
        eqsat.evaluate(eqsat.parse(result.program.to_mlir()), x), function(x)
    )


@pytest.mark.parametrize("name", ["riffle", "shuffle", "shift", "roll", "overwrite"])
def test_four_times_the_chain_takes_about_four_times_the_room(name):
    def room(rounds):
        step, shape, _ = CHAINS[name]
        result = eqsat.optimize(
            eqsat.jit(repeated(step, rounds)).trace(counting(shape)), cache=False
        )
        nests = [nest for kernel in result.plan.kernels for nest in kernel.nests]
        assert max(len(sizes.calls(e)) for nest in nests for e in nest.expressions) <= 24
        return result.report.nodes, len(nests)

    (few_nodes, few_nests), (nodes, nests) = room(20), room(80)
    assert nodes < 6 * few_nodes and nests < 6 * few_nests


def test_a_wide_concat_is_written_piece_by_piece_and_back_as_one_op():
    def function(x):
        pieces = (x[3 * k : 3 * k + 3] * (k + 2) for k in range(100))  # A generator is not rolled.
        return np.concatenate(list(pieces))

    x = counting((300,))
    result = eqsat.jit(function).optimize(x)
    np.testing.assert_array_equal(result.compile(check_bounds=True)(x), function(x))
    assert max(len(op.operands) for op in walk(result.program.roots)) <= 64
    assert all(len(nest.loads) == 1 for kernel in result.plan.kernels for nest in kernel.nests)
    assert result.program.to_mlir().count("tensor.concat") == 1


def test_indices_go_through_a_long_chain_and_back_to_mlir():
    lines = [
        "%v0 = tensor.generate { ^bb0(%i: index): tensor.yield %i : index } : tensor<90xindex>",
        "%out = tensor.empty() : tensor<45x2xindex>",
    ]
    for k in range(30):
        lines += [
            f"%a{k} = tensor.expand_shape %v{k} [[0, 1]] output_shape [2, 45]"
            " : tensor<90xindex> into tensor<2x45xindex>",
            f"%b{k} = linalg.transpose ins(%a{k} : tensor<2x45xindex>)"
            " outs(%out : tensor<45x2xindex>) permutation = [1, 0]",
            f"%v{k + 1} = tensor.collapse_shape %b{k} [[0, 1]]"
            " : tensor<45x2xindex> into tensor<90xindex>",
        ]
    result = eqsat.optimize(eqsat.parse("\n".join(lines)))
    wanted = repeated(riffle(2), 30)(np.arange(90))
    np.testing.assert_array_equal(result.compile(check_bounds=True)(), wanted)
    np.testing.assert_array_equal(eqsat.evaluate(eqsat.parse(result.program.to_mlir())), wanted)


@pytest.mark.parametrize("rules", ["default", "none"])
def test_strides_whose_product_passes_64_bits(rules):
    lines = ["%c0 = arith.constant 0 : index", "%step = arith.constant 65536 : index"]
    for k in range(6):
        lines += [
            f"%n{k} = tensor.dim %v{k}, %c0 : tensor<?xf32>",
            f"%m{k} = arith.ceildivsi %n{k}, %step : index",
            f"%v{k + 1} = tensor.extract_slice %v{k}[0] [%m{k}] [65536]"
            " : tensor<?xf32> to tensor<?xf32>",
        ]
    result = eqsat.optimize(eqsat.parse("\n".join(lines)), rules)
    x = counting((70_000,)) + 5
    assert result.compile(check_bounds=True)(x).tolist() == [5]
    assert eqsat.evaluate(eqsat.parse(result.program.to_mlir()), x).tolist() == [5]


def test_digits_that_are_swapped_are_not_recombined():
    i = sizes.loop("i", 3600).expr
    assert sizes.recombine(2 * (i // 2) + i % 2) == i
    assert sizes.interval(sizes.recombine(1800 * (i % 2) + i // 2)) == (0, 3599)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_dynamic_sizes_that_each_use_the_last_one_twice(backend):
    lines = ["%c2 = arith.constant 2 : index", "%c3 = arith.constant 3 : index"]
    length = 50
    for k in range(40):
        lines += [
            f"%half{k} = arith.floordivsi %n{k}, %c2 : index",
            f"%third{k} = arith.ceildivsi %n{k}, %c3 : index",
            f"%sum{k} = arith.addi %half{k}, %third{k} : index",
            f"%n{k + 1} = arith.addi %sum{k}, %c3 : index",
        ]
        length = length // 2 - (-length // 3) + 3
    lines.append("%y = tensor.extract_slice %x[0] [%n40] [1] : tensor<99xf32> to tensor<?xf32>")
    written = eqsat.optimize(eqsat.parse("\n".join(lines))).program.to_mlir()
    x = counting((99,))
    run = eqsat.optimize(eqsat.parse(written)).compile(backend)
    np.testing.assert_array_equal(run(50, x), x[:length])


def test_a_loop_over_rows_keeps_no_array_between_its_writes():
    def function(x):
        u = x.copy()
        for k in [*range(1, len(u))]:
            u[k] += u[k - 1] / 2
            u[k - 1 : k + 1, k % 3] *= -1
        return u

    def plain(x):
        u = x.copy()
        for k in [*range(1, len(u))]:
            u[k] += u[k - 1] / 2
        return u

    x = counting((6, 4))
    np.testing.assert_array_equal(eqsat.jit(function)(x), function(x))
    x = counting((40, 50))
    result = eqsat.jit(plain).optimize(x)
    np.testing.assert_array_equal(result.compile(check_bounds=True)(x), plain(x))
    assert result.report.after.bytes_moved < 10 * x.nbytes
