from typing import TYPE_CHECKING

from wakeline.store.engine import Tx

__all__ = ["Store", "Tx"]

if TYPE_CHECKING:
    from wakeline.store.store import Store
else:

    def __getattr__(name: str) -> type:
        if name != "Store":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from wakeline.store.store import Store  # a program with no store is spared it

        return Store
