import pytest

from tests.targets import on_target


@pytest.fixture(autouse=True)
def fixed_caches():
    """What is proposed depends on the caches, and the machines that run these tests differ."""
    with on_target(cache_bytes=512 << 10, shared_cache_bytes=32 << 20):
        yield
