"""Builds a `linalg.generic` or another op with a region, on arrays that span all its loops."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from .builder import Retry, Size, Value, braced, names_and_types, numbers
from .scalars import FLOATS, INTEGER_OPS, NUMPY, bits, casts, extended, info, narrow, ops_on, real

COMMON = ["addf", "mulf", "subf", "maximumf", "addi", "muli", "subi", "maxsi"]
COUNTERS = ["index", "i32"]


class Region:
    def __init__(self, b, loops):
        self.b, self.loops, self.shape = b, tuple(loops), numbers(loops)
        if math.prod(self.shape) > b.profile.points:
            raise Retry
        self.grid = np.indices(self.shape, np.int64, sparse=True)
        self.lines, self.scalars, self.is_real = [], [], True
        self.overflowed = set()

    def emit(self, text, dtype, array, **error):
        self.scalars.append(Value(self.b.fresh(), dtype, np.asarray(array), **error))
        self.lines.append(f"{self.scalars[-1].name} = {text}")
        return self.scalars[-1]

    def bind(self, dtype, array):
        """A block argument."""
        self.scalars.append(Value(self.b.fresh(), dtype, np.asarray(array)))
        return self.scalars[-1]

    def apply(self, op, *xs, to=None):
        op = ops_on(xs[0].dtype)[op] if isinstance(op, str) else op
        if op.is_slow and math.prod(self.shape) > 1000:
            raise Retry
        dtype = to or ("i1" if op.is_test else xs[0].dtype)
        wide, defined = op(xs[0].dtype, *(x.array for x in xs))
        if not defined.all():
            raise Retry
        array = narrow(wide, dtype)
        if xs[0].dtype in FLOATS or dtype in FLOATS:
            is_smooth = dtype in FLOATS and not any(n in op.text for n in ("sign", "bit", "atan2"))
            is_whole = is_smooth and np.all(
                (real(array) == wide) & (abs(wide) < 1e4) & (wide % 0.25 == 0)
            )
            self.is_real &= bool(is_whole)
        text = f"{op.text} {', '.join(x.name for x in xs)} : {xs[0].dtype}" + f" to {to}" * bool(to)
        result = self.emit(text, dtype, array, ulps=4.5 * op.is_approximate)
        if op.text == "arith.mulf":
            is_finite = np.isfinite(xs[0].array) & np.isfinite(xs[1].array)
            self.overflowed |= {result.name} if np.any(is_finite & np.isinf(array)) else set()
        return result

    def select(self, condition, x, y):
        text = f"arith.select {condition.name}, {x.name}, {y.name} : {x.dtype}"
        return self.emit(text, x.dtype, np.where(condition.array, x.array, y.array))

    def convert(self, x, dtype):
        if x.dtype == dtype:
            return x
        options = casts(x.dtype, dtype)
        if not options:
            return self.convert(
                self.convert(x, "i32" if x.dtype == "index" or dtype == "index" else "f32"), dtype
            )
        return self.apply(self.b.choice(options), x, to=dtype)

    def some(self, dtype=None):
        """A value so far, or a captured one."""
        b = self.b
        if not self.scalars or b.chance(0.2):
            return b.scalar(dtype or b.dtype())
        x = b.choice(self.scalars)
        return self.convert(x, dtype or x.dtype)

    def step(self, x, last=False):
        """A random function of `x`."""
        b, ops = self.b, ops_on(x.dtype)
        kind = b.choice(["common"] * 5 + ["any"] * 3 + ["cast", "select"] + ["math"] * 2 * last)
        if b.chance(0.12):
            rare = [self.clamp, self.power, self.sincos] if last else [self.clamp]
            rare = rare if x.dtype in FLOATS else [self.two_words, self.safe_division]
            return b.choice([self.branch, self.loop, b.choice(rare)])(x)
        if kind == "cast":
            return self.convert(x, b.choice(list(NUMPY)))
        if kind == "select":
            test = b.choice([op for op in ops.values() if op.is_test and len(op.reads) == 2])
            return self.select(self.apply(test, x, self.some(x.dtype)), x, self.some(x.dtype))
        options = [op for op in ops.values() if op.is_approximate == (kind == "math")]
        op = b.choice(
            [ops[n] for n in COMMON if n in ops] if kind == "common" else options or [ops["addi"]]
        )
        if x.dtype == "index" and op.text.startswith("math"):
            x = self.convert(x, "i64")
        others = [self.some(x.dtype) for _ in op.reads[1:]]
        if ops is INTEGER_OPS and others and not op(x.dtype, x.array, others[0].array)[1].all():
            low = self.apply("andi", others[0], b.literal(x.dtype, 3))
            return self.apply(op, x, self.apply("ori", low, b.literal(x.dtype, 1)))
        return self.apply(op, *b.shuffled([x, *others]))

    def clamp(self, x):
        ops, ends = ops_on(x.dtype), [self.some(x.dtype), self.some(x.dtype)]
        low, high = self.apply("minimumf", *ends), self.apply("maximumf", *ends)
        below = narrow(ops["minimumf"](x.dtype, x.array, high.array)[0], x.dtype)
        array = narrow(ops["maximumf"](x.dtype, below, low.array)[0], x.dtype)
        text = f"math.clampf {x.name} to [{low.name}, {high.name}] : {x.dtype}"
        return self.emit(text, x.dtype, array)

    def power(self, x):
        n = self.b.literal(self.b.choice(["i8", "i32", "i64"]), self.b.between(-3, 5))
        array, self.is_real = narrow(real(x.array) ** real(n.array), x.dtype), False
        return self.emit(f"math.fpowi {names_and_types([x, n])}", x.dtype, array, ulps=4.5)

    def one_of_two(self, text, results, **error):
        """Either result of an op, given the type and array of each."""
        name, k = self.b.fresh(), self.b.between(0, 1)
        self.lines.append(f"{name}:2 = {text}")
        self.scalars.append(Value(f"{name}#{k}", *results[k], **error))
        return self.scalars[-1]

    def sincos(self, x):
        results = [(x.dtype, narrow(f(real(x.array)), x.dtype)) for f in (np.sin, np.cos)]
        self.is_real = False
        return self.one_of_two(f"math.sincos {x.name} : {x.dtype}", results, ulps=4.5)

    def two_words(self, x):
        if math.prod(self.shape) > 1000:
            raise Retry
        name, y = self.b.choice(["addui", "subui", "mului", "mulsi"]), self.some(x.dtype)
        types = [x.dtype, x.dtype if name.startswith("mul") else "i1"]
        text = f"arith.{name}_extended {x.name}, {y.name} : {x.dtype}"
        text += ", i1" * (not name.startswith("mul"))
        return self.one_of_two(text, list(zip(types, extended(name, x.dtype, x.array, y.array))))

    def block(self, make):
        """The text of a nested block, and the value that `make` has it yield."""
        lines, scalars, self.lines = self.lines, list(self.scalars), []
        y = make()
        text = braced([*self.lines, f"scf.yield {names_and_types([y])}"])
        self.lines, self.scalars = lines, scalars
        return text, y

    def either(self, condition, then, otherwise):
        (first, x), (second, y) = self.block(then), self.block(otherwise)
        text = f"scf.if {condition.name} -> ({x.dtype}) {first} else {second}"
        return self.emit(text, x.dtype, np.where(condition.array, x.array, y.array))

    def branch(self, x):
        def side():
            return self.convert(self.step(x), x.dtype)

        test = "cmpf.olt" if x.dtype in FLOATS else "cmpi.slt"
        return self.either(self.apply(test, x, self.some(x.dtype)), side, side)

    def safe_division(self, x):
        """A division in a branch that is not taken where the divisor is 0."""
        y, op = self.some(x.dtype), INTEGER_OPS[self.b.choice(["divui", "remui", "ceildivui"])]
        array = narrow(op(x.dtype, x.array, y.array)[0], x.dtype)
        text = f"{op.text} {x.name}, {y.name} : {x.dtype}"
        is_safe = self.apply("cmpi.ne", y, self.b.literal(x.dtype, 0))
        return self.either(is_safe, lambda: self.emit(text, x.dtype, array), lambda: x)

    def loop(self, x):
        """A few trips that each combine the carried value with another, or with the counter."""
        b, ops = self.b, ops_on(x.dtype)
        bounds, kind = (b.between(-1, 1), b.between(0, 4), b.between(1, 2)), b.choice(COUNTERS)
        op, other = ops[b.choice([n for n in COMMON if n in ops])], self.some(x.dtype)
        counter, carried = Value(b.fresh(), kind, narrow(0, kind)), replace(x, name=b.fresh())
        cast = None if kind == x.dtype else [*casts(kind, x.dtype), None][0]
        counts = (cast or kind == x.dtype) and b.chance(0.5)

        def trip():
            y = other if not counts else self.apply(cast, counter, to=x.dtype) if cast else counter
            return self.apply(op, carried, y)

        body, _ = self.block(trip)
        start, stop, step = (b.literal(kind, n).name for n in bounds)
        text = f"scf.for {counter.name} = {start} to {stop} step {step} "
        text += f"iter_args({carried.name} = {x.name}) -> ({x.dtype})"
        for k in range(*bounds):
            counter = replace(counter, array=narrow(k, kind))
            carried = replace(carried, array=self.block(trip)[1].array)
        return self.emit(f"{text}{f' : {kind}' * (kind != 'index')} {body}", x.dtype, carried.array)

    def expression(self, may_approximate=False):
        """A value that depends on every scalar so far."""
        b, (x, *others) = self.b, self.scalars or [self.some()]
        for y in others:
            name = b.choice([n for n in COMMON if n in ops_on(x.dtype)])
            x = self.apply(name, *b.shuffled([x, self.convert(y, x.dtype)]))
        for left in reversed(range(b.choice([1, 0, 0, 1, 2, 4]))):
            x = self.step(x, may_approximate and not left)
        return x

    def add_assert(self, x):
        """An assert that holds, though it would not on the zeros of a padding."""
        test = "cmpf.une" if x.dtype in FLOATS else "cmpi.ne"
        ok = self.apply(test, x, self.b.literal(x.dtype, 77 if np.any(x.array == 0) else 0))
        self.scalars.pop()
        if not ok.array.all():
            raise Retry
        self.lines.append(f'cf.assert {ok.name}, "a value is not allowed"')

    def text(self, arguments, terminator, *results):
        head = f"^bb0({', '.join(f'{x.name}: {x.dtype}' for x in arguments)}):"
        return braced([head, *self.lines, f"{terminator} {names_and_types(results)}"])

    def note(self, x):
        if not self.is_real:
            self.b.unreal.add(x.name.partition("#")[0])
        return x


def plain(axes):
    return [f"d{axis}" for axis in axes]


class Generic(Region):
    def __init__(self, b, loops, kept=None):
        """`kept` lists the loop of each axis of the results, and None for a unit axis."""
        super().__init__(b, loops)
        self.kept = list(range(len(loops)) if kept is None else kept)
        self.reduced = tuple(k for k in range(len(loops)) if k not in self.kept)
        self.ins, self.outs = [], []

    @property
    def out_sizes(self):
        return [Size(1, "1") if k is None else self.loops[k] for k in self.kept]

    @property
    def out_map(self):
        return ["0" if k is None else f"d{k}" for k in self.kept]

    def at(self, expression):
        code = expression.replace("floordiv", "//").replace("mod", "%")
        return np.asarray(eval(code, {f"d{k}": axis for k, axis in enumerate(self.grid)}))

    def spread(self, x, expressions):
        if 0 in self.shape:
            return np.zeros(self.shape, x.array.dtype)
        return x.array[tuple(map(self.at, expressions))]

    def read(self, x, expressions):
        self.ins.append((x, expressions, self.bind(x.dtype, self.spread(x, expressions))))
        return self.ins[-1][2]

    def write(self, out):
        argument = Value(self.b.fresh(), out.dtype, np.asarray(self.spread(out, self.out_map)))
        self.outs.append((out, self.out_map, argument))
        return argument

    def position(self, loop):
        return self.emit(f"linalg.index {loop} : index", "index", self.grid[loop])

    def affine(self, expression):
        names = ", ".join(self.position(loop).name for loop in range(len(self.loops)))
        del self.scalars[-len(self.loops) :]
        text = f"affine_map<({', '.join(plain(range(len(self.loops))))}) -> ({expression})>"
        return self.emit(f"affine.apply {text}({names})", "index", self.at(expression))

    def terms(self, x):
        """`x` with the reduced loops as one first axis, and then the axes of a result."""
        order = [*self.reduced, *(k for k in self.kept if k is not None)]
        count = math.prod(self.shape[k] for k in self.reduced)
        array = np.broadcast_to(x, self.shape).transpose(order)
        return array.reshape(count, *numbers(self.out_sizes))

    def finish(self, yielded, arrays=None, **error):
        b, operands = self.b, self.ins + self.outs
        dims = ", ".join(plain(range(len(self.loops))))
        maps = ", ".join(f"affine_map<({dims}) -> ({', '.join(m)})>" for _, m, _ in operands)
        kinds = (
            '"reduction"' if k in self.reduced else '"parallel"' for k in range(len(self.loops))
        )
        text = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{', '.join(kinds)}]}}"
        for word, group in [("ins", self.ins), ("outs", self.outs)]:
            names, types = (", ".join(getattr(x, a) for x, _, _ in group) for a in ("name", "type"))
            text += f"\n    {word}({names} : {types})" * bool(group)
        text += f" {self.text([a for _, _, a in operands], 'linalg.yield', *yielded)} -> ({types})"
        name = b.emit(text, len(yielded))
        arrays = arrays or [self.terms(y.array)[0] for y in yielded]
        for k, (y, array, (out, _, _)) in enumerate(zip(yielded, arrays, self.outs)):
            is_dynamic = [s.is_dynamic for s in out.sizes]
            x = b.tensor(f"{name}#{k}", y.dtype, array, is_dynamic, ulps=y.ulps, **error)
            b.values.append(self.note(x))
        return b.values[-1]

    def elementwise(self, *results):
        for y in results[len(self.outs) :]:
            self.write(self.b.empty(self.out_sizes, y.dtype))
        return self.finish(results)

    def reduce(self, combiner, term, init, factors=()):
        """`init` combined with every `term`, which may be the product of `factors`."""
        accumulator, op, dtype = self.write(init), ops_on(term.dtype)[combiner], term.dtype
        operands = ", ".join(x.name for x in self.b.shuffled([accumulator, term]))
        step = self.emit(f"{op.text} {operands} : {dtype}", dtype, accumulator.array)
        array, slack = self.folded(combiner, term, init, factors)
        return self.finish([step], [array], slack=slack)

    def folded(self, combiner, term, init, factors=()):
        """The result, and how far another order may move it."""
        dtype, op = term.dtype, ops_on(term.dtype)[combiner]
        if combiner == "addf":
            wide = reduce(np.multiply, [real(x.array) for x in factors or [term]])
            if term.name in self.overflowed:  # A fused multiply and add need not overflow.
                raise Retry
            is_subnormal = (wide != 0) & (abs(wide) < float(info(dtype).smallest_normal))
            if factors and np.any(is_subnormal & (wide != real(term.array))):
                raise Retry  # Nor need it round a product that underflows.
            return self.float_sum(np.concatenate([real(init.array)[None], self.terms(wide)]), dtype)
        terms = np.concatenate([init.array[None], self.terms(term.array)])
        if combiner == "mulf":  # It must run in order.
            self.is_real = False
            return np.multiply.accumulate(terms, dtype=terms.dtype)[-1], 0
        while len(terms) > 1:
            half = len(terms) // 2
            pairs = narrow(op(dtype, terms[:half], terms[half : 2 * half])[0], dtype)
            terms = np.concatenate([pairs, terms[2 * half :]])
        return terms[0], 0

    def float_sum(self, terms, dtype):
        finite = np.where(np.isfinite(terms), abs(terms), 0)
        largest, limits = finite.sum(0).max(initial=0), info(dtype)
        if not largest < float(limits.max) / 2:
            raise Retry
        is_exact = any(
            largest * scale <= 2**limits.nmant and np.all(finite * scale == np.rint(finite * scale))
            for scale in (1, 16)
        )
        error = largest * float(limits.eps) + float(limits.smallest_subnormal)
        steps = min(len(terms) + 1, 64 if bits(dtype) > 16 else 4)
        if dtype == "f64":  # Nothing widens it, so even numpy's own sum drifts by this much.
            steps = max(steps, math.isqrt(len(terms)))
        # In f64 the answer's own sum would be no better than the one that it judges.
        total = terms.sum(0, np.longdouble, initial=-0.0).astype(np.float64)
        return narrow(total, dtype), 0 if is_exact else error * steps
