"""Agreement with what kubernetes-sigs/descheduler chose, where its recordings lie beside the repository."""

import json
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from vacate.descheduler.engine import run_cycle
from vacate.descheduler.loading import load_snapshot, parse_policy

FOLDER = Path(__file__).resolve().parents[3] / "shared/descheduler-cases"

if FOLDER.is_dir():
    RECORDED = json.loads((FOLDER / "cases.json").read_bytes())

    @pytest.mark.parametrize("name", RECORDED["cases"])
    def test_the_choice_agrees_with_the_original(name):
        case, now = RECORDED["cases"][name], datetime.fromisoformat(RECORDED["now"])
        snapshot = load_snapshot(FOLDER / "cluster.json.gz")
        chosen = run_cycle(parse_policy(json.dumps(case["policy"])), snapshot, now).chosen
        keys = sorted(f"{choice.namespace}/{choice.name}" for choice in chosen)
        expected = dict(case["expected"])
        least, most = expected.pop("count", (0, len(snapshot.pods)))
        ours = {
            "pods": keys,
            "perNode": Counter(choice.node for choice in chosen),
            "perNamespace": Counter(choice.namespace for choice in chosen),
            "perWorkload": Counter(key.rsplit("-", 1)[0] for key in keys),
        }
        assert least <= len(chosen) <= most
        assert {key: ours[key] for key in expected} == expected
