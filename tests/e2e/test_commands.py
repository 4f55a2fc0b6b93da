"""request, withdraw, apply, pause and resume, run as a person would run them."""

import asyncio
import json
import socket

import yaml

from tests.support.cluster import is_ready, unique
from tests.support.waiting import eventually


def manifest(pod, version="vacate.dev/v1alpha1", intent="Eviction"):
    name, namespace, uid = (pod["metadata"][key] for key in ("name", "namespace", "uid"))
    spec = {"target": {"pod": {"name": name, "uid": uid}}, "requester": "acme.io/ops", "intent": intent}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": version, "kind": "EvictionRequest", "metadata": metadata, "spec": spec}


async def test_the_same_request_picks_up_what_stands_and_otherwise_starts_afresh(vacate, cluster, ns):
    node = (await cluster.node())["metadata"]["name"]
    await cluster.statefulset(ns, "cart", node_selector={"kubernetes.io/hostname": node})
    await cluster.pdb(ns, "cart")
    name, first = f"{ns}/cart-0", await cluster.get("pods", "cart-0", ns)

    code, out, _ = await vacate.cli("request", name, "--reason", "CHG-1", "--expires", "1h")
    assert code == 0 and f"Requested {name} in cluster-1" in out
    standing = await vacate.request(name, reason="CHG-1")
    assert standing["expires_at"] > standing["created_at"]

    code, out, err = await vacate.cli("withdraw", f"{ns}/cart-O")
    assert code == 1 and f"did you mean: vacate withdraw {name}" in err
    code, out, _ = await vacate.cli("withdraw", name, "--wait")
    assert code == 0 and "Canceled" in out

    waiting = await vacate.spawn("request", name, "--wait")
    await eventually(lambda: f"PodDisruptionBudget {ns}/cart" in waiting.log.read_text())
    code, out, _ = await vacate.cli("request", name, "--uid", first["metadata"]["uid"], "-o", "json")
    (again,) = json.loads(out)["requests"]
    assert (code, again["action"], again["waits"][0]["waitingHelps"]) == (0, "picked up", False)
    await cluster.delete("poddisruptionbudgets", "cart", ns)
    assert await waiting.wait() == 0

    def is_replacement(pod):
        return is_ready(pod) and pod["metadata"]["uid"] != first["metadata"]["uid"]

    second = await cluster.until("pods", "cart-0", ns, is_replacement)
    assert (await vacate.cli("request", name, "--wait"))[0] == 0
    await vacate.eviction(second, state="Evicted")
    assert await vacate.value("SELECT count(*) FROM audit.requests") == 3
    assert await vacate.sql("SELECT * FROM audit.rejections") == []


async def test_apply_sends_all_or_nothing_and_can_be_repeated(vacate, cluster, ns, tmp_path):
    a, b, c, _ = await asyncio.gather(*(cluster.pod(ns, name, labels={"app": name}) for name in "abcd"))
    (folder := tmp_path / "manifests").mkdir()
    (folder / "1.yaml").write_text(
        yaml.safe_dump_all([manifest(a), manifest(b, "lifecycle.k8s.io/v1alpha1")])
    )
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": [manifest(c)]}).encode()

    code, _, err = await vacate.cli(
        "apply", "-f", folder, "-f", "-", stdin=listing.replace(b"intent", b"intnt")
    )
    assert code == 1 and "standard input, document 1, items[0]: spec.intent: required" in err
    assert await vacate.records(vacate.topics.intents) == []
    assert (await vacate.cli("apply", "-f", folder, "-f", "-", "--wait", stdin=listing))[0] == 0
    assert [pod["metadata"]["name"] for pod in await cluster.list("pods", ns)] == ["d"]

    repeated, missing, chosen = await asyncio.gather(
        vacate.cli("apply", "-f", folder, "--wait"),
        vacate.cli("request", f"{ns}/nobody", "--wait"),
        vacate.cli("request", "-n", ns, "-l", "app=d", "--override", "Unmanaged", "--wait"),
    )
    assert repeated[0] == 0 and f"Already finished {ns}/a" in repeated[1]
    assert missing[0] == 1 and "does not exist" in missing[2]
    assert chosen[0] == 0 and await cluster.list("pods", ns) == []


async def test_with_no_projector_it_says_so_and_a_withdrawal_needs_only_kafka(install, cluster, ns):
    vacate, pod = await install(start=False), await cluster.pod(ns)
    name = f"{ns}/{pod['metadata']['name']}"
    code, out, err = await vacate.cli("request", name, "-o", "json")
    assert (code, json.loads(out)["requests"][0]["action"]) == (0, "queued")
    assert "no projector is running" in err

    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    vacate.configure(postgres={"url": f"postgresql://vacate@127.0.0.1:{port}/vacate"})
    code, _, err = await vacate.cli("withdraw", name)
    assert code == 0 and "cannot use Postgres" in err
    vacate.configure()
    await vacate.start()
    await vacate.request(name, state="Canceled", attempt=1)
    assert await cluster.get("pods", pod["metadata"]["name"], ns)


async def test_a_pause_stops_calls_is_logged_and_needs_no_kafka(vacate, cluster, ns):
    pod = await cluster.pod(ns, "guarded", labels={"app": "guarded"})
    await cluster.pdb(ns, "guarded")
    await vacate.evict(pod)
    await vacate.eviction(pod, blocker="DisruptionBudget")
    with socket.create_server(("127.0.0.1", 0)) as closed:
        wrong = f"127.0.0.1:{closed.getsockname()[1]}"
    vacate.config.write_text(
        vacate.config.read_text().replace(vacate.settings.kafka.bootstrap_servers[0], wrong)
    )
    assert wrong in vacate.config.read_text()

    reason = unique("incident")
    fleet, one, misspelt = await asyncio.gather(
        vacate.cli("pause", "--reason", reason, "--by", "on-call"),
        vacate.cli("pause", "--cluster", "cluster-1"),
        vacate.cli("pause", "--cluster", "clster-1"),
    )
    assert (fleet[0], one[0], misspelt[0]) == (0, 0, 1)
    logged = (
        "SELECT data -> 'pause' AS pause FROM audit.events WHERE type = $1 AND data #>> '{pause,scope}' = $2"
    )
    expected = {"scope": "fleet", "name": "", "by": "on-call", "reason": reason}
    await vacate.until(logged, "dev.vacate.paused.v1", "fleet", pause=expected)
    await vacate.settle()
    await cluster.delete("poddisruptionbudgets", "guarded", ns)

    code, out, _ = await vacate.cli("resume")
    assert code == 0 and "Still paused: cluster cluster-1" in out
    await vacate.eviction(pod, blocker="Paused", called_at=None)
    assert await cluster.get("pods", "guarded", ns)
    assert (await vacate.cli("resume", "--cluster", "cluster-1"))[0] == 0
    await vacate.eviction(pod, state="Evicted")
    await vacate.until(logged, "dev.vacate.resumed.v1", "cluster")
