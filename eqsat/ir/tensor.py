"""The base of every tensor op: interning, operands, and walks over programs."""

from __future__ import annotations

import builtins
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, dataclass_transform

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.attributes import Box
from eqsat.ir.elements import Loops, Read
from eqsat.ir.graph import postorder
from eqsat.ir.interning import Interned
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.types import Array, DType, TensorType
from eqsat.ir.work import OpSummary, Work
from eqsat.support.errors import Error, IllTyped
from eqsat.support.plugins import blamed_on

Sizes = Mapping[str, int]
"""The run-time value of each symbol, by name."""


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
        if (found := _interned.get((cls, args))) is not None:
            return found
        tensor = object.__new__(op)
        vars(tensor).update(zip(op.field_names, args), fields=args)
        tensor.operands = tuple(_operands(op, args))
        tensor.type = tensor.infer()
        if tensor.changes_nothing():
            return tensor.operands[0]
        return _interned.add((cls, args), tensor)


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
    signature: ClassVar[inspect.Signature]
    lowering: ClassVar[Literal["ops", "loops", "host"] | None] = None
    """Which of `expand`, `element` and `call` the op defines."""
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

    def __init_subclass__(cls) -> None:
        own = {name: _spelling(a) for name, a in inspect.get_annotations(cls).items()}
        kinds = {"Tensor": "one", "tuple[Tensor, ...]": "many"}
        cls.field_names += tuple(own)
        cls.field_kinds += tuple(kinds.get(text, "attribute") for text in own.values())
        scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        sorts = {name: _sort(text, scope) for name, text in own.items()}
        cls.field_sorts = {**cls.field_sorts, **sorts}
        ways: dict[str, Any] = {"call": "host", "expand": "ops", "element": "loops"}
        for method in ways.keys() & vars(cls).keys():
            cls.lowering = ways[method]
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
        raise Error(f"the op {self.__class__.__name__} must define infer(self)")

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        """The meaning, in numpy."""
        raise Error(
            f"the op {self.__class__.__name__} must define evaluate(self, sizes, *operands)"
        )

    def expand(self) -> Tensor:
        """The same value, built from other ops."""
        raise NotImplementedError

    def call(self, *operands: Array) -> Array:
        """The value, from a function that a plan calls between its kernels."""
        raise NotImplementedError

    def called(self, values: Sizes, *operands: Array) -> Array:
        """What `call` gives, which must have the op's type."""
        with blamed_on(self.call, unless=(Error, MemoryError)):
            given, wanted = np.asarray(self.call(*operands)), concrete(self.shape, values)
        if (given.dtype, given.shape) != (self.dtype.numpy, wanted):
            raise Error(
                f"{type(self).__name__}.call must give {self.dtype.numpy}{list(wanted)}, "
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
        return Work()

    def scalar_ops(self) -> tuple[str, ...]:
        return ()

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
        return ()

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

    def __add__(self, other: Tensor) -> Tensor:
        return arithmetic("add", self, other)

    def __sub__(self, other: Tensor) -> Tensor:
        return arithmetic("sub", self, other)

    def __mul__(self, other: Tensor) -> Tensor:
        return arithmetic("mul", self, other)

    def __truediv__(self, other: Tensor) -> Tensor:
        return arithmetic("divf", self, other)


def _spelling(annotation: object) -> str:
    """An annotation as `from __future__ import annotations` leaves it."""
    if isinstance(annotation, str):
        return annotation
    return re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(annotation))


def _sort(annotation: str, scope: Mapping[str, Any]) -> type:
    is_tuple = annotation in ("Shape", "Axes") or annotation.startswith("tuple")
    return tuple if is_tuple else scope.get(annotation) or getattr(builtins, annotation, object)


def arithmetic(op: str, *xs: Any) -> Tensor:
    # Generic is a Tensor, so its module imports this one.
    from eqsat.ir.compute import elementwise

    return elementwise(op, *xs)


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
