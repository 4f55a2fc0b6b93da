import contextlib
import time

from tests.support.cluster import is_ready, pod_template
from tests.support.waiting import eventually


async def kubelet_caught_up(admin, space):
    """The kubelet works in order, so by the time a later pod has come and gone it has seen the earlier."""
    name = (await admin.pod(space))["metadata"]["name"]
    await admin.delete("pods", name, space)
    await admin.until_gone("pods", name, space)


def annotated(kind, value):
    return {"metadata": {"annotations": {f"sandbox.vacate.dev/{kind}-seconds": value}}}


async def test_a_bound_pod_runs_and_is_removed_when_deleted(admin, space):
    await admin.pod(space, "cart", wait=False)
    async with contextlib.aclosing(admin.watch("pods", space)) as events:
        async for kind, pod in events:
            if kind == "DELETED":
                break
            if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]:
                await admin.delete("pods", "cart", space)
    assert kind == "DELETED"
    assert pod["status"]["phase"] == "Running"
    assert [container["ready"] for container in pod["status"]["containerStatuses"]] == [True]


async def test_startup_and_shutdown_take_no_less_than_their_annotations_say(admin, space):
    began = time.monotonic()
    await admin.pod(space, "slow", startup=0.5, shutdown=0.5)
    await admin.until("pods", "slow", space, is_ready)
    ready = time.monotonic()
    await admin.delete("pods", "slow", space)
    await admin.until_gone("pods", "slow", space)
    assert ready - began >= 0.49
    assert time.monotonic() - ready >= 0.49


async def test_pods_that_never_start_stay_pending_but_can_be_deleted(admin, space):
    names = ["never", "soon", "nan"]
    for name in names:
        await admin.pod(space, name, startup=name)
    await kubelet_caught_up(admin, space)
    assert [pod["status"]["phase"] for pod in await admin.list("pods", space)] == ["Pending"] * 3
    for name in names:
        await admin.delete("pods", name, space)
        await admin.until_gone("pods", name, space)


async def test_a_pod_that_never_shuts_down_stays_until_its_annotation_changes(admin, space):
    await admin.pod(space, "stuck", shutdown="never")
    await admin.delete("pods", "stuck", space)
    await kubelet_caught_up(admin, space)
    assert (await admin.get("pods", "stuck", space))["metadata"]["deletionTimestamp"]
    await admin.patch("pods", "stuck", annotated("shutdown", "0"), space)
    await admin.until_gone("pods", "stuck", space)


async def test_a_status_that_someone_else_wrote_is_left_alone(admin, space):
    unready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    statuses = {"done": {"phase": "Succeeded"}, "failed": {"phase": "Failed"}, "unready": unready}
    for name, status in statuses.items():
        await admin.pod(space, name, startup="never")
        await admin.patch("pods", name, {"status": status}, space, "status")
        await admin.patch("pods", name, annotated("startup", "0"), space)
    await kubelet_caught_up(admin, space)
    pods = await admin.list("pods", space)
    assert [pod["status"]["phase"] for pod in pods] == ["Succeeded", "Failed", "Running"]
    assert not any(is_ready(pod) for pod in pods)


async def test_a_pod_is_not_removed_in_place_of_an_earlier_one_of_its_name(admin, space):
    await admin.pod(space, "cart", shutdown=0.5)
    await admin.delete("pods", "cart", space)
    await admin.delete("pods", "cart", space, gracePeriodSeconds=0)
    successor = await admin.pod(space, "cart")
    await admin.pod(space, "clock", startup=0.7)
    await admin.until("pods", "clock", space, is_ready)
    assert await admin.get("pods", "cart", space) == successor


async def test_a_finalizer_keeps_its_pod(admin, space):
    await admin.pod(space, "held", metadata={"finalizers": ["example.com/hold"]})
    await admin.delete("pods", "held", space)
    await admin.until("pods", "held", space, lambda pod: pod["metadata"]["deletionGracePeriodSeconds"] == 0)
    pod = await admin.get("pods", "held", space)
    assert pod["status"]["phase"] == "Running"
    await admin.patch("pods", "held", {"metadata": {"finalizers": None}}, space)
    await admin.until_gone("pods", "held", space)


async def test_a_job_that_waits_for_its_pods_to_end_lets_a_deleted_one_go(admin, space):
    template = pod_template(spec={"restartPolicy": "Never", "nodeName": "nowhere"})
    spec = {"template": template, "podReplacementPolicy": "Failed"}
    await admin.create("jobs", {"metadata": {"name": "report"}, "spec": spec}, space)
    name = (await eventually(lambda: admin.list("pods", space)))[0]["metadata"]["name"]
    await admin.until("pods", name, space, is_ready)
    await admin.delete("pods", name, space)
    await admin.until_gone("pods", name, space)
