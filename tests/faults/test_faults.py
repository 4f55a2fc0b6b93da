"""Every kind of fault once, on real processes and servers. `make soak` runs 200."""

import pytest

from tests.faults.trial import run_trial


# A story that is stuck is given two minutes, and then reported with what it waits for.
@pytest.mark.timeout(400)
async def test_the_promises_hold_through_every_kind_of_fault(sandbox, tmp_path):
    verdict = await run_trial(sandbox, tmp_path, seed=1, every=1.0, longest=7)
    print(*verdict.summary, sep="\n")
    assert verdict.findings == []
    states = [outcome["data"]["state"] for outcome in verdict.judge.outcomes.values()]
    assert len(verdict.judge.calls) >= 5 and "Canceled" in states and "Evicted" in states
    assert min(verdict.judge.peaks()) > 0
