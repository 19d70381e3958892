from tests.fleet.across_services import *  # noqa: F403
