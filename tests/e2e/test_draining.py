"""Drains and selectors, sent as intents."""

import asyncio
import signal
from datetime import UTC, datetime, timedelta

from tests.support.cluster import unique
from tests.support.pods import (
    finish_shutdown,
    guarded_pod,
    is_cordoned,
    is_untouched,
    name_of,
    open_budget,
    terminating,
)

FORCE = ["Unmanaged"]


async def new_node(cluster, pool, **options):
    return name_of(await cluster.node(labels={"pool": pool}, **options))


def nodes(*names, **options):
    return {"nodes": {"names": list(names)} | options}


async def test_a_drain_takes_what_it_may_holds_the_rest_and_keeps_its_cordon_until_released(
    vacate, cluster, ns
):
    node = await new_node(cluster, ns)
    await cluster.daemonset(ns, "agent", node_selector={"pool": ns})
    await cluster.deployment(ns, "web", 1, node_selector={"pool": ns})
    await cluster.deployment(
        ns, "cache", 1, node_selector={"pool": ns}, pod_spec={"volumes": [{"name": "data", "emptyDir": {}}]}
    )
    await cluster.pod(ns, "bare", node)
    await cluster.pod(
        ns, "safe", node, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    )
    await cluster.pod(ns, "skipped", node, labels={"cluster.x-k8s.io/drain": "skip"})
    await cluster.pod(ns, "static", node, annotations={"kubernetes.io/config.mirror": "hash"})
    await new_node(cluster, ns)

    await vacate.intent("drain", target=nodes(node))
    outcomes = """SELECT array_agg(split_part(pod, '-', 1) || ' ' || coalesce(blocker, state) ORDER BY pod)
                  AS pods
                  FROM audit.evictions"""
    await vacate.until(outcomes, pods=["bare Unmanaged", "cache LocalStorage", "safe Evicted", "web Evicted"])
    await vacate.node(node, state="Draining")
    await cluster.pod(ns, "late", node)
    await vacate.intent("drain", target=nodes(node), override=["Unmanaged", "LocalStorage"])
    await vacate.node(node, state="SafeToPowerOff")
    await vacate.request("drain", state="Evicted", pods=5)
    left = await cluster.list("pods", ns, fieldSelector=f"spec.nodeName={node}")
    assert sorted(name_of(pod).split("-")[0] for pod in left) == ["agent", "skipped", "static"]
    used = await vacate.sql(
        """SELECT data -> 'overrides' AS used
           FROM audit.events WHERE type LIKE '%called%' AND data ? 'overrides'"""
    )
    assert sorted(row["used"] for row in used) == [["LocalStorage"], ["Unmanaged"], ["Unmanaged"]]
    assert await is_cordoned(cluster, node)

    visitor = await cluster.pod(ns, "visitor", node)
    await vacate.node(node, state="Draining", blocker="PodRemains")
    assert await is_untouched(cluster, visitor)
    await vacate.intent("drain", "Released", nodes=[node])
    await vacate.node(node, state="Released", out_of_service=False)
    assert not await is_cordoned(cluster, node)


async def test_critical_pods_go_last(vacate, cluster, ns):
    node = await new_node(cluster, ns)
    critical = await cluster.pod(
        ns, "a-critical", node, spec={"priorityClassName": "system-cluster-critical"}
    )
    ordinary = await cluster.pod(ns, "ordinary", node, shutdown="never")
    await vacate.intent("drain", target=nodes(node), override=FORCE)
    await vacate.eviction(ordinary, blocker="Terminating")
    await vacate.eviction(critical, blocker="CriticalLast")
    await finish_shutdown(cluster, ordinary)
    await vacate.node(node, state="SafeToPowerOff")


async def test_a_pod_that_keeps_coming_back_fails_the_drain_after_a_few_tries(vacate, cluster, ns):
    node = await new_node(cluster, ns)
    await cluster.deployment(
        ns, "stubborn", node_selector={"pool": ns}, pod_spec={"tolerations": [{"operator": "Exists"}]}
    )
    await vacate.intent("drain", target=nodes(node))
    failed = await vacate.request("drain", state="Failed")
    assert "keeps coming back" in failed["message"] and failed["evicted"] == 6
    await vacate.node(node, state="Draining", blocker="PodRemains")


