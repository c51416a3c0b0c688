"""The base of every tensor op: interning, operands, and walks over programs."""

from __future__ import annotations

import builtins
import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, dataclass_transform

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.attributes import Box
from eqsat.ir.element_trace import ElementTrace
from eqsat.ir.elements import Loops, Read
from eqsat.ir.graph import postorder
from eqsat.ir.interning import Interned
from eqsat.ir.primitives import ProgramError
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Expr, Shape, Size, Symbol
from eqsat.ir.types import Array, DType, TensorType
from eqsat.ir.work import OpSummary, Work
from eqsat.support.errors import Error, IllTyped
from eqsat.support.plugins import blamed_on

Sizes = Mapping[str, int]
"""The run-time value of each symbol, by name."""
Lowering = Literal["host", "loops", "ops"]

_LOWERINGS: dict[str, Lowering] = {
    "call": "host",
    "element": "loops",
    "source_index": "loops",
    "expand": "ops",
}
"""The methods that lower an op. Where it has several, a plan takes the first."""
_PARTS = {
    "type": "define infer(self)",
    "meaning in numpy": "define evaluate(self, sizes, *operands)",
    "lowering": "define expand(self), element(self, loops, *operands) or call(self, sizes, "
    "*operands), or for a View source_index(self, index)",
    "work": "define work(self), since the cost of a call cannot be told from outside",
}


