"""Programs from JAX functions, by way of StableHLO."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.formats.loading import parse
from eqsat.frontends.options import Options
from eqsat.ir.program import Program
from eqsat.support.errors import Error, import_extra


def from_jax(function: Callable[..., Any], /, *example_args: Any) -> Program:
    """The program that `function` is at the shapes and dtypes of `example_args`.

    Its arguments are all their pytree leaves, unused ones too, and its results are the leaves of
    what `function` returns. Where an example has 64 bits, the function is traced with x64 enabled.
    """
    return _exported(function, example_args)[0]


def jax_jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    **options: Any,
) -> Any:
    """As `jax.jit`, but eqsat optimizes and runs the function, which gives numpy arrays.

    It takes and returns pytrees, and is compiled once for each structure, shapes, dtypes and static
    values. The options are those of `optimize`, with `backend` and `threads`.
    """
    settings = Options(options, "jax_jit")
    if function is None:
        statics: dict[str, Any] = {
            "static_argnums": static_argnums,
            "static_argnames": static_argnames,
        }
        return functools.partial(jax_jit, **statics, **options)
    jax = import_extra("jax", "jax")
    numbers, names = _statics(function, static_argnums, static_argnames)
    compiled: dict[Any, Callable[..., Any]] = {}

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        given: dict[int | str, Any] = {**dict(enumerate(args)), **dict(sorted(named.items()))}
        positions = (k + len(args) if k < 0 else k for k in numbers)
        fixed = {k: given.pop(k) for k in (*positions, *names) if k in given}
        leaves, tree = jax.tree.flatten(list(given.values()))
        static = tuple((k, type(value), value) for k, value in fixed.items())
        key = tree, tuple(given), static, jax.config.jax_enable_x64, *map(_kind, leaves)
        try:
            run = compiled.get(key)
        except TypeError as error:
            raise Error(
                f"a static argument of {_name(function)} must be hashable: {error}"
            ) from None
        if run is None:

            @functools.wraps(function)
            def traced(*values: Any) -> Any:
                whole = {**dict(zip(given, values)), **fixed}
                return function(
                    *(whole[k] for k in range(len(args))), **{k: whole[k] for k in named}
                )

            del traced.__wrapped__  # JAX would take the signature from it.
            run = compiled[key] = _compiled(traced, tuple(given.values()), settings)
        return run(*leaves)

    return call


def _statics(
    function: Callable[..., Any], numbers: int | Sequence[int], names: str | Sequence[str]
) -> tuple[Sequence[int], Sequence[str]]:
    """Where only one of the two is given, the signature tells the other."""
    numbers = [numbers] if isinstance(numbers, int) else numbers
    names = [names] if isinstance(names, str) else names
    if bool(numbers) == bool(names):
        return numbers, names
    parameters = inspect.signature(function).parameters.values()
    either = {k: p.name for k, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}
    return (
        numbers or [k for k, name in either.items() if name in names],
        names or [name for k, name in either.items() if k in numbers],
    )


def _kind(leaf: Any) -> Any:
    if hasattr(leaf, "dtype"):
        return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)
    return type(leaf)


def _compiled(
    function: Callable[..., Any], args: Sequence[Any], settings: Options
) -> Callable[..., Any]:
    jax = import_extra("jax", "jax")
    program, exported = _exported(function, args)
    run, tree = settings.compile(settings.optimize(program)), exported.out_tree
    keys = [
        (k, x.dtype)
        for k, x in enumerate(exported.out_avals)
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    ]

    def call(*leaves: Any) -> Any:
        results = run(*leaves)
        results = list(results) if isinstance(results, tuple) else [results]
        for k, dtype in keys:
            results[k] = jax.random.wrap_key_data(results[k], dtype=dtype)
        return tree.unflatten(results[: tree.num_leaves])

    return call


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _exported(function: Callable[..., Any], example_args: Sequence[Any]) -> tuple[Program, Any]:
    jax, name = import_extra("jax", "jax"), _name(function)
    dtypes = [x.dtype for x in jax.tree.leaves(example_args) if hasattr(x, "dtype")]
    is_wide = any(str(dtype) in ("float64", "int64", "uint64", "complex128") for dtype in dtypes)
    try:
        with jax.enable_x64(is_wide or jax.config.jax_enable_x64):
            # Exporting embeds captured arrays, where plain lowering may make them arguments.
            # For a GPU, it would call that vendor's libraries.
            jitted = jax.jit(function, keep_unused=True)
            exported = jax.export.export(jitted, platforms=["cpu"])(*example_args)
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        raise Error(f"JAX cannot trace {name}: {error}") from error
    return parse(exported.mlir_module(), source=f"<StableHLO of {name}>"), exported
