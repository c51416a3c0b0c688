"""egglog's bindings, which import here even where there is no home folder."""

import os

# egglog imports black, which asks for a cache folder that we never make it use.
_is_homeless = os.path.expanduser("~") == "~" and not os.environ.get("XDG_CACHE_HOME")
if _is_homeless:
    os.environ["XDG_CACHE_HOME"] = os.devnull
try:
    from egglog import bindings
finally:
    if _is_homeless:
        del os.environ["XDG_CACHE_HOME"]

__all__ = ["bindings"]