async def test_a_pods_target_takes_what_matched_then_and_never_a_replacement(vacate, cluster, ns):
    await new_node(cluster, ns)
    for name in ("web", "api", "other"):
        await cluster.deployment(ns, name, 2, node_selector={"pool": ns})
    await vacate.intent(
        "by-label", target={"pods": {"namespace": ns, "selector": {"matchLabels": {"app": "web"}}}}
    )
    await vacate.intent(
        "by-owner", target={"pods": {"namespace": ns, "owner": {"kind": "Deployment", "name": "api"}}}
    )
    await vacate.intent("nothing", target={"pods": {"namespace": ns, "selector": "app=none"}})
    for name, pods in (("by-label", 2), ("by-owner", 2), ("nothing", 0)):
        await vacate.request(name, state="Evicted", pods=pods)
    await vacate.until(
        "SELECT count(*) AS pods, count(DISTINCT replacement_pod) AS replaced FROM audit.evictions",
        pods=4,
        replaced=4,
    )


async def test_a_runtime_is_retired_and_a_pod_whose_class_is_gone_is_held(vacate, cluster, ns):
    classes, kept, gone = "node.k8s.io/v1/runtimeclasses", unique("kept"), unique("gone")
    pods = {}
    for name in (kept, gone):
        await cluster.create(classes, {"metadata": {"name": name}, "handler": "runsc"})
        pods[name] = await cluster.pod(ns, spec={"runtimeClassName": name})
    plain = await cluster.pod(ns)
    await cluster.delete(classes, gone)
    for name in (kept, gone):
        await vacate.intent(name, target={"pods": {"runtimeClassName": name}}, override=FORCE)
    await vacate.eviction(pods[kept], state="Evicted")
    await vacate.eviction(pods[gone], blocker="RuntimeClassGone")
    await cluster.create(classes, {"metadata": {"name": gone}, "handler": "runc"})
    await vacate.eviction(pods[gone], state="Evicted")
    assert await is_untouched(cluster, plain)


async def test_a_named_node_is_awaited_and_one_that_is_deleted_is_gone(vacate, cluster, ns):
    name = unique("node")
    await vacate.intent("drain", target=nodes(name))
    await vacate.request("drain", blocker="NodeMissing")
    await cluster.node(name)
    await vacate.node(name, state="SafeToPowerOff")
    await cluster.delete("nodes", name)
    await vacate.node(name, state="Gone", out_of_service=False)


async def test_a_released_node_counts_until_it_is_ready_and_an_uncordon_by_hand_releases(vacate, cluster, ns):
    first, second = sorted([await new_node(cluster, ns) for _ in range(2)])
    await vacate.intent("roll", target={"nodes": {"selector": f"pool={ns}", "maxNodes": 1}})
    await vacate.node(first, state="SafeToPowerOff")
    ready = lambda value: {"status": {"conditions": [{"type": "Ready", "status": value}]}}  # noqa: E731
    await cluster.patch("nodes", first, ready("False"), subresource="status")
    await cluster.patch("nodes", first, {"spec": {"unschedulable": None}})
    await vacate.node(first, state="Released", blocker="NodeNotReady")
    await vacate.node(second, state="Waiting", blocker="NodeLimit")
    assert not await is_cordoned(cluster, first) and not await is_cordoned(cluster, second)
    await cluster.patch("nodes", first, ready("True"), subresource="status")
    await vacate.node(second, state="SafeToPowerOff")
    await vacate.request("roll", state="Evicted")


async def test_d1_a_lone_replica_under_min_available_says_that_waiting_will_not_help(vacate, cluster, ns):
    node = await new_node(cluster, ns)
    await cluster.deployment(ns, "solo", node_selector={"pool": ns})
    await cluster.pdb(ns, "solo", minAvailable=1)
    await vacate.intent("drain", target=nodes(node))
    blocked = await vacate.until(
        "SELECT * FROM audit.evictions", blocker="DisruptionBudget", waiting_helps=False
    )
    assert f"{ns}/solo" in blocked["blocker_detail"]


