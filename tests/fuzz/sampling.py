"""How many cases a random test draws."""

import os

from hypothesis import HealthCheck, settings


def sample(examples):
    """Settings that draw the same cases in every run: `examples` of them, or as many as `--examples` says."""
    count = int(os.environ.get("AUTOFUSE_TEST_EXAMPLES", examples))
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
