"""Pydantic AI with its own spans switched on, content and all."""

from tests.frameworks.drivers import pydantic_ai as plain

tool, run, stream, run_sync = plain.tool, plain.run, plain.stream, plain.run_sync


def agent(*description):
    built = plain.agent(*description)
    built.instrument = True
    return built
