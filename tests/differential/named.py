"""linalg's named ops. Their answers come from indexing maps that are spelled out here."""

import math
from dataclasses import replace

import numpy as np

from .bodies import Generic, Region
from .builder import Retry, braced, names_and_types, static
from .scalars import FLOATS, NUMPY, casts, ops_on
from .steps import initial, operand

PRODUCTS = {
    "dot": "k,k,",
    "matvec": "ik,k,i",
    "vecmat": "k,kj,j",
    "matmul": "ik,kj,ij",
    "batch_matvec": "bik,bk,bi",
    "batch_vecmat": "bk,bkj,bj",
    "batch_matmul": "bik,bkj,bij",
    "batch_reduce_matmul": "bik,bkj,ij",
    "quantized_matmul": "ik,kj,ij",
    "quantized_batch_matmul": "bik,bkj,bij",
    "mmt4d": "ikxz,jkyz,ijxy",
    "batch_mmt4d": "bikxz,bjkyz,bijxy",
    "contract": "kbi,jkb,jbi",
}
"""The loops of each operand and of the result."""

CONVOLUTIONS = """
    conv_1d conv_2d conv_3d conv_1d_ncw_fcw conv_1d_nwc_wcf conv_2d_nchw_fchw conv_2d_nchw_fchw_q
    conv_2d_ngchw_fgchw conv_2d_ngchw_gfchw conv_2d_ngchw_gfchw_q conv_2d_nhwc_fhwc
    conv_2d_nhwc_fhwc_q conv_2d_nhwc_hwcf conv_2d_nhwc_hwcf_q conv_2d_nhwgc_gfhwc
    conv_2d_nhwgc_gfhwc_q conv_3d_ncdhw_fcdhw conv_3d_ndhwc_dhwcf conv_3d_ndhwc_dhwcf_q
    depthwise_conv_1d_ncw_cw depthwise_conv_1d_nwc_wc depthwise_conv_1d_nwc_wcm
    depthwise_conv_2d_nchw_chw depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwc_q
    depthwise_conv_2d_nhwc_hwcm depthwise_conv_2d_nhwc_hwcm_q depthwise_conv_3d_ncdhw_cdhw
    depthwise_conv_3d_ndhwc_dhwc depthwise_conv_3d_ndhwc_dhwcm
""".split()  # noqa: SIM905
POOLS = [f"{layout}_{kind}" for layout in ("nchw", "ncw") for kind in ("max", "sum")]
POOLS += [f"{layout}_{k}" for layout in ("nwc", "nhwc", "ndhwc") for k in ("max", "min", "sum")]
POOLS += [f"{layout}_{k}_unsigned" for layout in ("nwc", "nhwc") for k in ("max", "min")]
PLANE = "dhw"

ELEMENTWISE = {"add": "addf", "sub": "subf", "mul": "mulf", "div": "divf", "negf": "negf"}
ELEMENTWISE |= {"max_signed": "maximumf", "min_signed": "minimumf", "abs": "absf"}
ELEMENTWISE |= {name: name for name in ("exp", "log", "ceil", "floor", "round", "sqrt", "tanh")}


