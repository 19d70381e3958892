from tests.fleet.forgetting import *  # noqa: F403