async def test_d2_a_cordon_is_lifted_after_a_kill_and_a_withdrawal(install, cluster, ns):
    vacate = await install(start=False)
    process = await vacate.spawn("run", "projector", "reconciler")
    node = await new_node(cluster, ns)
    pod = await guarded_pod(cluster, ns, "cart", node=node)
    await vacate.intent("drain", target=nodes(node), override=FORCE)
    await cluster.until("nodes", node, None, lambda found: found["spec"].get("unschedulable"))
    process.send_signal(signal.SIGKILL)
    await process.wait()
    await vacate.intent("drain", "Withdrawn")
    await vacate.start()
    await vacate.request("drain", state="Canceled")
    await vacate.node(node, state="Released", out_of_service=False)
    assert not await is_cordoned(cluster, node) and await is_untouched(cluster, pod)


async def test_d3_an_admins_cordon_stays_and_ours_goes_with_its_last_holder(vacate, cluster, ns):
    admins, ours = await new_node(cluster, ns, spec={"unschedulable": True}), await new_node(cluster, ns)
    out = """SELECT count(*) FILTER (WHERE state = 'SafeToPowerOff') AS safe,
                    count(*) FILTER (WHERE out_of_service) AS out
             FROM audit.nodes"""
    for requester in ("acme.io/a", "acme.io/b"):
        await vacate.intent("drain", requester=requester, target=nodes(admins, ours))
    await vacate.until(out, safe=4)
    await vacate.intent("drain", "Withdrawn", requester="acme.io/a")
    await vacate.until(out, out=2)
    assert await is_cordoned(cluster, ours)
    await vacate.intent("drain", "Deleted", requester="acme.io/b")
    await vacate.until(out, out=0)
    assert await is_cordoned(cluster, admins) and not await is_cordoned(cluster, ours)


async def test_d4_every_opt_out_holds_also_when_added_after_admission(vacate, cluster, ns):
    node = await new_node(cluster, ns)
    opt_outs = {
        "karpenter": ("annotations", "karpenter.sh/do-not-disrupt", "true"),
        "timed": ("annotations", "karpenter.sh/do-not-disrupt", "1h"),
        "autoscaler": ("annotations", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        "completion": ("annotations", "cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion"),
        "skip": ("labels", "cluster.x-k8s.io/drain", "skip"),
        "wait": ("labels", "cluster.x-k8s.io/drain", "wait-completed"),
    }
    pods = {name: await cluster.pod(ns, name, labels={"app": "all"}) for name in opt_outs}
    pods["node"] = await cluster.pod(ns, "node", node, labels={"app": "all"})
    await cluster.pdb(ns, "all", minAvailable=100)
    for pod in pods.values():
        await vacate.evict(pod)
    await vacate.until(
        "SELECT count(*) FROM audit.evictions WHERE blocker = 'DisruptionBudget' AND state = 'Active'",
        count=7,
    )

    for name, (part, key, value) in opt_outs.items():
        await cluster.patch("pods", name, {"metadata": {part: {key: value}}}, ns)
    await cluster.patch("nodes", node, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
    await open_budget(cluster, ns, "all")
    for name, pod in pods.items():
        held = await vacate.eviction(pod, blocker="OptOut")
        assert opt_outs.get(name, opt_outs["karpenter"])[1] in held["blocker_detail"]
    await vacate.settle()
    assert all([await is_untouched(cluster, pod) for pod in pods.values()])

    await vacate.evict(pods["karpenter"], override=["OptOut"])
    await cluster.patch(
        "pods", "timed", {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "5s"}}}, ns
    )
    await cluster.patch("pods", "wait", {"status": {"phase": "Succeeded"}}, ns, "status")
    for name in ("karpenter", "timed", "wait"):
        await vacate.eviction(pods[name], state="Evicted")


