"""Random runs keep every promise, and the checks notice when a safeguard is taken out."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.simulation import judge
from tests.simulation.loop import BrokenPromise
from tests.simulation.world import World
from vacate.kube.evicting import evict
from vacate.projector.inbox import Inbox
from vacate.store.leases import PROJECTOR


@pytest.mark.parametrize("seed", range(3))
def test_a_random_run_keeps_every_promise(seed):
    states = {eviction.state for eviction in World(seed).run().store.contents["evictions"]}
    assert {"Evicted", "Canceled"} <= states


def test_a_seed_gives_the_same_run_in_another_process():
    world = World(4).run()
    printed = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--seed", "4", "--trace"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert printed.splitlines()[: len(world.loop.trace)] == world.loop.trace
    assert f"{world.loop.steps:,} steps" in printed


def first_broken_promise(monkeypatch, **choices):
    """Of the first seed that fails, which must pass once the safeguard is back."""
    for seed in range(30):
        try:
            World(seed, **choices).run()
        except BrokenPromise as broken:
            assert f"The seed was {seed}." in broken.__notes__[0]
            monkeypatch.undo()
            World(seed, **choices).run()
            return broken.promise
    return None


def test_a_call_without_its_uid_is_caught(monkeypatch):
    monkeypatch.setattr(
        "vacate.reconciler.evictor.evict",
        lambda api, transport, call: evict(api, transport, call._replace(uid="")),
    )
    choices = {"faults": ["unseen_replacement"], "deeds": ["request_pod"]}
    assert first_broken_promise(monkeypatch, **choices) == judge.RIGHT_POD


def test_a_projector_that_gets_past_the_fence_is_caught(monkeypatch):
    def with_any_epoch(session, epoch):
        return session.fence(session.store.contents.leases[PROJECTOR][0])

    monkeypatch.setattr("vacate.projector.term.leases", SimpleNamespace(fence=with_any_epoch))
    assert first_broken_promise(monkeypatch, faults=["freeze"], deeds=["request_pod"]) == judge.FOLD


def test_a_projector_that_claims_to_have_caught_up_is_caught(monkeypatch):
    monkeypatch.setattr(Inbox, "caught_up_at", lambda inbox: inbox._clock.now())
    choices = {"faults": ["hidden_withdrawal"], "deeds": ["request_pod"]}
    assert first_broken_promise(monkeypatch, **choices) == judge.WANTED
