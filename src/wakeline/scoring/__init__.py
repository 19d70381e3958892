"""Pure functions: trust, risk, statistics and prices."""
