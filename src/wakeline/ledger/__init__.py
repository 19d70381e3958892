"""The ledger of what agents changed, and the means to undo it."""
