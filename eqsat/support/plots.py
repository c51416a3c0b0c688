"""Plots as files. They need the `plot` extra."""

from __future__ import annotations

import io
import os
from typing import Any

from eqsat.support.errors import Error, import_extra
from eqsat.support.output import Output


class Plot:
    """A matplotlib figure and its file. Make it before the work, since it checks the name.

    The suffix sets the format, and a name with none gets PNG.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.output = Output(path)
        self.figure: Any = import_extra("matplotlib.figure", "plot").Figure(layout="constrained")
        self._format = os.path.splitext(path)[1][1:].lower() or "png"
        formats = self.figure.canvas.get_supported_filetypes()
        if self._format not in formats:
            raise Error(f"{path}: a plot's name must end in one of .{', .'.join(formats)}")
        trial = self.figure.text(0, 0, "x")  # Some formats need programs that may be missing.
        self._image()
        trial.remove()

    def save(self, **options: Any) -> None:
        self.output.write(self._image(**options))

    def _image(self, **options: Any) -> bytes:
        image = io.BytesIO()
        try:
            self.figure.savefig(image, format=self._format, **options)
        except (ValueError, RuntimeError, OSError) as error:
            raise Error(f"cannot write {self.output.path}: {error}") from None
        return image.getvalue()

    @staticmethod
    def literal(text: str) -> str:
        """A label that shows as it is: `$` would start a formula, and a first `_` would hide it."""
        text = text.encode(errors="backslashreplace").decode().replace("$", r"\$")
        return " " * text.startswith("_") + text
