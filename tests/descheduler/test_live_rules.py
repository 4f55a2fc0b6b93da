"""The rules of a live cycle that need no server."""

import json

import pytest

from tests.descheduler.policies import EVERY_POD, cycle, document, names, policy, profile
from tests.placement.builders import NOW, node, pod, snapshot, thing
from vacate.config import load
from vacate.config.documents import read_bytes
from vacate.descheduler.ledger import OpenEviction
from vacate.descheduler.service import assign_policies
from vacate.descheduler.sparing import find_spared
from vacate.domain import opt_outs, rules
from vacate.domain.model import Claim
from vacate.domain.values import Pod, Terms
from vacate.errors import VacateError
from vacate.kube import records
from vacate.reconciler import facts

MARKS = [
    *(
        {"annotations": {opt_outs.DO_NOT_DISRUPT: value}}
        for value in ("true", "false", "1h", "3h", "0s", "-1h", "soon", "")
    ),
    *({"annotations": {opt_outs.SAFE_TO_EVICT: value}} for value in ("true", "false", "on-completion")),
    *({"labels": {opt_outs.DRAIN: value}} for value in ("skip", "wait-completed", "drain")),
    {"ownerReferences": []},
]


@pytest.mark.parametrize("node_opts_out", [False, True])
@pytest.mark.parametrize("runtime_class", [None, "there", "gone"])
def test_a_pod_is_spared_exactly_when_the_evictor_would_hold_it(node_opts_out, runtime_class):
    host = node("n1")
    host["metadata"] |= {
        "uid": "n1",
        "resourceVersion": "1",
        "creationTimestamp": NOW.isoformat(),
        "annotations": {opt_outs.DO_NOT_DISRUPT: "true"} if node_opts_out else {},
    }
    spec = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
    spec |= {"runtimeClassName": runtime_class} if runtime_class else {}
    claims = [Claim("id", "acme.io/tests", 1, NOW, Terms())]
    for mark in MARKS:
        one = pod("web-0", "n1", meta=mark | {"resourceVersion": "1"}, **spec)
        seen = records.read_pod(json.dumps(one).encode()), records.read_node(json.dumps(host).encode())
        holds = tuple(facts.protections(*seen, runtime_class == "gone", NOW))
        held = rules.protection(Pod("shop", "web-0", "uid", holds=holds), claims)
        spared = find_spared(snapshot(host, one, thing("RuntimeClass", "there")), NOW, {})
        assert bool(spared) == bool(held), mark


def test_a_spared_pod_leaves_its_place_in_the_limits_to_the_next_and_loses_its_request():
    loaded = policy(EVERY_POD, maxNoOfPodsToEvictTotal=1)
    items = [node("n1"), node("n2"), pod("a-0", "n1"), pod("b-0", "n1")]
    spared = {"uid-a-0": "it opts out"}
    result = cycle(loaded, items, spared=spared, why="shop/a-0")
    assert names(result) == ["b-0"] and result.why[0].reason.endswith("but it opts out")
    asked = [OpenEviction("shop", "a-0", "uid-a-0", "n1")]
    assert cycle(loaded, items, spared=spared, open_evictions=asked).no_longer_matching == asked


def test_a_spared_pod_does_not_stand_in_for_the_duplicate_that_could_go():
    items = [node("n1"), node("n2"), *(pod(f"web-{number}", "n1") for number in range(3))]
    assert names(cycle(policy({"RemoveDuplicates": {}}), items, spared={"uid-web-0": "no"})) == ["web-1"]


@pytest.fixture
def configure(tmp_path):
    (tmp_path / "policy.yaml").write_text(json.dumps(document(profile(EVERY_POD))))

    def configure(*selectors, **section):
        policies = [
            {"name": f"p{number}", "file": "policy.yaml"}
            | ({"clusterSelector": selector} if selector else {})
            for number, selector in enumerate(selectors)
        ]
        keys = {
            "kafka": {"bootstrapServers": "127.0.0.1:9092"},
            "postgres": {"url": "postgresql://127.0.0.1/vacate"},
            "clusters": [{"name": region, "labels": {"region": region}} for region in ("eu", "us")],
            "descheduler": {"policies": policies} | section,
        }
        (tmp_path / "vacate.yaml").write_text(json.dumps(keys))
        settings = load(tmp_path / "vacate.yaml", {})
        return assign_policies(settings, {p.file: read_bytes(p.file) for p in settings.descheduler.policies})

    return configure


def test_policies_go_to_clusters_by_label(configure):
    assigned = configure("region=eu", None, "tier=test")
    assert {cluster: list(policies) for cluster, policies in assigned.items()} == {
        "eu": ["p0", "p1"],
        "us": ["p1"],
    }


@pytest.mark.parametrize(
    ("selectors", "section", "cause"),
    [
        (["regoin!=eu"], {}, "no cluster has the label 'regoin'"),
        ([None], {"interval": "5m", "expiry": "6m"}, "at least twice the interval"),
        ([], {"policies": [{"name": "a", "file": "policy.yaml"}] * 2}, "a name of its own"),
        ([], {"policies": [{"name": "a", "file": "absent.yaml"}]}, "No such file"),
    ],
)
def test_a_bad_section_is_refused_with_its_cause(configure, selectors, section, cause):
    with pytest.raises(VacateError, match=cause):
        configure(*selectors, **section)


@pytest.mark.parametrize(
    ("prometheus", "cause"),
    [
        ({"url": "http://"}, "prometheus.url: must be an address"),
        ({"url": "http://127.0.0.1:port"}, "prometheus.url: must be an address"),
        (
            {"url": "http://127.0.0.1", "authToken": {"secretReference": {"namespace": "a", "name": "../b"}}},
            "secretReference.name",
        ),
    ],
)
def test_a_bad_prometheus_is_refused_on_load(prometheus, cause):
    with pytest.raises(VacateError, match=cause):
        policy(EVERY_POD, metricsProviders=[{"source": "Prometheus", "prometheus": prometheus}])
