"""The errors that eqsat raises for bad input."""

import importlib
from types import ModuleType


class Error(Exception):
    """Bad input or usage. The message names the cause, and the place where there is one."""


class IllTyped(Error):
    """An op was built from operands that its type rule refuses."""


class Unsupported(Error):
    """Valid input that has no meaning in the IR. The message, if any, says why."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"this needs {module}, which did not import ({error}). "
            f'In a clone of eqsat, run: pip install ".[{extra}]"'
        ) from error
