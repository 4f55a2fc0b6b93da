"""Policies on live clusters."""

import asyncio
import base64
import json
import signal
import socket
from contextlib import asynccontextmanager

import pytest
import yaml
from structlog.testing import capture_logs

from tests.descheduler.policies import document, profile
from tests.descheduler.prometheus import prometheus
from tests.support import chart
from tests.support.cluster import ApiError, is_ready, unique
from tests.support.waiting import eventually
from vacate.cli.services import serve
from vacate.config import reloading
from vacate.descheduler.intents import REQUESTER
from vacate.descheduler.lease import hold
from vacate.descheduler.live import LiveRun
from vacate.descheduler.loading import load_policy
from vacate.kube.api import ClusterApi
from vacate.store.database import Database

EVICT = {"descheduler.alpha.kubernetes.io/evict": ""}
TAINTS = {"RemovePodsViolatingNodeTaints": {}}
MARKED = {"PodLifeTime": {"states": ["Running"], "labelSelector": {"matchLabels": {"move": "yes"}}}}
STOPPED = [{"name": "stopped", "maxInFlight": 0}]
REQUESTS = "SELECT *, target -> 'pod' ->> 'name' AS pod FROM audit.requests ORDER BY pod"
RENEWED = """SELECT count(DISTINCT data -> 'terms' -> 'expiresAt') > count(DISTINCT data -> 'attempt')
             FROM audit.events WHERE type = 'dev.vacate.request.accepted.v1'"""


@pytest.fixture
async def nodes(cluster, ns):
    return [(await cluster.node(labels={"pool": ns}, cpu=10))["metadata"]["name"] for _ in range(2)]


@pytest.fixture
def write(tmp_path, ns):
    """Writes a policy that is confined to this test's nodes."""

    def write(strategies, evictor=None, name="policy", **settings):
        path = tmp_path / f"{name}.yaml"
        path.write_text(
            json.dumps(document(profile(strategies, evictor), nodeSelector=f"pool={ns}", **settings))
        )
        return path

    return write


def section(path, **keys):
    return {"interval": "200ms", "policies": [{"name": "tidy", "file": str(path)}]} | keys


def taint(cluster, node):
    return cluster.patch("nodes", node, {"spec": {"taints": [{"key": "old", "effect": "NoSchedule"}]}})


def mark(cluster, ns, pod, value):
    return cluster.patch("pods", pod, {"metadata": {"labels": {"move": value}}}, ns)


def marked_pod(cluster, ns, name, node, annotations=None):
    return cluster.pod(ns, name, node, labels={"move": "yes"}, annotations=EVICT | (annotations or {}))


def cycles(process, event="cycle"):
    lines = [json.loads(line) for line in process.log.read_text().splitlines() if line.endswith("}")]
    return [line for line in lines if line["event"] == event]


@asynccontextmanager
async def live(vacate, path):
    """Gives a function that runs one cycle in this process."""
    settings = vacate.settings
    async with (
        Database(vacate.url) as database,
        ClusterApi(settings.cluster("cluster-1")) as api,
        hold(database, "cluster-1") as lease,
    ):

        async def act():
            return (await LiveRun(settings, database, api, path.stem, load_policy(path)).act(lease)).cycle

        yield act


