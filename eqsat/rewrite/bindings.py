"""egglog's engine. Its Python DSL, a quarter of a small compile, loads only if others use it."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import LazyLoader, find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["bindings"]

_NAME = "egglog.bindings"


def _before_its_package() -> ModuleType:
    outer = None if "egglog" in sys.modules else find_spec("egglog")
    inner = outer and PathFinder.find_spec(_NAME, outer.submodule_search_locations)
    if not (outer and outer.loader and inner and inner.loader):
        return import_module(_NAME)
    engine = sys.modules[_NAME] = module_from_spec(inner)
    inner.loader.exec_module(engine)
    package = sys.modules["egglog"] = module_from_spec(outer)
    vars(package)["bindings"] = engine
    LazyLoader(outer.loader).exec_module(package)
    return engine


def _with_no_home() -> ModuleType:
    """The DSL imports black, which asks for a cache folder that we never make it use."""
    os.environ["XDG_CACHE_HOME"] = os.devnull
    try:
        return import_module(_NAME)
    finally:
        del os.environ["XDG_CACHE_HOME"]


if TYPE_CHECKING:
    from egglog import bindings
elif os.path.expanduser("~") == "~" and not os.environ.get("XDG_CACHE_HOME"):
    bindings = _with_no_home()
else:
    bindings = _before_its_package()
