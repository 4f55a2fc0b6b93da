import asyncio
import json
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from tests.support.cluster import ApiError, path_of
from tests.support.installation import REQUESTER
from tests.support.objects import (
    CANCELED,
    EVICTED,
    EVICTOR,
    WAITING,
    Objects,
    conditions,
    entry,
    message,
    now,
    responders,
)
from tests.support.pods import guarded_pod, is_untouched, name_of, open_budget
from tests.support.waiting import eventually

A, B, C, KAFKA = "acme.io/a", "acme.io/b", "acme.io/c", "acme.io/kafka"
TURN = "SELECT * FROM audit.responder_turns WHERE responder = $1"


@pytest.fixture
def objects(cluster, ns):
    return Objects(cluster, ns)


async def kubectl(sandbox, context, *arguments, stdin=None):
    process = await asyncio.create_subprocess_exec(
        *(sandbox.kubectl, "--kubeconfig", sandbox.kubeconfig, "--context", context, *arguments),
        *("--cache-dir", sandbox.directory / "kubectl-cache"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate(stdin)
    assert process.returncode == 0
    return output.decode()


def writes(sandbox, namespace, pod, context="cluster-1"):
    """What vacate has asked the API server to write about a pod, refused or not."""
    lines = sandbox.audit_log(context).read_text().split("\n")[:-1]
    records = [json.loads(line) for line in lines if namespace in line]
    return sorted(
        f"{record['verb']} {about['resource']}/{about.get('subresource', '')}".rstrip("/")
        for record in records
        if record["userAgent"] == "vacate" and (about := record["objectRef"]).get("name", pod).endswith(pod)
    )


def roles(found):
    return {k: v for k, v in found["metadata"]["labels"].items() if not k.startswith("vacate.dev/")}


async def test_objects_show_each_eviction_until_its_requests_are_deleted(
    vacate, cluster, ns, objects, sandbox
):
    pod = await guarded_pod(cluster, ns, "cart")
    long_ones = [await cluster.pod(ns, f"{'a' * 246}.{ending}") for ending in "xy"]
    async with objects.checked():
        await vacate.evict(pod)
        await objects.ask(pod, "other", intent="Withdrawn")
        for number, long_one in enumerate(long_ones):
            await vacate.evict(long_one, f"long-{number}")
        found = await objects.eviction("pod-1-cart", WAITING, "Active", lambda e: "Budget" in message(e))
        assert found["spec"] == {"target": {"pod": {"name": "cart", "uid": pod["metadata"]["uid"]}}}
        assert found["metadata"]["labels"]["vacate.dev/eviction-id"] == str(
            (await vacate.eviction(pod))["id"]
        )
        await vacate.evict(pod, requester=B)
        await objects.eviction("pod-1-cart", check=lambda e: B in roles(e))
        await vacate.intent("cart", "Withdrawn", requester=B)
        withdrawn = {"name": B, "intent": "Withdrawn"}
        found = await objects.eviction("pod-1-cart", check=lambda e: withdrawn in e["status"]["requesters"])
        assert found["status"]["requesters"] == [withdrawn, {"name": REQUESTER, "intent": "Eviction"}]
        assert roles(found) == {REQUESTER: "requester", B: "requester", EVICTOR: "responder"}

        rows = [
            line.split()
            for line in (await kubectl(sandbox, "cluster-1", "get", "vacate", "-n", ns)).split("\n")
        ]
        assert ["NAME", "POD", "EVICTED", "REASON", "RESPONDER", "AGE", "MESSAGE"] in rows
        row = next(row for row in rows if row and row[0].endswith("/pod-1-cart"))
        assert row[1:5] == ["cart", "False", "AwaitingEviction", EVICTOR]
        assert f"{ns}/cart" in " ".join(row[6:])
        row = next(row for row in rows if row and row[0].endswith("/other"))
        assert row[1:6] == ["cart", "acme.io/operator", "Withdrawn", "False", "CanceledDueToNoRequesters"]

        await vacate.intent("cart", "Withdrawn")
        await objects.eviction("pod-1-cart", CANCELED, "Canceled")
        await vacate.evict(pod)
        await objects.eviction("pod-2-cart", WAITING, "Active")
        await open_budget(cluster, ns, "cart")
        await objects.eviction("pod-2-cart", EVICTED, "Completed")
        for number in (1, 2):
            await objects.eviction(f"pod-{number}-{'a' * 246}", EVICTED)

    await vacate.intent("cart", "Deleted")
    await cluster.until_gone("evictions", "pod-2-cart", ns)
    assert await cluster.get("evictions", "pod-1-cart", ns), "one of its requests is still there"
    await vacate.intent("cart", "Deleted", requester=B)
    await cluster.until_gone("evictions", "pod-1-cart", ns)


async def test_a_plain_eviction_costs_three_writes_or_four_if_it_is_slow(
    vacate, cluster, ns, objects, sandbox
):
    async def cost(name, shutdown, milestone):
        """Tries again when a busy machine makes a step that should be quick take most of a second."""
        for number in range(10):
            pod = await cluster.pod(ns, f"{name}{number}", shutdown=shutdown)
            await vacate.evict(pod)
            row = await vacate.eviction(pod, state="Evicted")
            await objects.eviction(f"pod-1-{name_of(pod)}", EVICTED)
            if row[milestone] - row["created_at"] < timedelta(seconds=0.4):
                await vacate.settle()
                return writes(sandbox, ns, name_of(pod))
        raise AssertionError("no eviction was quick")

    three = ["create evictions", "create pods/eviction", "update evictions/status"]
    quick, slow = await asyncio.gather(cost("quick", 0, "finished_at"), cost("slow", 2, "called_at"))
    assert (quick, slow) == (three, [*three, "update evictions/status"])


async def test_our_fields_and_objects_are_put_back_also_after_an_outage(vacate, cluster, ns, objects):
    names = "edited", "deleted", "bare"
    for name in names:
        await vacate.evict(await cluster.pod(ns, name, annotations=responders(A)))
        await objects.eviction(f"pod-1-{name}", WAITING, "Active Inactive")
    await objects.respond("pod-1-edited", A, heartbeatTime=now(), message="mine")
    theirs = {"type": "Theirs", "status": "True", "reason": "Kept", "lastTransitionTime": now()}
    await objects.edit_status(
        "pod-1-edited", [{"op": "add", "path": "/status/conditions/-", "value": theirs}]
    )
    await cluster.patch("evictions", "pod-1-edited", {"metadata": {"labels": {"team": "shop"}}}, ns)
    before = {name: await cluster.get("evictions", f"pod-1-{name}", ns) for name in names}

    async def meddle():
        edits = {"conditions/1/status": "True", "requesters": [], "targetResponders/0/state": "Completed"}
        patch = [{"op": "replace", "path": f"/status/{path}", "value": v} for path, v in edits.items()]
        await objects.edit_status("pod-1-edited", patch)
        await cluster.patch(
            "evictions", "pod-1-edited", {"metadata": {"labels": {A: None, B: "requester"}}}, ns
        )
        await cluster.patch("evictions", "pod-1-bare", {"metadata": {"labels": None}}, ns)
        await cluster.delete("evictions", "pod-1-deleted", ns)

    async def assert_repaired():
        for name, old in before.items():
            labels = old["metadata"]["labels"]
            new = await objects.eviction(
                f"pod-1-{name}",
                conditions(old),
                "Active Inactive",
                lambda e, want=labels: e["metadata"].get("labels") == want,
            )
            assert new["status"]["requesters"] == old["status"]["requesters"]
            assert (new["metadata"]["uid"] == old["metadata"]["uid"]) == (name != "deleted")
            assert name == "deleted" or new["status"]["responders"] == old["status"]["responders"]
        assert len(await cluster.list("evictions", ns)) == len(names)

    await meddle()
    await assert_repaired()
    await vacate.stop()
    await meddle()
    await vacate.start()
    await assert_repaired()
    assert await vacate.value("SELECT count(*) FROM audit.evictions WHERE finished_at IS NULL") == 3


async def test_objects_whose_retention_ran_out_during_an_outage_are_collected(vacate, cluster, ns, objects):
    await vacate.evict(await guarded_pod(cluster, ns, "open"))
    await vacate.evict(await cluster.pod(ns, "over"))
    await objects.eviction("pod-1-over", EVICTED)
    await objects.eviction("pod-1-open", WAITING)
    await vacate.stop()
    vacate.configure(objectRetention="1s")
    await vacate.start()
    await cluster.until_gone("evictions", "pod-1-over", ns)
    assert [name_of(found) for found in await cluster.list("evictions", ns)] == ["pod-1-open"]
    await vacate.request("over", state="Evicted")


async def test_a_terminating_namespace_raises_no_alarm(vacate, cluster, ns, sandbox):
    pod = await cluster.pod(ns, "cart", annotations=responders(A))
    await cluster.delete("namespaces", ns)
    with capture_logs() as logs:
        await vacate.evict(pod)
        await eventually(lambda: "create evictions" in writes(sandbox, ns, "cart"))
        await cluster.delete("pods", "cart", ns)
        await vacate.eviction(pod, state="Evicted")
        await vacate.settle()
    assert [line for line in logs if line["log_level"] in ("warning", "error")] == []
    assert writes(sandbox, ns, "cart").count("create evictions") <= 4


async def test_without_the_crds_mode_none_works_and_mode_crd_says_how_to_install_them(
    install, other_cluster, sandbox
):
    ns = name_of(await other_cluster.namespace())
    vacate = await install(start=False)
    _, manifests, _ = await vacate.cli("crds")
    try:
        for plural in ("evictions", "evictionrequests"):
            await other_cluster.delete("customresourcedefinitions", f"{plural}.vacate.dev")
        for plural in ("evictions", "evictionrequests"):
            await other_cluster.until_gone("customresourcedefinitions", f"{plural}.vacate.dev")
        vacate.configure(clusters=[vacate.cluster_entry("cluster-2", mode="none")])
        await vacate.start()
        await vacate.evict(await other_cluster.pod(ns, "cart"), cluster="cluster-2")
        await vacate.request("cart", state="Evicted")
        await vacate.settle()
        assert writes(sandbox, ns, "cart", "cluster-2") == ["create pods/eviction"]

        await vacate.stop()
        vacate.configure(clusters=[vacate.cluster_entry("cluster-2")])
        await vacate.start(wait=False)
        error = (await vacate.until("SELECT * FROM vacate.clusters", state="Unreachable"))["error"]
        assert "CRDs are not installed; run `vacate crds | kubectl apply -f -`" in error
    finally:
        await kubectl(sandbox, "cluster-2", "apply", "-f", "-", stdin=manifests.encode())
    await Objects(other_cluster, ns).eviction("pod-1-cart", EVICTED)


async def test_responders_in_the_cluster_take_turns_with_one_on_kafka(vacate, cluster, ns, objects):
    pod = await cluster.pod(ns, "cart", annotations=responders(A, KAFKA, B, C))
    name = "pod-1-cart"

    async def refused(responder, how, why):
        before = await cluster.get("evictions", name, ns)
        with pytest.raises(ApiError, match=f"only the Active responder may change its entry.*{why}"):
            await objects.respond(name, responder, how, message="out of turn")
        assert await cluster.get("evictions", name, ns) == before

    async def take_turn(responder, how, turns):
        await objects.eviction(name, WAITING, turns)
        fields = {"heartbeatTime": now(), "message": f"by {how}"}
        await objects.respond(name, responder, how, **fields)
        await vacate.until(TURN, responder, state="Active", message=f"by {how}")
        assert await is_untouched(cluster, pod)
        return entry(await objects.respond(name, responder, how, **fields, completionTime=now()), responder)

    async with objects.checked():
        await vacate.evict(pod)
        await objects.eviction(name, turns="Active Inactive Inactive Inactive Inactive")
        await refused(B, "update", "has not come")
        written = [await take_turn(A, "patch", "Active Inactive Inactive Inactive Inactive")]

        await objects.eviction(name, turns="Completed Active Inactive Inactive Inactive")
        await refused(A, "patch", "is over")
        await refused(C, "apply", "has not come")
        with pytest.raises(ApiError, match="only a responder in targetResponders"):
            await objects.respond(name, "acme.io/stranger", heartbeatTime=now())
        eviction_id = (await vacate.eviction(pod))["id"]
        await vacate.progress(eviction_id, KAFKA, message="copying")
        await objects.eviction(name, check=lambda found: entry(found, KAFKA).get("message") == "copying")
        await vacate.progress(eviction_id, KAFKA, "Completed")

        written.append(await take_turn(B, "update", "Completed Completed Active Inactive Inactive"))
        written.append(await take_turn(C, "apply", "Completed Completed Completed Active Inactive"))
        found = await objects.eviction(name, EVICTED, " ".join(["Completed"] * 5))
    assert [entry(found, responder) for responder in (A, B, C)] == written
    assert await vacate.sql("SELECT * FROM audit.rejections") == []


async def test_a_turn_lasts_while_it_cannot_be_seen_and_while_there_are_heartbeats(
    install, cluster, ns, objects
):
    vacate = await install(heartbeatDeadline="3s")
    pod = await cluster.pod(ns, "cart", annotations=responders(A, B))
    quota = {"hard": {"count/evictions.vacate.dev": "0"}}
    await cluster.create("resourcequotas", {"metadata": {"name": "none"}, "spec": quota}, ns)
    await cluster.until("resourcequotas", "none", ns, lambda found: found["status"].get("used"))
    # The deadline, and the 2 s between a reconciler's reports, which an interruption waits for.
    heard = """SELECT state, caught_up_at - $2 > '5.2 s' AS long FROM audit.responder_turns, vacate.progress
               WHERE responder = $1"""

    await vacate.evict(pod)
    turn = await vacate.until(TURN, A, state="Active")
    await vacate.until(heard, A, turn["started_at"], long=True, state="Active")
    assert await cluster.list("evictions", ns) == []

    await cluster.delete("resourcequotas", "none", ns)
    await objects.eviction("pod-1-cart", turns="Active Inactive Inactive")
    since = await vacate.value("SELECT now()")
    while not (await vacate.sql(heard, A, since))[0]["long"]:
        await objects.respond("pod-1-cart", A, heartbeatTime=now())
        await asyncio.sleep(0.3)
    await vacate.until(TURN, A, state="Active")

    found = await objects.eviction("pod-1-cart", turns="Interrupted Active Inactive")
    assert "completionTime" not in entry(found, A)
    for time in ("0000-01-01T00:00:00Z", now().lower(), "2027-01-01T00:00:00+99:00"):
        with pytest.raises(ApiError, match="expectedCompletionTime"):
            await objects.respond("pod-1-cart", B, expectedCompletionTime=time)
    odd = {"message": "a\0b", "expectedCompletionTime": "2999-12-31T23:59:59.123456789-23:59"}
    await objects.respond("pod-1-cart", B, completionTime=now(), **odd)
    await objects.eviction("pod-1-cart", EVICTED, "Interrupted Completed Completed")


async def test_the_crds_refuse_invalid_objects(cluster, ns, objects):
    pod = {"metadata": {"name": "cart", "uid": "0b6f0000-0000-4000-8000-000000000000"}}
    faults = {
        "spec.target.pod.uid": {"uid": "not-a-uid"},
        "spec.target.pod: Required": {"target": {}},
        "spec.intent": {"intent": "Deleted"},
        "spec.requester": {"requester": "no-domain"},
        "reserved": {"requester": "drain.k8s.io/x"},
    }
    for cause, fields in faults.items():
        with pytest.raises(ApiError, match=cause):
            await objects.ask(pod, **fields)
    request = await objects.ask(pod)
    head = {"apiVersion": objects.version, "kind": "Eviction", "metadata": {"name": "cart"}}
    with pytest.raises(ApiError, match="spec: Required"):
        await cluster.request("POST", path_of("evictions", ns), head)
    await cluster.create("evictions", head | {"spec": {"target": request["spec"]["target"]}}, ns)
    other = {"target": {"pod": {"name": "other"}}}
    for resource, spec in [
        ("evictionrequests", {"requester": A}),
        ("evictionrequests", other),
        ("evictions", other),
    ]:
        with pytest.raises(ApiError, match="is immutable"):
            await cluster.patch(resource, "cart", {"spec": spec}, ns)
