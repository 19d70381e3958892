from wakeline.store.engine import Tx
from wakeline.store.store import Store

__all__ = ["Store", "Tx"]
