"""Restates a function's loops as `for` statements, which an iterator can drive.

| Written | Restated |
|---|---|
| `while test: body` | `for _ in FOREVER(): if not test: break`, and the body |
| `break` | `if LEAVES(): break` and then `continue`, so that a trace can try another way |
| `return x` in a last loop, after which `x` is returned too | `break` |
| `[item for x in xs]` | A call of a function that appends each item |

Each means what was written, as long as `FOREVER` is endless and `LEAVES` is true.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import itertools
import linecache
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from eqsat.frontends.bytecode import codes_in, listing_of

FOREVER, LEAVES = "<forever>", "<leaves>"
"""Globals that no user's code can name."""
_Function = ast.FunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LEFT_AS_WRITTEN = (*_SCOPES[1:], ast.GeneratorExp, ast.SetComp, ast.DictComp)
_TIED_TO_THE_FRAME = (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)


@functools.lru_cache(1024)
def restated(code: CodeType, file: str) -> CodeType:
    """It is `code` itself unless `file` still has its source. Equal code may be in two files."""
    if not any("BACKWARD" in op.opname for inner in codes_in(code) for op in listing_of(inner).ops):
        return code
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        module = ast.parse("".join(linecache.getlines(file)))
        around = [x for x in module.body if code.co_firstlineno <= (x.end_lineno or 0)][:1]
        # A notebook compiles each statement alone, which gives other bytecode.
        for unit in (module, ast.Module(around, [])):
            if code in _compiled(unit, code):
                for node in ast.walk(around[0]):
                    if isinstance(node, _Function) and _first_line(node) == code.co_firstlineno:
                        _Restater().visit(node)
                        return next(_compiled(ast.fix_missing_locations(unit), code), code)
    return code


def _first_line(function: _Function) -> int:
    return min([function.lineno, *(x.lineno for x in function.decorator_list)])


def _compiled(unit: ast.Module, like: CodeType) -> Iterator[CodeType]:
    def identity(code: CodeType) -> object:
        return code.co_qualname, code.co_firstlineno, code.co_freevars

    futures = like.co_flags & __future__.annotations.compiler_flag
    whole = compile(unit, like.co_filename, "exec", futures, dont_inherit=True)
    return (code for code in codes_in(whole) if identity(code) == identity(like))


def _name(name: str, context: ast.expr_context | None = None) -> ast.Name:
    return ast.Name(name, context or ast.Load())


def _call(name: str) -> ast.Call:
    return ast.Call(_name(name), [], [])


def _within(nodes: Iterable[ast.AST], closed: tuple[type, ...]) -> Iterator[ast.AST]:
    """All of them and in them, but for what is in a `closed` one."""
    for node in nodes:
        yield node
        if not isinstance(node, closed):
            yield from _within(ast.iter_child_nodes(node), closed)


class _Replacer(ast.NodeTransformer):
    def __init__(self, new: dict[ast.AST, Any]) -> None:
        self._new = new

    def visit(self, node: ast.AST) -> Any:
        return self._new[node] if node in self._new else self.generic_visit(node)


def _own(loop: ast.For | ast.While, kind: type) -> list[ast.AST]:
    """The statements that leave only this loop, and no handler on the way."""
    closed = (*_SCOPES, ast.For, ast.While, ast.Try, ast.TryStar, ast.With)
    return [x for x in _within(loop.body, closed) if isinstance(x, kind)]


def _is_endless(loop: ast.stmt) -> bool:
    is_true = isinstance(loop, ast.While) and getattr(loop.test, "value", None) in (True, 1)
    return is_true and not any(isinstance(x, ast.Break) for x in _within([loop], _SCOPES))


def _return_after_the_loop(function: _Function) -> None:
    *_, before, last = [ast.Pass(), *function.body]
    loop, ending = (before, last) if isinstance(last, ast.Return) else (last, ast.Return())
    if isinstance(loop, ast.For | ast.While) and not loop.orelse:
        returns: list[Any] = _own(loop, ast.Return)
        if returns and _is_endless(loop):
            ending = returns[0]
        alike = [x for x in returns if ast.dump(x) == ast.dump(ending)]
        _Replacer({x: ast.copy_location(ast.Break(), x) for x in alike}).visit(loop)
        function.body[function.body.index(loop) + 1 :] = [ending]


class _Restater(ast.NodeTransformer):
    def __init__(self) -> None:
        self._helpers: list[ast.stmt] = []
        self._numbers = itertools.count()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _LEFT_AS_WRITTEN):
            return node
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        outer, self._helpers = self._helpers, []
        new = super().visit(node)
        helpers, self._helpers = self._helpers, outer
        return [*helpers, new]

    def visit_FunctionDef(self, node: _Function) -> ast.AST:
        _return_after_the_loop(node)
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> ast.AST:
        if node.orelse:
            return self.generic_visit(node)
        test = ast.copy_location(ast.If(node.test, [ast.Pass()], [ast.Break()]), node.test)
        loop = ast.For(_name("<trip>", ast.Store()), _call(FOREVER), [test, *node.body], [])
        return self.visit_For(ast.copy_location(loop, node))

    def visit_For(self, node: ast.For) -> ast.AST:
        breaks = [] if node.orelse else _own(node, ast.Break)
        self.generic_visit(node)
        leaving = ast.If(_call(LEAVES), [ast.Break()], [ast.Continue()])
        _Replacer({x: ast.copy_location(copy.deepcopy(leaving), x) for x in breaks}).visit(node)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        def names(parts: Iterable[ast.AST]) -> set[str]:
            return {x.id for x in _within(parts, ()) if isinstance(x, ast.Name)}

        is_shadowed = names(x.target for x in node.generators) & names([node.generators[0].iter])
        is_tied = any(isinstance(x, _TIED_TO_THE_FRAME) for x in ast.walk(node))
        if is_shadowed or is_tied or names([node]) & {"super", "locals", "vars"}:
            return node
        append = ast.Attribute(_name("<items>"), "append", ast.Load())
        step: ast.stmt = ast.Expr(ast.Call(append, [node.elt], []))
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                step = ast.If(test, [step], [])
            step = ast.For(clause.target, clause.iter, [step], [])
        [helper] = ast.parse("def f(): pass").body
        assert isinstance(helper, _Function)
        start = ast.Assign([_name("<items>", ast.Store())], ast.List([], ast.Load()))
        helper.name = f"<listcomp{next(self._numbers)}>"
        helper.body = [start, step, ast.Return(_name("<items>"))]
        defined = self.visit(ast.copy_location(helper, node))
        self._helpers += defined
        return ast.copy_location(_call(helper.name), node)