class Placeholder:
    """A part of a pattern. An op that is given one builds a pattern instead of a tensor."""

    def pattern_of(self, op: type[Tensor], fields: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def pattern_of_scalar_op(self, op: str, xs: Sequence[Any], to: DType | None) -> Any:
        raise NotImplementedError


def first_placeholder(fields: Iterable[Any]) -> Placeholder | None:
    for field in fields:
        for part in field if type(field) is tuple else (field,):
            if isinstance(part, Placeholder):
                return part
    return None


_interned: Interned[Tensor] = Interned()
_ATOMS = (int, str, Expr, Scalar, type)


@dataclass_transform(eq_default=False)
class _Op(type):
    """Gives an op its fields from its annotations, and makes equal tensors the same object."""

    def __call__(cls, *args: Any, **named: Any) -> Any:
        op: Any = cls
        if named or len(args) != len(op.field_names):
            try:
                bound = op.signature.bind(*args, **named)
            except TypeError as error:
                raise IllTyped(f"{cls.__name__}{op.signature}: {error}") from None
            bound.apply_defaults()
            args = bound.args
        args = tuple(tuple(a) if type(a) is list else a for a in args)
        if placeholder := first_placeholder(args):
            return placeholder.pattern_of(op, args)
        key = (cls, args) if op.is_core else _key(op, args)
        if (found := _interned.get(key)) is not None:
            return found
        tensor = object.__new__(op)
        vars(tensor).update(zip(op.field_names, args), fields=args)
        tensor.operands = tuple(_operands(op, args))
        tensor.type = tensor.infer() if op.is_core else _checked_type(tensor)
        if tensor.changes_nothing():
            return tensor.operands[0]
        if not op.is_core and op.lowering:
            _check_parts(tensor)
        return _interned.add(key, tensor)


def _key(op: type[Tensor], fields: tuple[Any, ...]) -> tuple[Any, ...]:
    attributes = []
    for name, kind, field in zip(op.field_names, op.field_kinds, fields):
        if kind == "attribute":
            attributes.append(repr(field))  # 0.0 equals -0.0, and 1 equals 1.0.
            if any(isinstance(part, Tensor) for part in _flat([field])):
                wanted = "Tensor or tuple[Tensor, ...]"
                raise Error(f"{op.__name__}.{name} is an operand, so annotate it as {wanted}")
            try:
                hash(field)
            except TypeError as error:
                raise Error(f"{op.__name__}.{name} must be hashable: {error}") from None
    return op, fields, *attributes


def _checked_type(x: Tensor) -> TensorType:
    if type(x).infer is Tensor.infer:
        raise x.missing("type")
    try:
        with x.blaming(x.infer, unless=(IllTyped,)):
            of = x.infer()
    except Error as error:  # A type rule may well fail on operands that make no sense.
        raise IllTyped(str(error)) from error
    is_type = isinstance(of, TensorType) and isinstance(of.dtype, DType) and type(of.shape) is tuple
    if not is_type or not all(isinstance(n, int | Expr) for n in of.shape):
        wanted = "a TensorType of a tuple of sizes and a DType"
        raise Error(f"{type(x).__name__}.infer must give {wanted}, not {of!r}")
    return of


def _check_parts(x: Tensor) -> None:
    if type(x).evaluate is Tensor.evaluate:
        raise x.missing("meaning in numpy")
    if "loops" in x.lowerings:
        x.element_trace()
    if x.lowering != "ops":
        with x.blaming(x.work) if type(x).work is not Tensor.work else nullcontext():
            if not isinstance(work := x.work(), Work):
                raise Error(f"it must give a Work, not {type(work).__name__}")


def _operands(op: type[Tensor], fields: Sequence[Any]) -> Iterator[Tensor]:
    for name, kind, field in zip(op.field_names, op.field_kinds, fields):
        if kind != "attribute":
            for operand in field if kind == "many" and type(field) is tuple else [field]:
                if not isinstance(operand, Tensor) or (kind == "many") == (operand is field):
                    wanted = "a tuple of tensors" if kind == "many" else "a tensor"
                    raise IllTyped(f"{op.__name__}.{name} must be {wanted}, not {field!r}")
                yield operand


class Tensor(metaclass=_Op):
    """An immutable value. Building an op that changes nothing gives its operand back."""

    field_names: ClassVar[tuple[str, ...]] = ()
    field_kinds: ClassVar[tuple[str, ...]] = ()
    """`one` for an operand, `many` for a tuple of them, and `attribute` for the rest."""
    field_sorts: ClassVar[Mapping[str, Any]] = {}
    field_annotations: ClassVar[Mapping[str, str]] = {}
    signature: ClassVar[inspect.Signature]
    is_core: ClassVar[bool] = False
    """Every writer spells it. Any other op is checked as it is used, and written as it lowers."""
    lowerings: ClassVar[tuple[Lowering, ...]] = ()
    """Which of `call`, `element` and `expand` the op defines."""
    lowering: ClassVar[Lowering | None] = None
    """The one that a plan uses."""
    computes: ClassVar[bool] = True
    """False where it only places elements, or makes them from their positions."""
    is_view: ClassVar[bool] = False
    """Each element is one of its only operand's, so it needs no memory of its own."""
    repeats: ClassVar[bool] = False
    """It is a view that may read an element many times."""
    keeps_order: ClassVar[bool] = False
    """It is a view whose elements are its operand's in row-major order."""

    if TYPE_CHECKING:

        @property
        def type(self) -> TensorType: ...
        @property
        def operands(self) -> tuple[Tensor, ...]: ...
        @property
        def fields(self) -> tuple[Any, ...]: ...

        # These build a `Generic`, so its module defines them.
        def __add__(self, other: Tensor | Scalar | float) -> Tensor: ...
        def __sub__(self, other: Tensor | Scalar | float) -> Tensor: ...
        def __mul__(self, other: Tensor | Scalar | float) -> Tensor: ...
        def __truediv__(self, other: Tensor | Scalar | float) -> Tensor: ...
        def __radd__(self, other: float) -> Tensor: ...
        def __rsub__(self, other: float) -> Tensor: ...
        def __rmul__(self, other: float) -> Tensor: ...
        def __rtruediv__(self, other: float) -> Tensor: ...
        def __pow__(self, other: Tensor | Scalar | float) -> Tensor: ...
        def __rpow__(self, other: float) -> Tensor: ...
        def __neg__(self) -> Tensor: ...

    def __init_subclass__(cls, core: bool = False) -> None:
        own = {name: _spelling(a) for name, a in inspect.get_annotations(cls).items()}
        for name in own.keys() & {*vars(Tensor), "type", "operands", "fields"}:
            raise Error(f"the field {cls.__name__}.{name} would hide Tensor.{name}: rename it")
        kinds = {"Tensor": "one", "tuple[Tensor, ...]": "many"}
        cls.field_names += tuple(own)
        cls.field_kinds += tuple(kinds.get(text, "attribute") for text in own.values())
        scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        sorts = {name: _sort(text, scope) for name, text in own.items()}
        cls.field_sorts = {**cls.field_sorts, **sorts}
        cls.field_annotations, cls.is_core = {**cls.field_annotations, **own}, core
        cls.lowerings = _lowerings(cls)
        cls.lowering = cls.lowerings[0] if cls.lowerings else None
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        cls.signature = inspect.Signature(
            [inspect.Parameter(n, kind, default=vars(cls).get(n, empty)) for n in cls.field_names]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__class__, self.fields

    def __repr__(self) -> str:
        return f"<{self.label}: {self.type}>"

    def infer(self) -> TensorType:
        """The type rule. Raises `IllTyped`."""
        raise self.missing("type")

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        """The meaning, in numpy."""
        raise self.missing("meaning in numpy")

    def expand(self) -> Tensor:
        """The same value, built from other ops."""
        raise NotImplementedError

    def call(self, sizes: Sizes, *operands: Array) -> Array:
        """The value, from a function that a plan calls between its kernels."""
        raise NotImplementedError

    def called(self, values: Sizes, *operands: Array) -> Array:
        return self._checked_value(self.call, values, operands)

    def evaluated(self, values: Sizes, *operands: Array) -> Array:
        if self.is_core or type(self).evaluate is Tensor.evaluate:
            return np.asarray(self.evaluate(values, *operands))
        return self._checked_value(self.evaluate, values, operands)

    def _checked_value(
        self, method: Callable[..., Array], values: Sizes, operands: Sequence[Array]
    ) -> Array:
        views = [np.asarray(operand).view() for operand in operands]
        for view in views:
            view.flags.writeable = False
        wanted = concrete(self.shape, values)
        with self.blaming(method, unless=(ProgramError, MemoryError)), np.errstate(all="ignore"):
            given = np.asarray(method(values, *views))
            if (given.dtype, given.shape) != (self.dtype.numpy, wanted):
                raise Error(
                    f"it must give {self.dtype.numpy}{list(wanted)}, "
                    f"not {given.dtype}{list(given.shape)}"
                )
        return given

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        """One element, from what `reads` asked for."""
        raise NotImplementedError

    def reads(self, at: Shape) -> Sequence[Read]:
        """What an element needs of each operand. `at` is its position, and then the fold's step."""
        return [Read(at)] * len(self.operands)

    @property
    def fold_shape(self) -> Shape | None:
        """The extents that each element is reduced over, if the op has a fold."""
        return None

    @property
    def parts(self) -> Sequence[tuple[Tensor, Box]]:
        """What to write where, in order, if the op only places its operands."""
        return ()

    @property
    def is_fixed(self) -> bool:
        """Whether its value is the same in every call, given operands that are."""
        return self.lowering is not None

    def work(self) -> Work:
        """The arithmetic of all its elements."""
        if self.lowering == "host":
            raise self.missing("work")
        return self.element_trace().work() if self.computes and self.lowering == "loops" else Work()

    def scalar_ops(self) -> tuple[str, ...]:
        return (
            self.element_trace().scalar_ops() if self.computes and self.lowering == "loops" else ()
        )

    def element_trace(self) -> ElementTrace:
        """What `reads` and `element` give, once it is known to make sense."""
        with self.blaming(getattr(type(self).fold_shape, "fget", None) or self.infer):
            trace = ElementTrace(self.type, self.fold_shape, [x.type for x in self.operands])
        with self.blaming(getattr(self, "source_index", self.reads)):
            leaves = trace.leaves(self.reads(trace.at))
        with self.blaming(self.element):
            trace.finish(self.element(trace, *leaves))
        return trace

    @classmethod
    def lacks_lowering(cls) -> bool:
        return not cls.is_core and not cls.lowering

    @classmethod
    def missing(cls, part: str) -> Error:
        return Error(f"the op {cls.__name__} has no {part}: {_PARTS[part]}")

    @contextmanager
    def blaming(
        self, method: Callable[..., Any], unless: tuple[builtins.type[Exception], ...] = ()
    ) -> Iterator[None]:
        """Turn what one of the op's methods raises into an `Error` with the op and the line."""
        try:
            with blamed_on(method, unless):
                yield
        except unless:
            raise
        except Error as error:
            raise Error(f"the op {self.__class__.__name__}: {error}") from error.__cause__

    @cached_property
    def summary(self) -> OpSummary:
        def usual(shape: Shape) -> tuple[int, ...]:
            return tuple(map(sizes.estimate, shape))

        shapes = tuple(usual(x.shape) for x in self.operands)
        name, folded = self.__class__.__name__, usual(self.fold_shape or ())
        return OpSummary(name, self.dtype, usual(self.shape), folded, shapes, self.scalar_ops())

    @property
    def steps(self) -> int:
        """The usual number of elements, times the steps of each one's fold."""
        return sizes.estimate(sizes.product((*self.shape, *(self.fold_shape or ()))))

    def changes_nothing(self) -> bool:
        return False

    def mentioned_sizes(self) -> Iterable[Size]:
        """Every size in the attributes, besides those of the shape."""
        return () if self.is_core else _sizes_in(self.attributes)

    def require(self, condition: bool, problem: str) -> None:
        if not condition:
            types = ", ".join(str(x.type) for x in self.operands)
            raise IllTyped(f"{self.label} of ({types}): {problem}")

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def attributes(self) -> tuple[Any, ...]:
        return tuple(f for f, kind in zip(self.fields, self.field_kinds) if kind == "attribute")

    @property
    def label(self) -> str:
        """The op and its attributes as text."""
        return " ".join([self.__class__.__name__, *map(repr, self.attributes)])

    @property
    def caption(self) -> str:
        """A few words for a drawing."""
        return self.__class__.__name__

    @property
    def symbols(self) -> frozenset[Symbol]:
        """The dynamic sizes that this op itself depends on."""
        found = (s for n in (*self.shape, *self.mentioned_sizes()) for s in sizes.symbols(n))
        return frozenset(s for s in found if s.stop is None)

    def with_operands(self, operands: Iterable[Tensor]) -> Tensor:
        new = iter(operands)
        fields = [
            next(new) if kind == "one" else tuple(next(new) for _ in f) if kind == "many" else f
            for f, kind in zip(self.fields, self.field_kinds)
        ]
        return self.__class__(*fields)


def _lowerings(op: type[Tensor]) -> tuple[Lowering, ...]:
    """Those of the nearest class that defines any. A core op's hold only for its own meaning."""
    for base in op.__mro__[: op.__mro__.index(Tensor)]:
        if vars(base).get("is_core") and op.evaluate is not getattr(base, "evaluate", None):
            break
        if found := [way for method, way in _LOWERINGS.items() if method in vars(base)]:
            # The base of views has an `element`, which is nothing without an index.
            return tuple(dict.fromkeys(found)) if "is_view" not in vars(base) else ()
    return ()


def _flat(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, tuple):
            found += _flat(value)
        elif isinstance(value, _ATOMS) or not dataclasses.is_dataclass(value):
            found.append(value)
        else:
            found += _flat(getattr(value, field.name) for field in dataclasses.fields(value))
    return found


def _sizes_in(attributes: Iterable[Any]) -> list[Size]:
    return [part for part in _flat(attributes) if isinstance(part, Expr)]


def _spelling(annotation: object) -> str:
    """An annotation as text, without the names of modules."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"([A-Za-z_]\w*\.)+(?=\w)", "", text)


def _sort(annotation: str, scope: Mapping[str, Any]) -> type:
    is_tuple = annotation in ("Shape", "Axes") or annotation.startswith("tuple")
    sort = tuple if is_tuple else scope.get(annotation) or getattr(builtins, annotation, object)
    return sort if isinstance(sort, type) else object


def walk(roots: Iterable[Tensor]) -> list[Tensor]:
    """Every tensor that the roots depend on, operands first."""
    return postorder(roots, lambda tensor: tensor.operands)


def rewrite(roots: Sequence[Tensor], replace: Callable[[Tensor], Tensor]) -> dict[Tensor, Tensor]:
    """Rebuild a DAG from the leaves up through `replace`. Maps each old tensor to its new one."""
    new: dict[Tensor, Tensor] = {}
    for old in walk(roots):
        operands = tuple(new[x] for x in old.operands)
        new[old] = replace(old if operands == old.operands else old.with_operands(operands))
    return new


def concrete(shape: Iterable[Size], values: Sizes) -> tuple[int, ...]:
    return tuple(int(sizes.evaluate(n, values)) for n in shape)


def listing(roots: Sequence[Tensor]) -> str:
    """A DAG as text, one op a line."""
    order = walk(roots)
    names = {tensor: f"%{k}" for k, tensor in enumerate(order)}
    lines = [
        f"{names[t]} = {' '.join([t.label, *(names[x] for x in t.operands)])} : {t.type}"
        for t in order
    ]
    return "\n".join([*lines, "return " + ", ".join(names[root] for root in roots)])
