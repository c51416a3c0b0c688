"""The bounds on the disk cache."""

import os

import pytest

from eqsat.support import disk_cache


@pytest.fixture
def use(tmp_path, monkeypatch):
    """Look up one-letter keys, a minute apart. Gives those that had to be built."""
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(tmp_path))

    def use(keys, size=1000):
        built = []
        for key in keys:
            for path in tmp_path.iterdir():
                os.utime(path, (0, path.stat().st_mtime - 60))
            data = disk_cache.cached(
                [key], lambda key=key: built.append(key) or key.encode() * size
            )
            assert data == key.encode() * size
        return "".join(built)

    return use


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 3500), ("MOST_ENTRIES", 3)])
def test_the_least_recently_used_entry_goes(use, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(disk_cache, limit, value)
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    assert use("abcad") == "abcd"
    assert use("acdb") == "b"
    assert len(list(tmp_path.iterdir())) == 4 and (tmp_path / "notes.txt").exists()


def test_an_entry_too_large_to_keep_evicts_nothing(use, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    assert use("ab") + use("zz", size=4000) + use("ab") == "abzz"
