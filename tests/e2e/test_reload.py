"""A running `vacate run` follows its file."""

import json
import signal
from itertools import count

from tests.support.installation import pod_target
from tests.support.pods import is_untouched, name_of
from tests.support.waiting import eventually
from vacate.client.setup import migrate

LEASES = "SELECT name, epoch FROM vacate.leases WHERE expires_at > now()"


async def test_budgets_clusters_and_grants_follow_a_config_map(install, cluster, other_cluster, ns, tmp_path):
    def rate(evictions):
        return [{"name": "slow", "rate": {"evictions": evictions, "per": "1h"}}]

    vacate, versions = await install(start=False, budgets=rate(1)), count()
    mount = tmp_path / "mount"

    def publish(content=None, **keys):
        """As the kubelet does: the file is a link through `..data`, which is swapped."""
        vacate.configure(**keys)
        folder = mount / f"..{next(versions)}"
        folder.mkdir(parents=True)
        (folder / "vacate.yaml").write_text(content or vacate.config.read_text())
        (mount / "..new").symlink_to(folder.name)
        (mount / "..new").replace(mount / "..data")

    def logged(text):
        assert process.returncode is None, process.log.read_text()
        return [json.loads(line) for line in process.log.read_text().splitlines() if text in line]

    async def leases():
        return {row["name"]: row["epoch"] for row in await vacate.sql(LEASES)}

    publish(budgets=rate(1))
    (mount / "vacate.yaml").symlink_to("..data/vacate.yaml")
    process = await vacate.spawn("run", "--config", str(mount / "vacate.yaml"))
    pods = [await cluster.pod(ns, f"pod-{number}") for number in range(3)]
    await other_cluster.namespace(ns)
    far = await other_cluster.pod(ns, "far", annotations={"vacate.dev/responders": "vacate.dev/surge=9000"})
    await vacate.until_up()
    before = await leases()
    await vacate.evict(pods[0])
    await vacate.eviction(pods[0], state="Evicted")
    for pod in pods[1:]:
        await vacate.evict(pod)
        await vacate.eviction(pod, blocker="Rate")

    publish("budgets: [{name: slow, maxInFlite: 5}]")
    await eventually(lambda: logged("maxInFlite: unknown key"))
    publish(clusters=[vacate.cluster_entry(), vacate.cluster_entry("cluster-2", context="typo")])
    await eventually(lambda: logged("cluster-2: cannot load its credentials"))
    assert await is_untouched(cluster, pods[1])

    both = [vacate.cluster_entry(labels={"region": "eu"}), vacate.cluster_entry("cluster-2")]
    shop = {"name": "shop", "requesters": ["shop.io/*"], "clusters": ["*"], "namespaces": [ns]}
    budgets = [rate(2)[0] | {"clusterSelector": "region=eu"}]
    publish(clusters=both, budgets=budgets, kafka={"grants": [shop]}, monitoring={"listen": "localhost:0"})
    await eventually(lambda: logged("intents.shop does not exist"))
    await migrate(vacate.settings)
    process.send_signal(signal.SIGHUP)
    await vacate.eviction(pods[1], state="Evicted")
    asked = vacate.intent_event("far", cluster="cluster-2", requester="shop.io/a", target=pod_target(far))
    await vacate.produce(asked, topic=vacate.topics.granted("shop"))
    gone = await vacate.eviction(far, state="Evicted")
    turn = "SELECT state FROM audit.responder_turns WHERE eviction_id = $1 AND responder = 'vacate.dev/surge'"
    assert await vacate.value(turn, gone["id"]) == "Completed"
    # The eviction from before the reload still counts.
    await vacate.request(name_of(pods[2]), state="Waiting")
    assert logged("until a restart")[0]["keys"] == ["monitoring"]

    publish(clusters=both[:1], budgets=budgets, kafka={"grants": [shop]})

    async def has_let_go():
        return await leases() == before

    await eventually(has_let_go)
    assert [line["cluster"] for line in logged('"watching"')] == ["cluster-1", "cluster-2"]
    assert await is_untouched(cluster, pods[2])
    reloads = len(logged("reloaded the configuration"))
    process.send_signal(signal.SIGHUP)
    await eventually(lambda: logged("reloaded the configuration")[reloads:])
    process.terminate()
    assert await process.wait() == 0
