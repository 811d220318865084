"""How many cases a random test draws."""

import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

# Seeded generators. Hypothesis's own draws favour the first option and zero, which here would mean trivial programs.
randoms = st.randoms(use_true_random=True)


def sample(examples, shrink=False):
    """Settings that draw the same cases in every run: `examples` of them, or as many as `--examples` says.

    A seed does not shrink; `python -m tests.fuzz` shrinks the trials themselves.
    """
    count = int(os.environ.get("AUTOFUSE_TEST_EXAMPLES", examples))
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
