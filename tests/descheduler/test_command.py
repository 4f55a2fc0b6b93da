import gzip
import json

import pytest
import typer
from typer.testing import CliRunner

from tests.descheduler.policies import document, profile
from tests.placement.builders import NOW, listing, node, pod
from vacate.cli.deschedule import deschedule
from vacate.errors import VacateError

CLUSTER = listing(node("n1"), node("n2"), pod("old-0", "n1"), pod("new-0", "n1", age=5))
AN_HOUR = {"PodLifeTime": {"maxPodLifeTimeSeconds": 3600}}


@pytest.fixture
def run(tmp_path):
    app = typer.Typer()
    app.command()(deschedule)

    def invoke(*options, snapshot=CLUSTER, policy=None):
        (tmp_path / "policy").write_text(json.dumps(policy or document(profile(AN_HOUR))))
        (tmp_path / "cluster").write_bytes(snapshot)
        files = ["--policy", str(tmp_path / "policy"), "--snapshot", str(tmp_path / "cluster")]
        return CliRunner().invoke(app, [*files, "--now", NOW.isoformat(), *options])

    return invoke


@pytest.mark.parametrize(
    "snapshot",
    [
        CLUSTER,
        gzip.compress(CLUSTER),
        CLUSTER.decode().encode("utf-8-sig"),
        CLUSTER.decode().encode("utf-16"),
    ],
    ids=["plain", "gzip", "bom", "utf-16"],
)
def test_json_lists_each_chosen_pod_with_its_reason(run, snapshot):
    assert json.loads(run("-o", "json", snapshot=snapshot).stdout)["pods"] == [
        {
            "namespace": "shop",
            "name": "old-0",
            "uid": "uid-old-0",
            "node": "n1",
            "workload": "shop/ReplicaSet/old",
            "profile": "main",
            "plugin": "PodLifeTime",
            "reason": "it is older than 3600 s",
        }
    ]


def test_why_explains_a_pod_that_stays(run):
    assert "PodLifeTime  it is not older than 3600 s" in run("--why", "shop/new-0").stdout


def test_control_characters_in_the_input_are_shown_as_text(run):
    assert r"\x1b[2J" in run(policy=document(profile(AN_HOUR, name="\x1b[2J"))).stdout


def test_a_plugin_that_cannot_run_fails_the_command_after_the_rest_is_printed(run):
    low = {
        "thresholds": {"cpu": 1},
        "targetThresholds": {"cpu": 2},
        "metricsUtilization": {"metricsServer": True},
    }
    result = run(
        policy=document(profile(AN_HOUR | {"LowNodeUtilization": low}), metricsCollector={"enabled": True})
    )
    assert "shop/old-0" in result.stdout
    assert "no NodeMetrics" in str(result.exception)


@pytest.mark.parametrize(
    ("options", "snapshot", "cause"),
    [
        (["--now", "2027-01-02"], CLUSTER, "not a time with a zone"),
        (["--why", "old-0"], CLUSTER, "NAMESPACE/POD"),
        (["--policy", "missing.yaml"], CLUSTER, "No such file"),
        ([], gzip.compress(CLUSTER)[:-20], "cannot read snapshot"),
        ([], b"", "not a Kubernetes list"),
        ([], listing(pod("old-0", "n1")), "holds no nodes"),
    ],
    ids=["time", "pod", "policy", "cut", "empty", "nodes"],
)
def test_bad_input_is_refused_with_its_cause(run, options, snapshot, cause):
    error = run(*options, snapshot=snapshot).exception
    assert isinstance(error, VacateError) and cause in str(error)
