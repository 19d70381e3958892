from wakeline.bootstrap.logs.options import LogOption
from wakeline.bootstrap.logs.setup import configure, flush, reset, set_default

__all__ = ["LogOption", "configure", "flush", "reset", "set_default"]
