from pytest import approx

from vacate.reconciler.lull import Lull


def test_calls_follow_each_other_at_once_until_one_collides():
    lull = Lull()
    lull.answered(10, 10.01)
    assert lull.seconds_to_wait(10.01) == 0
    lull.answered(10.5, 11)
    assert lull.seconds_to_wait(11) == approx(0.02)


def test_each_change_of_the_budget_puts_the_call_off_but_not_for_ever():
    lull = Lull()
    for _ in range(20):
        lull.answered(10, 11)
    lull.changed_at = 11.05
    assert lull.seconds_to_wait(11.05) == approx(0.1)
    lull.changed_at = 11.25
    assert lull.seconds_to_wait(11.25) == 0


def test_the_wait_fades_once_calls_stop_colliding():
    lull = Lull()
    lull.answered(10, 11)
    for _ in range(200):
        lull.answered(12, 12.01)
    assert lull.seconds_to_wait(12.01) < 0.001
