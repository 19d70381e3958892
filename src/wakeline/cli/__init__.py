from wakeline.cli.app import main

__all__ = ["main"]