async def test_a_choice_is_evicted_through_kafka_and_shows_in_sql(vacate, cluster, ns, nodes, write):
    await cluster.deployment(ns, "web", node_selector={"pool": ns})
    (web,) = await cluster.list("pods", ns)
    node = web["spec"]["nodeName"]
    await cluster.pod(ns, "bare", node)
    await cluster.pod(ns, "asks", node, annotations=EVICT, spec={"volumes": [{"name": "a", "emptyDir": {}}]})
    await cluster.pod(ns, "opts-out", node, annotations=EVICT | {"karpenter.sh/do-not-disrupt": "true"})
    await cluster.pod(ns, "failed", node, startup="never")
    await cluster.patch("pods", "failed", {"status": {"phase": "Failed"}}, ns, "status")
    await taint(cluster, node)
    strategies = TAINTS | {"RemoveFailedPods": {"minPodLifetimeSeconds": 0}}
    path = write(strategies, {"evictFailedBarePods": True}, gracePeriodSeconds=7)

    (code, dry, _), (_, why, _) = await asyncio.gather(
        vacate.cli("deschedule", "--policy", path, "--dry-run", "-o", "json"),
        vacate.cli("deschedule", "--policy", path, "--why", f"{ns}/opts-out"),
    )
    assert code == 0 and "opts out: annotation karpenter.sh/do-not-disrupt" in why
    assert await vacate.records(vacate.topics.intents) == []

    code, out, err = await vacate.cli("deschedule", "--policy", path, "--wait", "-o", "json")
    assert code == 0, err
    assert json.loads(out)["pods"] == json.loads(dry)["pods"]
    assert [request["state"] for request in json.loads(out)["requests"]] == ["Evicted"] * 3
    rows = await vacate.sql(
        """SELECT e.pod, e.removed_by, r.requester, r.reason, r.override FROM audit.requests r
           JOIN audit.request_evictions l ON l.request_id = r.id
           JOIN audit.evictions e ON e.id = l.eviction_id
           WHERE e.pod_uid = r.target -> 'pod' ->> 'uid' ORDER BY e.pod"""
    )
    tainted = (
        "RemovePodsViolatingNodeTaints in profile main: it does not tolerate its node's taint old:NoSchedule"
    )
    assert [tuple(row.values()) for row in rows] == [
        ("asks", "vacate", REQUESTER, tainted, []),
        ("failed", "vacate", REQUESTER, "RemoveFailedPods in profile main: it has failed", []),
        (web["metadata"]["name"], "vacate", REQUESTER, tainted, []),
    ]
    assert {
        event["data"]["gracePeriodSeconds"] for _, event in await vacate.records(vacate.topics.intents)
    } == {7}
    left = await cluster.list("pods", ns, fieldSelector=f"spec.nodeName={node}")
    assert [pod["metadata"]["name"] for pod in left] == ["bare", "opts-out"]


async def test_open_requests_count_and_follow_whether_their_pods_match(install, cluster, ns, nodes, write):
    vacate = await install(budgets=STOPPED)
    for name in "ab":
        await marked_pod(cluster, ns, name, nodes[0])

    async def states():
        return [(row["pod"], row["intent"], row["attempt"]) for row in await vacate.sql(REQUESTS)]

    async with live(vacate, write(MARKED, maxNoOfPodsToEvictPerNode=1)) as act:
        await act()
        assert (await act()).chosen == []
        assert await states() == [("a", "Eviction", 1)]
        await mark(cluster, ns, "b", "no")
        await mark(cluster, ns, "a", "no")
        await act()
        await vacate.until(REQUESTS, intent="Withdrawn", state="Canceled")
        await mark(cluster, ns, "a", "yes")
        await act()
    async with live(vacate, write(TAINTS, name="other")) as act_on_another_policy:
        await act_on_another_policy()
    assert await states() == [("a", "Eviction", 2)]


async def test_a_waiting_command_withdraws_what_stops_matching_behind_a_pdb(
    install, cluster, ns, nodes, write
):
    vacate = await install(descheduler={"interval": "200ms"})
    await cluster.deployment(ns, "web", labels={"move": "yes"}, node_selector={"pool": ns})
    await cluster.pdb(ns, "web")
    (pod,) = await cluster.list("pods", ns)
    command = await vacate.spawn("deschedule", "--policy", write(MARKED), "--wait")
    await eventually(lambda: f"PodDisruptionBudget {ns}/web" in command.log.read_text())
    await mark(cluster, ns, pod["metadata"]["name"], "no")
    assert await asyncio.wait_for(command.wait(), 30) == 0
    assert "Canceled: withdrawn" in command.log.read_text()
    await vacate.eviction(pod, state="Canceled", called_at=None)


async def test_a_pod_that_vacate_does_not_take_gives_way_to_the_next(vacate, cluster, ns, nodes, write):
    await cluster.daemonset(ns, "agent", node_selector={"kubernetes.io/hostname": nodes[0]})
    await cluster.pod(ns, "later", nodes[0], annotations=EVICT)
    await taint(cluster, nodes[0])
    async with live(vacate, write(TAINTS, {"evictDaemonSetPods": True}, maxNoOfPodsToEvictTotal=1)) as act:
        await act()
        await vacate.until(REQUESTS, state="Failed")
        assert [choice.name for choice in (await act()).chosen] == ["later"]
        await cluster.until_gone("pods", "later", ns)
        await vacate.until("SELECT count(*) FROM audit.requests WHERE state = 'Evicted'", count=1)
    vacate.configure(descheduler={"coolDown": {"period": "1ms"}})
    async with live(vacate, write(TAINTS, {"evictDaemonSetPods": True})) as act:
        assert (await act()).problems == []
    await vacate.until(REQUESTS, attempt=2)


