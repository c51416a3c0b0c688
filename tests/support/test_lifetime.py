"""Work with the collector paused leaves no garbage for good, and no trace in its settings."""

import gc
import weakref

from eqsat.support import lifetime


class Cycle:
    def __init__(self):
        self.own = self


def litter():
    with lifetime.collector_paused():
        cycles = [Cycle() for _ in range(30_000)]
    return weakref.ref(cycles[0])


def test_garbage_is_collected_in_the_end(monkeypatch):
    monkeypatch.setattr(lifetime, "_MOST_UNSCANNED", 100_000)
    first = litter()
    for _ in range(4):
        litter()
    assert first() is None and gc.isenabled()


def test_frozen_objects_stay_frozen():
    gc.freeze()
    try:
        frozen = gc.get_freeze_count()
        litter()
        assert gc.get_freeze_count() > frozen // 2
    finally:
        gc.unfreeze()