class Loops(Generic):
    """Loops that are named by letters. A capital is the window's loop along an axis of `PLANE`."""

    def __init__(self, b, layouts, result, strides=None, dilations=None):
        self.letters = list(dict.fromkeys(result + "".join(layouts)))
        extents, room = {}, min(b.profile.points // 8, b.profile.elements)
        for letter in b.shuffled(self.letters):
            most = room // max(1, math.prod(extents.values()))
            extents[letter] = b.extent(min(most, 3) if letter.isupper() else most)
            extents[letter] = extents[letter] or int(letter.lower() in PLANE)
        super().__init__(b, static(*map(extents.get, self.letters)), range(len(result)))
        self.strides, self.dilations = strides or {}, dilations or {}

    def input(self, layout, dtype):
        """A new operand, and its element."""
        expressions, shape = [], []
        for letter in layout:
            expressions.append(f"d{(k := self.letters.index(letter))}")
            shape.append(self.shape[k])
            if letter in self.strides:
                window = self.letters.index(letter.upper())
                expressions[-1] += (
                    f" * {self.strides[letter]} + d{window} * {self.dilations[letter]}"
                )
                shape[-1] = int(self.at(expressions[-1]).max()) + 1
        x = operand(self.b, shape, dtype)
        return x, self.read(x, expressions)

    def named(self, op, ins, combiner, term, factors=()):
        init = initial(self.b, self, term.dtype)
        array, slack = self.folded(combiner, term, init, factors)
        text = f"linalg.{op} ins({names_and_types(ins)}) outs({init.name} : $) -> $"
        self.note(self.b.define(text, term.dtype, array, init.sizes, slack=slack))

    def widened(self, x, dtype, unsigned=False):
        return x if x.dtype == dtype else self.apply(casts(x.dtype, dtype)[unsigned], x, to=dtype)

    def sum_of_products(self, op, layouts, is_quantized):
        narrower, dtype = ("i8", "i32") if is_quantized else _types(self.b)
        ins, xs = zip(*(self.input(layout, narrower) for layout in layouts))
        xs = [self.widened(x, dtype) for x in xs]
        zero_points = [self.b.scalar(dtype) for _ in xs if is_quantized]
        xs = [self.apply("subi", *pair) for pair in zip(xs, zero_points)] or xs
        kind = "f" if dtype in FLOATS else "i"
        self.named(op, [*ins, *zero_points], "add" + kind, self.apply("mul" + kind, *xs), xs)


def _types(b):
    """The type of the inputs, and that of the result."""
    dtype = b.dtype()
    if dtype in ("i1", "index"):
        return "i8", "f32"
    wider = {"f16": "f32", "bf16": "f32", "i8": "i32", "i16": "i64"}.get(dtype, dtype)
    return dtype, b.choice([dtype, wider])


def product(b):
    name = b.choice(list(PRODUCTS))
    *layouts, result = PRODUCTS[name].split(",")
    g, op = Loops(b, layouts, result), name
    if name == "contract" or (name == "matmul" and b.chance(0.7)):
        layouts = ["".join(b.shuffled(layout)) for layout in layouts]
        maps = (f"({', '.join(g.letters)}) -> ({', '.join(m)})" for m in (*layouts, result))
        op += f" indexing_maps = [{', '.join(f'affine_map<{m}>' for m in maps)}]"
    g.sum_of_products(op, layouts, name.startswith("quantized"))


def _windowed(b, image, kernel, result):
    """The loops, and the attributes that give their steps."""
    plane = [letter for letter in image if letter in PLANE]
    has_steps = len(image) > len(plane)
    steps = [{k: b.choice([1, 1, 1 + has_steps]) for k in plane} for _ in "sd"]
    kind = f"vector<{len(plane)}xi64>"
    strides, dilations = (f"dense<{list(s.values())}> : {kind}" for s in steps)
    attributes = f" {{strides = {strides}, dilations = {dilations}}}" * has_steps
    return Loops(b, [image, kernel], result, *steps), attributes


def convolution(b):
    name = b.choice(CONVOLUTIONS)
    rank, *layouts = name.removesuffix("_q").partition("conv_")[2].split("_")
    image, kernel = layouts or [PLANE[-int(rank[0]) :]] * 2
    kernel = "".join(letter.upper() if letter in PLANE else letter for letter in kernel)
    result = image.replace("c", "f") if "f" in kernel else image + "m" * ("m" in kernel)
    g, attributes = _windowed(b, image, kernel, result)
    g.sum_of_products(name + attributes, [image, kernel], name.endswith("_q"))


def pooling(b):
    name = b.choice(POOLS)
    image, kind, *unsigned = name.split("_")
    kernel = "".join(letter.upper() for letter in image if letter in PLANE)
    g, attributes = _windowed(b, image, kernel, image)
    narrower, dtype = ("i8", b.choice(["i8", "i32"])) if unsigned else _types(b)
    x, element = g.input(image, narrower)
    window = b.empty([g.loops[g.letters.index(letter)] for letter in kernel], dtype)
    if kind == "sum":
        combiner = "addf" if dtype in FLOATS else "addi"
    else:
        combiner = kind + ("imumf" if dtype in FLOATS else "ui" if unsigned else "si")
    term = g.widened(element, dtype, bool(unsigned))
    g.named(f"pooling_{name}{attributes}", [x, window], combiner, term)


def _with_others(b, x, count):
    is_dynamic = [s.is_dynamic for s in x.sizes]
    return [x, *(b.cast(operand(b, x.shape, x.dtype), is_dynamic) for _ in range(count))]


def mapped(b):
    xs = _with_others(b, b.pick(), b.between(0, 1))
    region = Region(b, xs[0].sizes)
    arguments = [region.bind(x.dtype, x.array) for x in xs]
    y = region.expression(may_approximate=True)
    out = b.empty(region.loops, y.dtype)
    arguments.append(replace(y, name=b.fresh()))
    head = ", ".join(f"{x.name}: {x.dtype}" for x in arguments)
    text = f"linalg.map ins({names_and_types(xs)}) outs({out.name} : $) ({head}) "
    text += braced([*region.lines, f"linalg.yield {names_and_types([y])}"])
    array = np.broadcast_to(y.array, region.shape)
    region.note(b.define(text, y.dtype, array, region.loops, ulps=y.ulps))


def named_elementwise(b):
    x, kind = b.pick(lambda x: x.dtype in FLOATS), b.choice(list(ELEMENTWISE))
    op, region = ops_on(x.dtype)[ELEMENTWISE[kind]], Region(b, x.sizes)
    xs = _with_others(b, x, len(op.reads) - 1)
    y, out = region.apply(op, *xs), b.empty(x.sizes, x.dtype)
    text = f"linalg.elementwise <{kind}> ins({names_and_types(xs)}) outs({out.name} : $) -> $"
    region.note(b.define(text, x.dtype, y.array, x.sizes, ulps=y.ulps))


def copy(b):
    """It casts as well."""
    x, to = b.pick(), b.choice([b.dtype(), *NUMPY])
    options = [op for op in casts(x.dtype, to) if op.text[6:] not in ("bitcast", "convertf")]
    if "index" in (x.dtype, to) or not (options or x.dtype == to):
        raise Retry
    region, op = Region(b, x.sizes), b.choice(options or [None])
    array = region.apply(op, x, to=to).array if op else x.array
    cast = "{cast = #linalg.type_fn<cast_unsigned>} " if op and "ui" in op.text else ""
    text = f"linalg.copy {cast}ins({x.name} : {x.type}) outs({b.empty(x.sizes, to).name} : $) -> $"
    region.note(b.define(text, to, array, x.sizes))


NAMED_LIGHT = [mapped, named_elementwise, copy]
NAMED_HEAVY = [product, convolution, pooling]
