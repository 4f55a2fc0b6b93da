"""Every kind of fault once, on real processes and servers. `make soak` runs 200."""

from tests.faults.trial import run_trial


async def test_the_promises_hold_through_every_kind_of_fault(sandbox, tmp_path):
    verdict = await run_trial(sandbox, tmp_path, seed=1, every=1.0, longest=7)
    print(*verdict.summary, sep="\n")
    assert verdict.findings == []
    states = [outcome["data"]["state"] for outcome in verdict.judge.outcomes.values()]
    assert len(verdict.judge.calls) >= 5 and "Canceled" in states and "Evicted" in states
    assert min(verdict.judge.peaks()) > 0
