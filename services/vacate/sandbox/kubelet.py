"""The sandbox's one stand-in: what kubelets would tell the API server about their pods. Nothing is run."""

import asyncio
import math
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import aiohttp
import msgspec
import uvloop

from vacate.sandbox.endpoint import Endpoint
from vacate.text import stamp

_WRITERS = 64
_RETRY_SECONDS = 0.25
_BOUND_PODS = {"fieldSelector": "spec.nodeName!="}
# Answers to writes go unread, and this is the cheapest kind for the API server to give.
_CHEAP_ANSWER = {"Accept": "application/vnd.kubernetes.protobuf"}
_JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_LASTING_CONDITIONS = ("PodScheduled", "Initialized")
_CONDITIONS = (*_LASTING_CONDITIONS, "PodReadyToStartContainers", "ContainersReady", "Ready")


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class _Container(msgspec.Struct):
    name: str
    image: str = ""


class _Spec(msgspec.Struct):
    containers: list[_Container] = []


class _Status(msgspec.Struct):
    phase: str = ""
    conditions: list[dict[str, Any]] = []


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def must_be_seen_to_end(self) -> bool:
        """A Job may wait for the last phase. Other pods save the write."""
        return _JOB_FINALIZER in self.metadata.finalizers and self.status.phase not in ("Succeeded", "Failed")


class _PodList(msgspec.Struct):
    metadata: _Metadata
    items: list[_Pod]


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Step(NamedTuple):
    kind: Literal["startup", "shutdown"]
    delay: float


@dataclass
class _Chore:
    step: _Step
    pod: _Pod


def _next_step(pod: _Pod) -> _Step | None:
    metadata = pod.metadata
    kind: Literal["startup", "shutdown"]
    if metadata.deletion_timestamp:
        if (
            metadata.finalizers
            and metadata.deletion_grace_period_seconds == 0
            and not pod.must_be_seen_to_end
        ):
            return None  # Our part is done.
        kind = "shutdown"
    elif pod.status.phase == "Pending":  # Any later status is its writer's to keep.
        kind = "startup"
    else:
        return None
    text = metadata.annotations.get(f"sandbox.vacate.dev/{kind}-seconds", "0")
    try:
        delay = float(text)
    except ValueError:
        if text != "never":
            print(f"{metadata.namespace}/{metadata.name}: {kind}-seconds {text!r} is taken as 'never'")
        return None
    return _Step(kind, delay) if math.isfinite(delay) else None


def _status(pod: _Pod, running: bool) -> dict[str, Any]:
    now = stamp(datetime.now(UTC))
    others = [condition for condition in pod.status.conditions if condition["type"] not in _CONDITIONS]
    ours = [
        {"type": name, "status": str(running or name in _LASTING_CONDITIONS), "lastTransitionTime": now}
        for name in _CONDITIONS
    ]
    # 143 is how a process ends on SIGTERM.
    state = (
        {"running": {"startedAt": now}} if running else {"terminated": {"exitCode": 143, "finishedAt": now}}
    )
    container = {"ready": running, "started": running, "state": state}
    return ({"phase": "Running", "startTime": now} if running else {"phase": "Failed"}) | {
        "conditions": ours + others,
        "containerStatuses": [{"name": c.name, "image": c.image, **container} for c in pod.spec.containers],
    }


class _Kubelet:
    """Serves every node of one cluster."""

    def __init__(self, cluster: str, session: aiohttp.ClientSession) -> None:
        self._cluster = cluster
        self._session = session
        self._chores: dict[str, _Chore] = {}
        self._due: asyncio.Queue[_Chore] = asyncio.Queue()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WRITERS):
                tasks.create_task(self._write())
            while True:
                try:
                    await self._watch(await self._list())
                except (aiohttp.ClientError, TimeoutError) as error:
                    print(f"{self._cluster}: cannot watch pods: {error}")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _list(self) -> str:
        async with self._session.get("/api/v1/pods", params=_BOUND_PODS, raise_for_status=True) as response:
            pods = msgspec.json.decode(await response.read(), type=_PodList)
        present = {pod.metadata.uid for pod in pods.items}
        self._chores = {uid: chore for uid, chore in self._chores.items() if uid in present}
        for pod in pods.items:
            self._see(pod)
        return pods.metadata.resource_version

    async def _watch(self, version: str) -> None:
        query = _BOUND_PODS | {"watch": "true", "resourceVersion": version}
        timeout = aiohttp.ClientTimeout(sock_connect=10)
        request = self._session.get("/api/v1/pods", params=query, timeout=timeout, raise_for_status=True)
        async with request as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event = msgspec.json.decode(line, type=_Event)
                    if event.type == "ERROR":
                        return
                    pod = msgspec.json.decode(event.object, type=_Pod)
                    if event.type == "DELETED":
                        self._chores.pop(pod.metadata.uid, None)
                    else:
                        self._see(pod)

    def _see(self, pod: _Pod) -> None:
        uid, step = pod.metadata.uid, _next_step(pod)
        if step is None:
            self._chores.pop(uid, None)
        elif (chore := self._chores.get(uid)) and chore.step == step:
            chore.pod = pod
        else:
            self._chores[uid] = _Chore(step, pod)
            self._schedule(self._chores[uid], step.delay)

    def _schedule(self, chore: _Chore, delay: float) -> None:
        asyncio.get_running_loop().call_later(delay, self._due.put_nowait, chore)

    async def _write(self) -> None:
        while True:
            chore = await self._due.get()
            if self._chores.get(chore.pod.metadata.uid) is chore and not await self._attempt(chore):
                self._schedule(chore, _RETRY_SECONDS)

    async def _attempt(self, chore: _Chore) -> bool:
        pod, starting = chore.pod, chore.step.kind == "startup"
        metadata = pod.metadata
        path = f"/api/v1/namespaces/{metadata.namespace}/pods/{metadata.name}"
        if starting or pod.must_be_seen_to_end:
            # The version keeps us from overwriting a status that someone has just written.
            precondition = {"uid": metadata.uid, "resourceVersion": metadata.resource_version}
            patch = {"metadata": precondition, "status": _status(pod, running=starting)}
            if not await self._send("PATCH", f"{path}/status", patch, "application/merge-patch+json"):
                return False
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata.uid}}
        return starting or await self._send("DELETE", path, options, "application/json")

    async def _send(self, method: str, path: str, content: object, content_type: str) -> bool:
        headers = _CHEAP_ANSWER | {"Content-Type": content_type}
        try:
            async with self._session.request(method, path, json=content, headers=headers) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return False
        if not response.ok and response.status not in (404, 409):
            print(f"{self._cluster}: {method} {path}: {response.status} {body[:300]!r}")
        return response.ok


async def _serve(cluster: str, endpoint: Endpoint) -> None:
    async with aiohttp.ClientSession(
        endpoint.url,
        headers=endpoint.headers,
        connector=aiohttp.TCPConnector(ssl=endpoint.tls),
        timeout=aiohttp.ClientTimeout(total=60),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        await _Kubelet(cluster, session).run()


async def _main(clusters: dict[str, Endpoint]) -> None:
    print("kubelet started")
    await asyncio.gather(*(_serve(cluster, endpoint) for cluster, endpoint in clusters.items()))


if __name__ == "__main__":
    uvloop.run(_main(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=dict[str, Endpoint])))
