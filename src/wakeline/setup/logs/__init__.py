from wakeline.setup.logs.options import LogOption
from wakeline.setup.logs.setup import configure, flush, reset, set_default

__all__ = ["LogOption", "configure", "flush", "reset", "set_default"]