async def test_a_loop_ends_in_a_cool_down_that_survives_restarts(install, cluster, ns, nodes, write):
    strategies = {"RemoveDuplicates": {}}
    vacate = await install(start=False, descheduler=section(write(strategies)))
    # The other node has no room, so every replacement lands where its pod was.
    await cluster.patch("nodes", nodes[1], {"status": {"allocatable": {"pods": "0"}}}, subresource="status")
    await cluster.deployment(ns, "web", 2, node_selector={"pool": ns})
    evicted = "SELECT count(*) FROM audit.evictions WHERE state = 'Evicted'"
    await vacate.start("projector", "reconciler", "descheduler")
    await eventually(lambda: vacate.value(evicted))
    await vacate.stop()
    await vacate.start("projector", "reconciler", "descheduler")
    await vacate.until(evicted, count=3)
    await vacate.stop()

    everything = await vacate.spawn("run")
    await eventually(lambda: len(cycles(everything)) >= 3)
    assert {(cycle["chosen"], *cycle["cooling_down"]) for cycle in cycles(everything)} == {
        (0, f"{ns}/Deployment/web")
    }
    assert await vacate.value("SELECT count(*) FROM audit.evictions") == 3
    assert [is_ready(pod) for pod in await cluster.list("pods", ns)] == [True, True]


async def test_one_process_acts_despite_a_silent_cluster_and_its_requests_lapse_when_it_dies(
    install, sandbox, cluster, ns, nodes, write, tmp_path
):
    vacate = await install(budgets=STOPPED)
    await marked_pod(cluster, ns, "a", nodes[0])
    path = write(MARKED)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        kubeconfig = yaml.safe_load(sandbox.kubeconfig.read_text())
        for entry in kubeconfig["clusters"]:
            entry["cluster"]["server"] = f"https://127.0.0.1:{silent.getsockname()[1]}"
        (tmp_path / "silent").write_text(json.dumps(kubeconfig))
        clusters = [
            vacate.cluster_entry("cluster-2", kubeconfig=str(tmp_path / "silent")),
            vacate.cluster_entry(),
        ]
        vacate.configure(clusters=clusters, descheduler=section(path, expiry="4s"))
        active = await vacate.spawn("run", "descheduler")
        await eventually(lambda: cycles(active))
        idle = await vacate.spawn("run", "descheduler")
        code, _, err = await vacate.cli("deschedule", "--policy", path, "--cluster", "cluster-1")
        assert code == 1 and "another descheduler" in err
        await eventually(lambda: "is at work on cluster-1" in idle.log.read_text())
        await eventually(lambda: len(cycles(active)) > len(cycles(active, "cycle failed")) + 2)
        await eventually(lambda: vacate.value(RENEWED))
        assert not cycles(idle)
        for process in (idle, active):
            process.send_signal(signal.SIGKILL)
    await vacate.until(REQUESTS, state="Canceled", message="expired")


async def test_requests_follow_an_edited_or_removed_policy_and_not_a_bad_one(
    install, cluster, ns, nodes, write, monkeypatch
):
    for name in ("_POLL_SECONDS", "_QUIET_SECONDS"):
        monkeypatch.setattr(reloading, name, 0.05)
    path = write(MARKED)
    vacate = await install(start=False, budgets=STOPPED, descheduler=section(path))
    with capture_logs() as logs:
        running = asyncio.create_task(
            serve(vacate.settings, ["projector", "descheduler"], file=vacate.config)
        )
        try:
            await eventually(lambda: any(line["event"] == "started" for line in logs))
            path.write_text("kind: [")
            await eventually(lambda: any(line["event"] == "keeping the old policies" for line in logs))
            await marked_pod(cluster, ns, "a", nodes[0])
            await vacate.until(REQUESTS, pod="a", intent="Eviction")
            write(TAINTS)
            await vacate.until(REQUESTS, pod="a", intent="Withdrawn")
            write(MARKED)
            await vacate.until(REQUESTS, pod="a", intent="Eviction")
            vacate.configure(budgets=STOPPED)
            await vacate.until(REQUESTS, pod="a", intent="Withdrawn", timeout=20)
        finally:
            running.cancel()
            await asyncio.wait([running])


