import json
import subprocess

import asyncpg
import psutil
import pytest
import yaml
from confluent_kafka.admin import AdminClient

from tests.support.cluster import ApiError, Cluster, path_of, unique
from tests.support.waiting import eventually
from vacate.errors import VacateError
from vacate.sandbox import Sandbox, up


async def test_real_controllers_run_workloads_and_keep_their_budget(admin, space):
    pool = {"pool": space}
    node = (await admin.node(labels=pool))["metadata"]["name"]
    try:
        await admin.deployment(space, "web", 2, node_selector=pool)
        await admin.statefulset(space, "db", 1, node_selector=pool)
        await admin.daemonset(space, "agent", node_selector=pool)
        await admin.pdb(space, "db", minAvailable=1)
        assert [pod["spec"]["nodeName"] for pod in await admin.list("pods", space)] == [node] * 4

        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db-0"}}
        with pytest.raises(ApiError, match="disruption budget"):
            await admin.request("POST", path_of("pods", space, "db-0", "eviction"), eviction)

        async def collected():
            return not await admin.list("pods", space, labelSelector="app=web")

        await admin.delete("deployments", "web", space)
        await eventually(collected)
    finally:
        await admin.delete("nodes", node)


async def test_a_service_account_may_do_only_what_its_role_allows(sandbox, admin, space):
    await admin.create("serviceaccounts", {"metadata": {"name": "reader"}}, space)
    binding = {
        "metadata": {"name": "reader"},
        "roleRef": {"kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": space}],
    }
    await admin.create("rolebindings", binding, space)
    await admin.pod(space, "cart")
    async with Cluster(sandbox.kubeconfig, admin.name, await admin.token(space, "reader")) as reader:
        assert await reader.get("pods", "cart", space)
        with pytest.raises(ApiError) as refusal:
            await reader.delete("pods", "cart", space)
    assert refusal.value.status == 403


async def test_the_audit_log_says_who_wrote_and_leaves_out_reads(sandbox, admin, space):
    await admin.pod(space, "cart")

    def calls():
        lines = sandbox.audit_log(admin.name).read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if f"/namespaces/{space}/pods" in line]
        return {(event["user"]["username"], event["verb"]) for event in events}

    await eventually(lambda: ("kubelet", "patch") in calls())
    assert calls() == {("admin", "create"), ("kubelet", "patch")}


async def test_clusters_are_separate_and_kubectl_reaches_each(sandbox, space):
    def namespaces(context):
        options = [f"--kubeconfig={sandbox.kubeconfig}", f"--context={context}", "--cache-dir=", "-o=name"]
        return subprocess.check_output([sandbox.kubectl, "get", "namespaces", *options], text=True).split()

    assert f"namespace/{space}" in namespaces("cluster-2")
    assert f"namespace/{space}" not in namespaces("cluster-1")


async def test_postgres_allows_new_databases_and_roles_but_only_with_the_password(sandbox):
    url = yaml.safe_load(sandbox.config.read_text())["postgres"]["url"]
    connection = await asyncpg.connect(url)
    name = unique("probe")
    try:
        for statement in ("CREATE DATABASE", "CREATE ROLE", "DROP DATABASE", "DROP ROLE"):
            assert await connection.execute(f'{statement} "{name}"') == statement
        assert await connection.fetchval("SHOW fsync") == "on"
    finally:
        await connection.close()
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(url, password="wrong")


async def test_topics_schema_and_crds_are_in_place(sandbox, admin):
    topics = AdminClient({"bootstrap.servers": sandbox.bootstrap_servers}).list_topics(timeout=30).topics
    assert {"vacate.intents", "vacate.events"} <= set(topics)
    connection = await asyncpg.connect(sandbox.postgres_url)
    try:
        assert await connection.fetchval("SELECT to_regclass('audit.evictions')")
    finally:
        await connection.close()
    assert await admin.get("customresourcedefinitions", "evictions.vacate.dev")


def test_servers_listen_on_loopback_only_and_secrets_are_private(sandbox):
    sockets = [s for name in sandbox.servers for s in psutil.Process(sandbox.pid(name)).net_connections()]
    listening = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}
    for path in (sandbox.config, sandbox.kubeconfig, sandbox.directory / "data"):
        assert path.stat().st_mode & 0o077 == 0


def test_up_on_a_running_sandbox_is_refused_and_does_it_no_harm(sandbox):
    pids = [sandbox.pid(name) for name in sandbox.servers]
    with pytest.raises(VacateError, match="already running"):
        up(sandbox.directory)
    assert [Sandbox.open(sandbox.directory).pid(name) for name in sandbox.servers] == pids


def test_an_unknown_server_is_answered_with_the_known_ones(sandbox):
    with pytest.raises(VacateError, match=r"no server 'zookeeper'.*cluster-1/apiserver"):
        sandbox.stop("zookeeper")