async def test_d5_an_unreachable_node_leaves_termination_unconfirmed_until_overridden(vacate, cluster, ns):
    node = await new_node(cluster, ns)
    pod = await cluster.pod(ns, node=node, shutdown="never")
    await cluster.patch(
        "nodes",
        node,
        {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
        subresource="status",
    )
    await vacate.intent("drain", target=nodes(node), override=FORCE)
    await vacate.eviction(pod, state="Active", blocker="TerminationUnconfirmed")
    await vacate.intent("drain", target=nodes(node), override=[*FORCE, "Unconfirmed"])
    await vacate.eviction(pod, state="Failed")
    await vacate.request("drain", state="Failed")
    await vacate.node(node, state="Draining")
    assert await vacate.value(
        "SELECT data -> 'overrides' FROM audit.events WHERE type LIKE '%eviction.finished%'"
    ) == ["Unconfirmed"]


async def test_d6_a_node_with_a_volume_attached_is_empty_but_not_safe(vacate, cluster, ns):
    node, attachments = await new_node(cluster, ns), "storage.k8s.io/v1/volumeattachments"
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": f"{ns}-stays",
    }
    await cluster.create("persistentvolumeclaims", {"metadata": {"name": "logs"}, "spec": claim}, ns)
    volumes = [{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]
    await cluster.pod(ns, node=node, labels={"cluster.x-k8s.io/drain": "skip"}, spec={"volumes": volumes})
    for volume in (f"{ns}-stays", f"{ns}-goes"):
        spec = {"attacher": "csi.example", "nodeName": node, "source": {"persistentVolumeName": volume}}
        await cluster.create(attachments, {"metadata": {"name": volume}, "spec": spec})
    await vacate.intent("drain", target=nodes(node))
    assert (
        f"{ns}-goes" in (await vacate.node(node, state="Empty", blocker="VolumeAttached"))["blocker_detail"]
    )
    await cluster.delete(attachments, f"{ns}-goes")
    await vacate.node(node, state="SafeToPowerOff")


async def test_d12_a_deadline_passes_full_budgets_and_a_silent_responder_or_is_recorded_as_missed(
    install, cluster, ns
):
    vacate = await install(budgets=[{"name": "fleet", "maxInFlight": 1, "maxNodes": 0}])
    await vacate.evict(await cluster.pod(ns, "hog", shutdown="never"))
    await terminating(cluster, ns, 1)
    node = await new_node(cluster, ns)
    pod, guarded = await asyncio.gather(
        cluster.pod(ns, "spot", node, annotations={"vacate.dev/responders": "acme.io/silent=1000"}),
        guarded_pod(cluster, ns, "guarded", node=node),
    )
    deadline = datetime.now(UTC) + timedelta(seconds=16)
    await vacate.intent("spot", target=nodes(node), override=FORCE, deadline=deadline.isoformat())

    evicted = await vacate.eviction(pod, state="Evicted")
    await vacate.until(
        "SELECT state FROM audit.responder_turns WHERE responder = 'acme.io/silent'", state="Interrupted"
    )
    called = await vacate.value(
        "SELECT data FROM audit.events WHERE eviction_id = $1 AND type LIKE '%called%'", evicted["id"]
    )
    assert evicted["called_at"] + timedelta(seconds=called["gracePeriodSeconds"]) <= deadline
    await vacate.request("spot", deadline_missed=True, state="Active")
    assert await is_untouched(cluster, guarded)


async def test_d14_an_empty_or_misspelt_selector_cordons_nothing(vacate, cluster, ns):
    node = await new_node(cluster, ns)
    for target in (
        {"selector": {}},
        {"selector": ""},
        {"selector": {"matchLabel": {"pool": ns}}},
        {"selectr": "a=b"},
        {},
    ):
        await vacate.intent("drain", target={"nodes": target})
    await vacate.until("SELECT count(*) FROM audit.rejections WHERE error LIKE 'data.target.nodes%'", count=5)
    assert not await is_cordoned(cluster, node) and not await vacate.sql("SELECT * FROM audit.requests")
