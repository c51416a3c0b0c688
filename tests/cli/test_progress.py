"""Long work says so on a terminal, and nowhere else."""

import io
import sys
import threading

import pytest

from eqsat.support import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def flush(self):
        if "inner" in self.getvalue():
            self.written.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_innermost_step_is_shown_and_then_wiped(is_terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    with pytest.raises(KeyError), progress.doing("outer"), progress.doing("inner"):
        assert screen.written.wait(20 if is_terminal else 0.05) == is_terminal
        raise KeyError
    assert screen.getvalue().endswith(" \r") if is_terminal else not screen.getvalue()


def test_quick_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "_PATIENCE", 60)
    with progress.doing("quick"):
        pass
    assert not screen.getvalue()
