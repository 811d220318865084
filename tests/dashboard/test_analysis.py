import itertools
import random
import re

import pytest

from autofuse.dashboard import analysis, listings
from autofuse.dashboard.drawing import Axis, Dot, Line, draw
from autofuse.store.records import Status, Trial


def test_importance_finds_the_knob_that_matters_and_is_not_fooled_by_many_values():
    rng = random.Random(0)
    trials = [
        Trial({"width": width, "idle": idle, "fixed": True}, Status.OK, 40 / width * rng.uniform(0.9, 1.1))
        for width, idle in itertools.product((4, 1, 2), range(20))
    ]
    width, idle = analysis.knobs([*trials, Trial({"width": 8}, Status.WRONG)])

    assert (width.name, idle.name) == ("width", "idle")
    assert width.importance > 0.95
    assert idle.importance == 0
    assert [(setting.value, setting.trials) for setting in width.settings] == [(1, 20), (2, 20), (4, 20)]
    assert [setting.median_us for setting in width.settings] == pytest.approx([40, 20, 10], rel=0.1)


@pytest.mark.parametrize("times", [[], [5.0], [5.0, 6.0], [5.0, 5.0, 5.0]])
def test_too_little_evidence_gives_no_importance(times):
    trials = [Trial({"knob": (1, "auto")[number % 2]}, Status.OK, time) for number, time in enumerate(times)]
    assert not any(knob.importance for knob in analysis.knobs(trials))


def test_failures_are_counted_by_cause_with_distinct_examples():
    failed = [(Status.WRONG, "off by 2"), (Status.CRASHED, "signal 11"), (Status.CRASHED, "signal 11")]
    found = analysis.failures({key: Trial({}, status, error=error) for key, (status, error) in enumerate(failed)})
    assert [(f.status, f.trials, len(f.examples)) for f in found] == [(Status.CRASHED, 2, 1), (Status.WRONG, 1, 1)]


def test_dots_lie_on_the_line_that_matplotlib_drew_through_them():
    points = [(2**10, 5.0), (2**14, 50.0), (2**20, 10.0)]
    x, y = Axis("x", 2**9, 2**21, str, "binary"), Axis("y", 1, 100, str, "decimal")
    chart = draw(600, x, y, [Line("line", points, "accent")], [Dot(*point, "accent", "", "") for point in points])
    [path] = re.findall(r'<path d="([^"]*)"[^>]*var\(--accent\)', chart.picture)
    drawn = list(map(float, re.findall(r"[\d.]+", path)))
    assert [place for dot in chart.dots for place in (dot.x, dot.y)] == pytest.approx(drawn, abs=0.1)


def test_a_diff_pairs_changed_lines_and_leaves_out_distant_equal_ones():
    before = [f"line{number}" for number in range(20)]
    after = [*before[:10], "a < b", "added", *before[11:]]
    [hunk] = listings.side_by_side("\n".join(before), "\n".join(after), "text")

    assert len(hunk) == 8
    assert [(pair.left, pair.right) for pair in hunk if pair.differs] == [
        ((11, "line10"), (11, "a &lt; b")),
        (None, (12, "added")),
    ]
