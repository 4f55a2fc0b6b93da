"""Small questions and set-ups about pods that many tests share."""

from tests.support.waiting import eventually


def name_of(thing):
    return thing["metadata"]["name"]


async def is_untouched(cluster, pod):
    metadata = pod["metadata"]
    found = await cluster.get("pods", metadata["name"], metadata["namespace"])
    return (
        bool(found)
        and found["metadata"]["uid"] == metadata["uid"]
        and "deletionTimestamp" not in found["metadata"]
    )


async def guarded_pod(cluster, namespace, name, **template):
    """A pod under a budget of its own name that allows nothing, until `open_budget`."""
    pod = await cluster.pod(namespace, name, labels={"app": name}, **template)
    await cluster.pdb(namespace, name, minAvailable=1)
    return pod


async def open_budget(cluster, namespace, name):
    await cluster.patch("poddisruptionbudgets", name, {"spec": {"minAvailable": 0}}, namespace)
    await cluster.until(
        "poddisruptionbudgets", name, namespace, lambda pdb: pdb["status"]["observedGeneration"] > 1
    )


async def finish_shutdown(cluster, pod):
    """End a pod that was made with `shutdown="never"`."""
    await cluster.delete("pods", name_of(pod), pod["metadata"]["namespace"], gracePeriodSeconds=0)


async def terminating(cluster, namespace, count):
    """Wait until exactly so many of the namespace's pods are terminating, and return them."""

    async def found():
        pods = [
            pod for pod in await cluster.list("pods", namespace) if "deletionTimestamp" in pod["metadata"]
        ]
        assert len(pods) == count, [name_of(pod) for pod in pods]
        return [pods]

    return (await eventually(found))[0]


async def is_cordoned(cluster, node):
    return (await cluster.get("nodes", node))["spec"].get("unschedulable", False)
