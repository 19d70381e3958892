from wakeline.cli.demo.command import demo

__all__ = ["demo"]
