"""drain, plan and release, run as a person would run them."""

import asyncio
import json
import signal
from datetime import UTC, datetime, timedelta

from tests.support.cluster import unique
from tests.support.waiting import eventually


async def make_pool(cluster, size, pool=None, **node):
    pool = pool or unique("pool")
    names = [f"{pool}-{n}" for n in range(size)]
    await asyncio.gather(*(cluster.node(name, {"pool": pool}, **node) for name in names))
    return pool, names


async def cordoned(cluster, pool):
    nodes = await cluster.list("nodes", labelSelector=f"pool={pool}")
    return sorted(node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable"))


async def test_d13_a_rolling_patch_outlives_its_terminal_with_never_more_than_two_out(
    vacate, cluster, ns, tmp_path
):
    pool, names = await make_pool(cluster, 6)
    await cluster.deployment(ns, "web", 6, node_selector={"pool": pool})
    out, most_out = set(), []

    async def watch():
        async for _, node in cluster.watch("nodes", labelSelector=f"pool={pool}"):
            (out.add if node["spec"].get("unschedulable") else out.discard)(node["metadata"]["name"])
            most_out.append(len(out))

    watching = asyncio.create_task(watch())
    await eventually(lambda: len(most_out) == 6)
    patched, gate = tmp_path / "patched", tmp_path / "gate"
    # Until the gate is there, the patch of any but the first two nodes lasts as long as vacate does.
    patch = f"""
        hang() {{ while kill -0 $PPID; do sleep 0.1; done; exit 1; }}
        case $1 in *-0|*-1) ;; *) test -e {gate} || hang;; esac
        echo "$VACATE_CLUSTER $2 $VACATE_NODE" >> {patched}"""
    command = "drain", "-l", f"pool={pool}", "--max-nodes", "2", "--exec", patch
    first = await vacate.spawn(*command)
    await eventually(lambda: first.log.read_text().count("running the command") == 4)
    rival, wider = await asyncio.gather(vacate.cli(*command), vacate.cli(*command[:4], "3"))
    assert rival[0] == 1 and "another `vacate drain --exec` is running" in rival[2]
    assert wider[0] == 1 and "a target cannot change" in wider[2]
    first.send_signal(signal.SIGHUP)
    await first.wait()
    assert await cordoned(cluster, pool) == names[2:4]

    gate.touch()
    code, text, err = await vacate.cli(*command)
    assert (code, err) == (0, "") and "Picked up" in text and "leaves out any that have joined since" in text
    assert sorted(patched.read_text().splitlines()) == [f"cluster-1 cluster-1 {name}" for name in names]
    await eventually(lambda: not out)
    watching.cancel()
    assert max(most_out) == 2
    assert await vacate.value("SELECT count(*) FROM audit.requests") == 1


async def test_a_drain_stands_until_released_is_amended_by_a_rerun_and_can_be_done_again(vacate, cluster, ns):
    pool, (node,) = await make_pool(cluster, 1)
    await cluster.pod(ns, "bare", node=node)
    held = await vacate.spawn("drain", f"node/{node}", "--ignore-daemonsets=true", "--grace-period=-1")
    await eventually(lambda: "--force lifts this" in held.log.read_text())
    held.send_signal(signal.SIGINT)
    assert await held.wait() == 130
    assert f"To withdraw it: vacate withdraw drain-{node}" in held.log.read_text()
    # A timeout may come before the drain has been picked up.
    for seconds in (1, 3, 9, 27):
        code, out, err = await vacate.cli("drain", node, "--timeout", f"{seconds}s")
        if "Picked up" in out:
            break
    assert code == 1 and f"vacate withdraw drain-{node}" in err
    assert await cordoned(cluster, pool) == [node]

    code, out, err = await vacate.cli("drain", node, "--force", "--exec", "echo no power; exit 3")
    assert code == 1 and "Amended" in out and f"{node} | no power" in out
    assert f"exited with 3 for {node}, which stays cordoned" in err

    # The release is still unread when the drain is asked for again.
    await vacate.stop()
    code, out, _ = await vacate.cli("release", node)
    assert code == 0 and "Queued" in out
    await cluster.pod(ns, "later", node=node)
    again = await vacate.spawn("drain", node, "--force", "-o", "json")
    await eventually(lambda: "behind or not running" in again.log.read_text())
    await vacate.start()
    code, text = await again.wait(), again.log.read_text()
    out = text[text.index("{") :]
    (result,) = json.loads(out)["requests"]
    assert (code, result["evicted"], result["nodes"][0]["state"]) == (0, 1, "SafeToPowerOff")
    assert await cluster.list("pods", ns) == []


async def test_a_rerun_fails_once_a_node_is_back_in_service_and_leaves_both_nodes_alone(vacate, cluster, ns):
    pool, (back, held) = await make_pool(cluster, 2)
    code, out, _ = await vacate.cli("drain", back, held, "--expires", "1h")
    assert code == 0 and f"{back}, {held}, until the drain expires at" in out
    assert "nothing to evict" in out and "no pod matched" not in out
    holder, stranger = await asyncio.gather(
        *(vacate.cli("pause", "--requester", who) for who in ("vacate.dev/cli", "vacate.dev/cil"))
    )
    assert holder[2] == "" and "is it spelt right?" in stranger[2]
    await vacate.cli("resume", "--requester", "vacate.dev/cli")
    assert (await vacate.cli("release", back, "--wait"))[0] == 0
    await cluster.pod(ns, "new", node=back)
    more = [], ["--no-wait"], ["--force"]
    for code, out, err in await asyncio.gather(*(vacate.cli("drain", back, held, *flags) for flags in more)):
        assert code == 1 and f"back in service: {back} in cluster-1." in err
        assert "Safe to power off" not in out and "--expires cannot change" in err
    assert await cordoned(cluster, pool) == [held]
    assert await cluster.get("pods", "new", ns)


async def test_progress_shows_what_a_responder_says(vacate, cluster, ns):
    _, (node,) = await make_pool(cluster, 1)
    pod = await cluster.pod(ns, "db", node=node, annotations={"vacate.dev/responders": "acme.io/backup=2000"})
    draining = await vacate.spawn("drain", node, "--force")
    eviction = await vacate.eviction(pod, blocker="Responder")
    for message in ("copied 1 of 2", "copied 2 of 2"):
        await vacate.progress(eviction["id"], "acme.io/backup", message=message)
        line = f"{node}: waits: Responder: acme.io/backup: {message} ({ns}/db"
        await eventually(lambda line=line: line in draining.log.read_text())
    await vacate.progress(eviction["id"], "acme.io/backup", "Completed")
    assert await draining.wait() == 0


async def test_a_node_that_two_drains_hold_is_released_by_the_one_that_is_named(vacate, cluster):
    pool, (node,) = await make_pool(cluster, 1)
    await asyncio.gather(*(vacate.cli("drain", node, "--name", name) for name in ("kernel", "disk")))
    code, _, err = await vacate.cli("release", node)
    assert code == 1 and "--requester vacate.dev/cli --name kernel" in err and "--name disk" in err
    code, _, err = await vacate.cli("release", node, "--name", "disk")
    assert code == 0 and f"{node} stays cordoned for kernel of vacate.dev/cli" in err
    assert await cordoned(cluster, pool) == [node]


async def test_a_node_that_was_uncordoned_while_no_reconciler_ran_is_not_called_safe(install, cluster):
    vacate = await install(start=False)
    await vacate.spawn("run", "projector")
    reconciler = await vacate.spawn("run", "reconciler")
    _, (node,) = await make_pool(cluster, 1)
    assert (await vacate.cli("drain", node))[0] == 0
    reconciler.kill()
    await cluster.patch("nodes", node, {"spec": {"unschedulable": None}})
    again = await vacate.spawn("drain", node)
    await eventually(lambda: "no reconciler is running" in again.log.read_text())
    await vacate.spawn("run", "reconciler")
    assert await again.wait() == 1
    assert f"back in service: {node}" in again.log.read_text()


async def test_a_drain_with_a_pod_left_is_tried_again_without_uncordoning_a_safe_node(vacate, cluster, ns):
    _, (stuck, safe) = await make_pool(cluster, 2)
    await cluster.deployment(ns, "pinned", pod_spec={"nodeName": stuck})
    assert (await vacate.cli("drain", stuck, safe))[0] == 1
    version = (await cluster.get("nodes", safe))["metadata"]["resourceVersion"]
    code, _, err = await vacate.cli("drain", stuck, safe)
    assert code == 1 and f"beside this drain: vacate drain {stuck}" in err
    assert (await vacate.cli("drain", stuck))[0] == 1

    (pinned,) = await cluster.list("replicasets", ns)
    await cluster.delete("deployments", "pinned", ns, propagationPolicy="Orphan")
    await cluster.until_gone("deployments", "pinned", ns)
    await cluster.delete("replicasets", pinned["metadata"]["name"], ns, propagationPolicy="Orphan")
    await cluster.until_gone("replicasets", pinned["metadata"]["name"], ns)
    code, out, _ = await vacate.cli("drain", stuck, "--force")
    assert code == 0 and "Retried" in out
    assert (await vacate.cli("drain", stuck, safe))[0] == 0
    assert (await cluster.get("nodes", safe))["metadata"]["resourceVersion"] == version


async def test_clusters_are_chosen_by_label_and_only_safe_nodes_count_and_d14(
    install, cluster, other_cluster
):
    vacate = await install(start=False)
    vacate.configure(clusters=[vacate.cluster_entry(f"cluster-{n}", labels={"region": "eu"}) for n in (1, 2)])
    await vacate.start()
    pool, (node,) = await make_pool(cluster, 1)
    await make_pool(other_cluster, 1, pool)
    spec = {"attacher": "csi.acme.io", "nodeName": node, "source": {"persistentVolumeName": "data"}}
    await other_cluster.create(
        "storage.k8s.io/v1/volumeattachments", {"metadata": {"name": pool}, "spec": spec}
    )

    everywhere = "drain", "--cluster-selector", "region=eu", "-l"
    code, _, err = await vacate.cli(*everywhere, f"pol={pool}")
    assert code == 1 and "no node matches" in err
    assert await cordoned(cluster, pool) == await cordoned(other_cluster, pool) == []

    # One cluster gets through its part, and the rerun must not drain that one again.
    first = await vacate.spawn(*everywhere, f"pool={pool}", "--exec", "true")
    await eventually(lambda: f"cluster-1 {node}: Released" in first.log.read_text())
    assert f"cluster-1 {node}: running the command" in first.log.read_text()
    first.kill()
    await first.wait()
    second = await vacate.spawn(*everywhere, f"pool={pool}")
    await eventually(lambda: f"cluster-2 {node}: Empty: Volume" in second.log.read_text())
    assert await cordoned(cluster, pool) == []
    assert (await vacate.cli("release", node, "--cluster", "cluster-2", "--wait"))[0] == 0
    assert await cordoned(other_cluster, pool) == []
    assert await second.wait() == 1
    verdict = second.log.read_text().splitlines()[-1]
    assert (
        verdict == f"vacate: {node} in cluster-2 is not safe to power off: it was Released before it was safe"
    )


async def test_d11_a_plan_places_one_pod_and_explains_nine_and_says_what_each_waits_for(install, cluster, ns):
    day = f"{datetime.now(UTC) + timedelta(days=3):%a}"
    window = {"days": [day], "start": "01:00", "end": "05:00", "timeZone": "UTC"}
    vacate = await install(
        start=False, budgets=[{"name": "nights", "podSelector": "app=db", "windows": [window]}]
    )
    pool, (node,) = await make_pool(cluster, 1)
    here = {"node_selector": {"pool": pool}}
    sized = {"containers": [{"name": "main", "image": "pause", "resources": {"requests": {"cpu": "1"}}}]}
    await asyncio.gather(
        cluster.deployment(ns, "web", 10, pod_spec=sized, **here),
        cluster.deployment(ns, "db", annotations={"vacate.dev/responders": "acme.io/backup=20000"}, **here),
        cluster.daemonset(ns, "agent", **here),
        cluster.pod(ns, "bare", node=node, spec={"volumes": [{"name": "scratch", "emptyDir": {}}]}),
    )
    await cluster.pdb(ns, "db")
    spare = (await cluster.node(labels={"pool": pool}, cpu="1500m"))["metadata"]["name"]
    await cluster.patch("nodes", spare, {"spec": {"taints": None}})
    await cluster.until("deployments", "web", ns, lambda web: web["status"].get("availableReplicas") == 10)

    code, out, err = await vacate.cli("plan", node, "-o", "json")
    assert (code, err) == (0, "")
    pods = {}
    for pod in json.loads(out)["pods"]:
        pods.setdefault(pod["name"].split("-")[0], []).append(pod)
    assert [pod["fitsOn"] for pod in pods["web"] if pod["fits"]] == [spare]
    assert sum("insufficient cpu" in pod["whyNoFit"] for pod in pods["web"] if not pod["fits"]) == 9
    assert [pod["verdict"] for pod in pods["web"]] == ["moves"] * 2 + ["waits"] * 8
    waits = [(blocker["kind"], blocker["waitingHelps"]) for blocker in pods["db"][0]["blockers"]]
    assert waits == [("Window", True), ("Responder", True), ("DisruptionBudget", False)]
    assert [blocker["liftedBy"] for blocker in pods["bare"][0]["blockers"]] == [
        "--force",
        "--delete-emptydir-data",
    ]
    assert (pods["bare"][0]["verdict"], pods["agent"][0]["verdict"]) == ("held", "stays")

    await vacate.sql(
        "INSERT INTO vacate.controls (scope, name, by, reason, paused) VALUES ('fleet', '', 'me', '', true)"
    )
    code, out, _ = await vacate.cli("drain", "--dry-run", node, "--force", "--delete-emptydir-data")
    assert code == 0 and f"{ns}/bare waits, and nothing replaces it" in out and "paused by me" in out
    assert await vacate.records(vacate.topics.intents) == []
    assert await cordoned(cluster, pool) == []