async def test_a_bad_policy_is_refused_before_any_service_starts(install, write):
    path = write(TAINTS)
    policy = json.loads(path.read_text())
    policy["profiles"][0]["pluginConfig"][0]["nodeFit"] = True
    path.write_text(json.dumps(policy))
    vacate = await install(start=False, descheduler=section(path))
    for code, _, err in await asyncio.gather(vacate.cli("run"), vacate.cli("deschedule", "--policy", path)):
        assert (code, len(err.splitlines())) == (1, 1)
        assert "profiles[0].pluginConfig[0].nodeFit: unknown key here; it belongs directly under args" in err
    assert await vacate.sql("SELECT * FROM vacate.leases") == []


def low_utilization(resource, **source):
    limits = {"thresholds": {resource: 30}, "targetThresholds": {resource: 60}}
    return {"LowNodeUtilization": limits | {"metricsUtilization": source}}


async def serve_metrics(cluster, plural, kind, scope, items):
    """There is no metrics-server here, so a CRD stands in for it at the same paths."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    await cluster.create(
        "customresourcedefinitions",
        {
            "metadata": {
                "name": f"{plural}.metrics.k8s.io",
                "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"},
            },
            "spec": {
                "group": "metrics.k8s.io",
                "scope": scope,
                "names": {"plural": plural, "kind": kind},
                "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
            },
        },
    )

    async def create(item):
        body = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": kind} | item
        try:
            return await cluster.create(f"metrics.k8s.io/v1beta1/{plural}", body)
        except ApiError as error:
            raise AssertionError(error) from None

    await asyncio.gather(*(eventually(lambda item=item: create(item)) for item in items))


async def test_utilization_comes_from_the_metrics_api_and_from_prometheus(
    vacate, cluster, ns, nodes, write, tmp_path
):
    token, secret = unique("token"), {"namespace": ns, "name": "prometheus"}
    for found in chart.render(chart.ALL_ACCESS | {"descheduler": {"tokenSecrets": [secret]}}):
        if found["kind"] in ("Role", "RoleBinding"):
            await cluster.create(f"{found['kind'].lower()}s", found)
    busy, idle = nodes
    async with prometheus(tmp_path, {busy: 0.9, idle: 0.1}, token) as (url, until_scraped):
        for name in "abcd":
            await cluster.pod(ns, name, busy, annotations=EVICT)

        measured = low_utilization("cpu", source="KubernetesMetrics")
        path = write(measured, metricsProviders=[{"source": "KubernetesMetrics"}])
        async with live(vacate, path) as act:
            assert "cannot read the metrics API" in (await act()).problems[0]
            of_nodes = [
                {"metadata": {"name": node}, "usage": {"cpu": cpu, "memory": "1Gi"}}
                for node, cpu in ((busy, "7500000000n"), (idle, "1"))
            ]
            containers = [{"name": "main", "usage": {"cpu": "1", "memory": "1Mi"}}]
            of_pods = [
                {"metadata": {"name": name, "namespace": ns}, "containers": containers} for name in "abcd"
            ]
            await asyncio.gather(
                serve_metrics(cluster, "nodes", "NodeMetrics", "Cluster", of_nodes),
                serve_metrics(cluster, "pods", "PodMetrics", "Namespaced", of_pods),
            )
            assert [choice.name for choice in (await act()).chosen] == ["a", "b"]
        await vacate.until("SELECT count(*) FROM audit.requests WHERE state = 'Evicted'", count=2)

        def ask(query):
            provider = {"url": url, "authToken": {"secretReference": secret}}
            return write(
                low_utilization("MetricResource", source="Prometheus", prometheus={"query": query}),
                metricsProviders=[{"source": "Prometheus", "prometheus": provider}],
            )

        def holding(text):
            return {
                "metadata": secret,
                "data": {"prometheusAuthToken": base64.b64encode(text.encode()).decode()},
            }

        async with live(vacate, ask("max by (instance) (node_pressure")) as act:
            assert f"Secret {ns}/prometheus does not exist" in (await act()).problems[0]
            await cluster.create("secrets", holding("stale"))
            assert (await act()).problems[0].endswith("answered 401")
            await cluster.patch("secrets", "prometheus", holding(f"{token}\n"), ns)
            await until_scraped()
            assert "parse error" in (await act()).problems[0]
            ask("max by (instance) (node_pressure)")
            (choice,) = (await act()).chosen
    assert (choice.name, choice.reason) == ("c", "its node is overused (MetricResource 90% against 60%)")
    await cluster.until_gone("pods", "c", ns)
