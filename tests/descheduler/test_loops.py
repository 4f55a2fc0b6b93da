from datetime import timedelta

import pytest

from tests.placement.builders import NOW
from vacate.descheduler.loops import find_cool_downs
from vacate.store.descheduling import Move

WEB, HOUR = "shop/Deployment/web", timedelta(hours=1)


def at(minute):
    return NOW + timedelta(minutes=minute)


def move(minute, pod, replacement, plugin="RemoveDuplicates", workload=WEB):
    """Pods are NAME@NODE. The eviction takes a minute."""
    reason = f"{plugin} in profile main: why"
    landed = replacement.split("@") if replacement else (None, None)
    return Move(workload, *pod.split("@"), reason, at(minute), at(minute + 1), *landed)


def cooling(moves, minute=12):
    return find_cool_downs(moves, 3, HOUR, at(minute))


BOUNCING = [move(0, "a@n1", "b@n1"), move(5, "b@n1", "c@n1"), move(10, "c@n1", "d@n1")]


@pytest.mark.parametrize(
    "moves",
    [
        BOUNCING,
        [move(0, "a@n1", "x@n1"), move(5, "b@n1", "y@n1"), move(10, "c@n1", "z@n1")],
        [move(0, "a@n1", "b@n2"), move(5, "b@n2", "c@n1"), move(10, "c@n1", "d@n2")],
        [move(5 * n, f"p{n}@n{n}", None, "RemovePodsHavingTooManyRestarts") for n in range(3)],
        [move(5 * n, "db-0@n1", "db-0@n1", "PodLifeTime") for n in range(3)],
    ],
    ids=["same node", "neighbours", "back and forth", "never Ready", "one name"],
)
def test_the_third_try_in_a_row_starts_a_cool_down(moves):
    assert cooling(moves[:2]) == {}
    assert cooling(moves) == cooling(moves[::-1]) == {WEB: at(71)}


@pytest.mark.parametrize(
    "moves",
    [
        [move(0, f"p{n}@n1", f"q{n}@n1") for n in range(9)],
        [move(5 * n, f"p{n}@n1", f"q{n}@n2") for n in range(3)],
        [move(5 * n, f"p{n}@n1", f"q{n}@n1", "PodLifeTime") for n in range(3)],
        [move(10 - 40 * n, "db-0@n1", "db-0@n1") for n in range(3)],
        [one._replace(workload=f"{WEB}-{one.pod}") for one in BOUNCING],
    ],
    ids=["one cycle", "progress", "rolling by age", "far apart", "other workloads"],
)
def test_these_are_no_loop(moves):
    assert cooling(moves) == {}


@pytest.mark.parametrize(("plugin", "loops"), [("PodLifeTime", False), ("RemoveDuplicates", True)])
def test_an_hourly_restart_by_age_is_no_loop_however_long_the_period(plugin, loops):
    moves = [move(60 * n, "db-0@n1", "db-0@n1", plugin) for n in range(3)]
    assert bool(find_cool_downs(moves, 3, 6 * HOUR, at(130))) is loops


def test_a_cool_down_ends_and_the_tries_start_over():
    assert cooling(BOUNCING, 70) and not cooling(BOUNCING, 71)
    again = [move(72, "d@n1", "e@n1"), move(77, "e@n1", "f@n1"), move(82, "f@n1", "g@n1")]
    assert cooling(BOUNCING + again[:2], 80) == {}
    assert cooling(BOUNCING + again, 84) == {WEB: at(143)}
