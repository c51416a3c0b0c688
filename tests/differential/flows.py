"""Imperative programs: nested loops and branches that assign to parts of a few matrices.

A statement is a pair of functions. One writes it as MLIR, from the name of each matrix to its new
name. The other runs it in numpy, on the matrices and the counters.
"""

from typing import NamedTuple

import numpy as np

from .builder import Retry, braced
from .scalars import NUMPY
from .steps import operand

_OPS = {"addi": np.add, "subi": np.subtract, "xori": np.bitwise_xor, "muli": np.multiply}
_OPS |= {"maxsi": np.maximum}
_MOST_STEPS = 400


class Counter(NamedTuple):
    name: str
    most: int


class Index(NamedTuple):
    """`base + slope * counter`."""

    base: int
    slope: int = 0
    counter: Counter | None = None

    def at(self, known):
        return self.base + (self.slope * known[self.counter.name] if self.counter else 0)

    @property
    def most(self):
        return self.base + (max(self.slope, 0) * self.counter.most if self.counter else 0)


class _Writer:
    def __init__(self, b, shape, dtype, count):
        self.b, self.shape, self.dtype, self.count = b, shape, dtype, count
        self.type = f"tensor<{shape[0]}x{shape[1]}x{dtype}>"
        self.lines, self.depth, self.steps = [], 0, 0
        self.band = None
        """A counter to whose row most accesses keep, so that the trips may be independent."""

    def emit(self, text, results=None):
        name = self.b.fresh()
        self.lines.append(f"{name}{f':{results}' if results else ''} = {text}")
        return [f"{name}#{k}" for k in range(results)] if results else name

    def nested(self, write):
        outer, self.lines = self.lines, []
        self.lines.append(write())
        inner, self.lines = self.lines, outer
        return braced(inner)

    def index(self, i):
        base = self.emit(f"arith.constant {i.base} : index")
        if not i.counter:
            return base
        step = self.emit(f"arith.muli {i.counter.name}, {self.index(Index(i.slope))} : index")
        return self.emit(f"arith.addi {base}, {step} : index")

    def listed(self, indices):
        spelled = (
            i if isinstance(i, str) else self.index(i) if i.counter else i.base for i in indices
        )
        return f"[{', '.join(map(str, spelled))}]"

    def part_type(self, sizes):
        return f"tensor<{''.join('?x' if n.counter else f'{n.base}x' for n in sizes)}{self.dtype}>"

    def yielded(self, names):
        return f"scf.yield {', '.join(names)} : {self.types}"

    @property
    def types(self):
        return ", ".join([self.type] * self.count)

    def matrix(self):
        return self.b.between(0, self.count - 1)

    def size(self, extent, counters):
        b, fitting = self.b, [c for c in counters if c.most < extent]
        if self.band and extent == self.shape[0]:
            return Index(1)
        if fitting and b.chance(0.2):
            counter = b.choice(fitting)
            return b.choice(
                [Index(0, 1, counter), Index(1, 1, counter), Index(extent, -1, counter)]
            )
        return Index(b.choice([1, 1, extent, max(1, extent - 2), b.between(1, extent)]))

    def start(self, size, extent, counters):
        b, room = self.b, extent - size.most
        if self.band and extent == self.shape[0] and self.band.most < room and not size.counter:
            return Index(int(b.chance(0.08)), 1, self.band)
        if size.counter and b.chance(0.5):
            return Index(extent - size.base, -size.slope, size.counter)
        if (fitting := [c for c in counters if c.most <= room]) and b.chance(0.7):
            counter = b.choice(fitting)
            base = b.between(0, room - counter.most)
            return b.choice([Index(base, 1, counter), Index(base + counter.most, -1, counter)])
        return Index(b.between(0, min(room, extent - 1)))  # MLIR refuses a literal at the end.

    def element(self, counters):
        """One element as an index, in MLIR and in numpy."""
        k, at = self.matrix(), [self.start(Index(1), n, counters) for n in self.shape]

        def write(names):
            x = self.emit(
                f"tensor.extract {names[k]}[{', '.join(map(self.index, at))}] : {self.type}"
            )
            return self.emit(f"arith.index_castui {x} : {self.dtype} to index")

        def run(arrays, known):
            return int(arrays[k][tuple(i.at(known) for i in at)]) % (1 << 8 * arrays[k].itemsize)

        return write, run

    def below(self, limit, counters):
        """A number from data, from 0 to `limit - 1`."""
        write, run = self.element(counters)
        return (
            lambda names: self.emit(
                f"arith.remui {write(names)}, {self.index(Index(limit))} : index"
            ),
            lambda arrays, known: run(arrays, known) % limit,
        )

    def part(self, sizes, counters):
        """A box of these sizes: its text, and its key. Its first row may come from data."""
        starts = [self.start(n, extent, counters) for n, extent in zip(sizes, self.shape)]
        row = self.b.chance(0.12) and self.below(self.shape[0] - sizes[0].most + 1, counters)

        def write(names):
            first = row[0](names) if row else starts[0]
            return f"{self.listed([first, starts[1]])} {self.listed(sizes)} [1, 1]"

        def run(arrays, known):
            at = [row[1](arrays, known) if row else starts[0].at(known), starts[1].at(known)]
            return tuple(slice(i, i + n.at(known)) for i, n in zip(at, sizes))

        return write, run

    def assignment(self, counters):
        b, k = self.b, self.matrix()
        sizes = [self.size(extent, counters) for extent in self.shape]
        target, kind = self.part(sizes, counters), self.part_type(sizes)
        terms = [
            (k, target) if b.chance(0.3) else (self.matrix(), self.part(sizes, counters))
            for _ in range(b.between(1, 3))
        ]
        ops = [b.choice(list(_OPS)) for _ in terms[1:]]

        def write(names):
            value, *others = (
                self.emit(f"tensor.extract_slice {names[j]}{box(names)} : {self.type} to {kind}")
                for j, (box, _) in terms
            )
            for op, other in zip(ops, others):
                value = self.emit(f"arith.{op} {value}, {other} : {kind}")
            text = f"{value} into {names[k]}{target[0](names)} : {kind} into {self.type}"
            names[k] = self.emit(f"tensor.insert_slice {text}")

        def run(arrays, known):
            value, *others = (arrays[j][box(arrays, known)].copy() for j, (_, box) in terms)
            for op, other in zip(ops, others):
                value = _OPS[op](value, other)
            arrays[k][target[1](arrays, known)] = value

        return write, run

    def rebinding(self, counters):
        """A copy, a swap, a sum or a product of whole matrices."""
        (i, j, k), b = (self.matrix() for _ in "ijk"), self.b
        way = b.choice(["copy", "swap", "add", *["product"] * (self.shape[0] == self.shape[1])])

        def write(names):
            if way == "swap":
                names[i], names[j] = names[j], names[i]
            elif way == "product":
                ins = f"ins({names[j]}, {names[k]} : {self.type}, {self.type})"
                names[i] = self.emit(
                    f"linalg.matmul {ins} outs({names[i]} : {self.type}) -> {self.type}"
                )
            else:
                added = f"arith.addi {names[j]}, {names[k]} : {self.type}"
                names[i] = names[j] if way == "copy" else self.emit(added)

        def run(arrays, known):
            if way == "swap":
                arrays[i], arrays[j] = arrays[j], arrays[i]
            elif way == "product":
                arrays[i] = arrays[i] + arrays[j] @ arrays[k]
            else:
                arrays[i] = arrays[j].copy() if way == "copy" else arrays[j] + arrays[k]

        return write, run

    def counted_loop(self, counters):
        b = self.b
        stop = Index(b.choice([0, 1, 2, 3, 3, min(7, b.choice(self.shape))]))
        if counters and b.chance(0.4):
            stop = Index(b.between(0, 1), 1, b.choice(counters))
        data = b.chance(0.15) and self.below(stop.most + 1, counters)
        is_banded = not self.band and not data and b.chance(0.25)
        stop = Index(max(0, min(self.shape[0] - 2, 40))) if is_banded else stop
        counter, outer = Counter(b.fresh(), max(0, stop.most - 1)), self.band
        self.band = counter if is_banded else outer
        body, self.band = self.block([*counters, counter]), outer

        def write(names):
            inner = [b.fresh() for _ in names]
            end = data[0](names) if data else self.index(stop)
            zero, one = self.index(Index(0)), self.index(Index(1))
            text = f"scf.for {counter.name} = {zero} to {end} step {one} "
            text += f"iter_args({', '.join(map(' = '.join, zip(inner, names)))}) -> ({self.types}) "
            names[:] = self.emit(
                text + self.nested(lambda: self.yielded(body[0](inner))), len(names)
            )

        def run(arrays, known):
            for trip in range(data[1](arrays, known) if data else stop.at(known)):
                body[1](arrays, {**known, counter.name: trip})

        return write, run

    def while_loop(self, counters):
        b, most = self.b, self.b.between(1, 4)
        test, body = self.below(5, counters), self.block(counters)

        def write(names):
            before, after = ([b.fresh() for _ in range(len(names) + 1)] for _ in "ab")
            types, zero = f"{self.types}, index", self.index(Index(0))

            def condition():
                is_due = self.emit(
                    f"arith.cmpi slt, {before[-1]}, {self.index(Index(most))} : index"
                )
                is_set = self.emit(f"arith.cmpi ne, {test[0](before)}, {zero} : index")
                both = self.emit(f"arith.andi {is_due}, {is_set} : i1")
                return f"scf.condition({both}) {', '.join(before)} : {types}"

            def step():
                arguments = zip(after, types.split(", "))
                self.lines.append(f"^bb0({', '.join(map(': '.join, arguments))}):")
                trip = self.emit(f"arith.addi {after[-1]}, {self.index(Index(1))} : index")
                return f"scf.yield {', '.join([*body[0](after[:-1]), trip])} : {types}"

            text = f"scf.while ({', '.join(map(' = '.join, zip(before, [*names, zero])))}) "
            text += f": ({types}) -> ({types}) {self.nested(condition)} do {self.nested(step)}"
            names[:] = self.emit(text, len(names) + 1)[:-1]

        def run(arrays, known):
            for _ in range(most):
                if not test[1](arrays, known):
                    break
                body[1](arrays, known)

        return write, run

    def branch(self, counters):
        test, arms = self.below(2, counters), [self.block(counters), self.block(counters, 0)]

        def write(names):
            taken = self.emit(f"arith.cmpi eq, {test[0](names)}, {self.index(Index(0))} : index")
            first, second = (self.nested(lambda a=a: self.yielded(a[0](list(names)))) for a in arms)
            names[:] = self.emit(
                f"scf.if {taken} -> ({self.types}) {first} else {second}", len(names)
            )

        return write, lambda arrays, known: arms[test[1](arrays, known)][1](arrays, known)

    def block(self, counters, fewest=1):
        kinds = [self.assignment] * 5 + [self.rebinding] * 2 * (not self.band)
        flows = [self.counted_loop] * 3 + [self.while_loop, self.branch]
        kinds = flows if not self.depth else kinds + flows[2:] * (self.depth < 3)
        self.depth += 1
        count = 1 if self.depth == 1 else self.b.between(fewest, 5 - self.depth // 2 * 2)
        statements = [self.b.choice(kinds)(counters) for _ in range(count)]
        self.depth -= 1

        def write(names):
            for statement, _ in statements:
                statement(names)
            return names

        def run(arrays, known):
            self.steps += 1
            if self.steps > _MOST_STEPS:
                raise Retry
            for _, statement in statements:
                statement(arrays, known)

        return write, run


def imperative(b):
    dtype = b.choice(["i32", "i32", "i64", "i16"])
    shape = b.shape(2) if b.chance(0.7) else (min(b.extent(200), 70),) * 2
    if 0 in shape or shape[0] * shape[1] > b.profile.elements:
        raise Retry
    xs = [b.cast(operand(b, shape, dtype), [False, False]) for _ in range(b.between(2, 3))]
    writer = _Writer(b, shape, dtype, len(xs))
    write, run = writer.block([])
    run(arrays := [np.array(x.array, NUMPY[dtype]) for x in xs], {})
    names = writer.nested(lambda: writer.yielded(write([x.name for x in xs])))
    name = b.emit(f"scf.execute_region -> ({writer.types}) {names}", len(xs))
    made = [b.tensor(f"{name}#{k}", dtype, x, [False, False]) for k, x in enumerate(arrays)]
    b.values += made
    b.outputs += made[: b.between(0, len(made) - 1)]
