from wakeline.bootstrap.logs.options import LogOption
from wakeline.bootstrap.logs.setup import configure, flush, reset

__all__ = ["LogOption", "configure", "flush", "reset"]
