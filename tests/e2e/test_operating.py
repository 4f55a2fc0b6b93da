"""Health, metrics and logs of real processes, and `vacate doctor`."""

import asyncio
import json
import re
import secrets
import signal
import socket
import sys
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from urllib.parse import urlsplit

import aiohttp
import pytest
import yaml
from aiohttp import web
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from prometheus_client.parser import text_string_to_metric_families

from tests.descheduler.policies import document, profile
from tests.support import chart
from tests.support.pods import guarded_pod, is_untouched, open_budget
from tests.support.waiting import eventually
from vacate.cli.doctoring.examination import examine
from vacate.client.setup import migrate
from vacate.domain.events import EVENT_TYPES
from vacate.domain.values import Pause
from vacate.errors import VacateError
from vacate.monitoring.service import run_monitoring
from vacate.reconciler.replacements import BREAKER
from vacate.store import controls
from vacate.store.database import Database

METRIC = r"\b(?:vacate|process)_[a-z_]+"


def log_lines(process):
    return [json.loads(line) for line in process.log.read_text().split("\n")[:-1]]


async def address_of(process):
    def announced():
        if process.returncode is not None:
            raise RuntimeError(process.log.read_text())
        return next((line["address"] for line in log_lines(process) if "address" in line), None)

    return await eventually(announced, 60)


async def get(url):
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return response.status, await response.text()


async def answers(url, status):
    async def check():
        return (await get(url))[0] == status

    await eventually(check)


async def scrape(address):
    _, text = await get(f"{address}metrics")
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def value(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


class Relay:
    """A way to a server that can be cut or stalled, without stopping the server that other tests use."""

    def __init__(self, port):
        self._port, self._writers, self.is_cut = port, [], False
        self.flowing = asyncio.Event()
        self.flowing.set()

    async def _pipe(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                await self.flowing.wait()
                writer.write(data)
        writer.close()

    async def _serve(self, reader, writer):
        if self.is_cut:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, far_writer]
        await asyncio.gather(self._pipe(reader, far_writer), self._pipe(far_reader, writer))
        return None

    def cut(self):
        self.is_cut = True
        self.flowing.set()
        for writer in self._writers:
            writer.close()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self.cut()
        self._server.close()


@asynccontextmanager
async def serving(handler):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def entry(directory, name, server, user):
    document = {
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (directory / name).write_text(yaml.safe_dump(document))
    return {"name": name, "kubeconfig": str(directory / name)}


async def test_two_processes_are_ready_and_export_what_happened_under_every_name_in_use(install, cluster, ns):
    vacate = await install(start=False, budgets=[{"name": "each", "per": ["namespace"], "maxInFlight": 4}])
    processes = [await vacate.spawn("run", "projector", "reconciler") for _ in range(2)]
    addresses = [await address_of(process) for process in processes]
    assert len(set(addresses)) == 2
    await vacate.until_up()
    waiting, gone = await guarded_pod(cluster, ns, "waiting"), await cluster.pod(ns, "gone")
    slow = await cluster.pod(ns, "slow", shutdown="never")
    for pod in (waiting, gone, slow):
        await vacate.evict(pod)
    await vacate.produce(b"not an event")
    await vacate.request("gone", state="Evicted")
    await vacate.eviction(waiting, blocker="DisruptionBudget")
    await vacate.eviction(slow, blocker="Terminating")
    assert (await vacate.cli("pause", "--requester", "acme.io/other", "--reason", "test"))[0] == 0
    async with Database(vacate.url) as database, database.transaction() as session:
        await controls.set_paused(session, Pause("cluster", "another", BREAKER, "test"), paused=True)

    both = []
    for address in addresses:
        assert [await get(address + path) for path in ("healthz", "readyz")] == [(200, "ok\n")] * 2
        both += (samples := await scrape(address))
        assert value(samples, "vacate_cluster_up", cluster="cluster-1") == 1
        assert value(samples, "vacate_open_evictions") == 2
        assert (
            value(samples, "vacate_waiting", unit="eviction", kind="Terminating", waiting_helps="true") == 1
        )
        assert value(samples, "vacate_waiting", kind="DisruptionBudget", waiting_helps="false") == 1
        assert value(samples, "vacate_budget_used_ratio", budget="each") == 0.25
        assert value(samples, "vacate_pauses", scope="requester", paused_by="person") == 1
        assert value(samples, "vacate_pauses", scope="cluster", paused_by="vacate") == 1
    assert value(both, "vacate_eviction_calls_total", verdict="accepted") == 2
    assert value(both, "vacate_eviction_seconds_count", state="Evicted") == 1
    assert value(both, "vacate_events_total", type="dev.vacate.rejected.v1") == 1

    labels = {text for sample in both for text in sample.labels.values()}
    assert not any(ns in text or "acme.io" in text or text in ("gone", "node-1") for text in labels)
    queries = " ".join([*(rule["expr"] for rule in chart.alert_rules()), *chart.dashboard_queries()])
    exported = {sample.name for sample in both}
    assert set(re.findall(METRIC, queries)) - exported == set()
    assert set(re.findall(r'type="(.*?)"', queries)) <= EVENT_TYPES.keys()
    for name, matchers in re.findall(rf"({METRIC})\{{(.*?)\}}", queries, re.S):
        keys = {key for sample in both if sample.name == name for key in sample.labels}
        assert set(re.findall(r"(\w+)[=!]~?=?\"", matchers)) - {"job"} <= keys, name
    page = (chart.CHART.parents[1] / "docs/operations.md").read_text()
    ours = {re.sub("_(bucket|sum|count)$", "", name) for name in exported if name.startswith("vacate_")}
    assert set(re.findall(METRIC, page)) == ours
    await cluster.delete("pods", "slow", ns, gracePeriodSeconds=0)


async def test_outages_fail_only_readiness_and_the_log_stays_json_without_a_secret(install, tmp_path):
    vacate, token = await install(start=False), secrets.token_hex(12)

    async def repeat_the_token(request):
        return web.Response(status=401, text=f"refused: {request.headers['Authorization']}")

    url = urlsplit(vacate.url)
    password = url.password or secrets.token_hex(12)
    plugin = tmp_path / "plugin.py"
    plugin.write_text(f"import sys; sys.exit('cannot renew token={token}')")
    command = {"command": sys.executable, "args": ["-S", str(plugin)]}
    async with Relay(url.port) as relay, serving(repeat_the_token) as proxy:
        vacate.configure(
            postgres={"url": f"postgresql://{url.username}:{password}@127.0.0.1:{relay.port}{url.path}"},
            clusters=[
                entry(tmp_path, "proxied", proxy, {"token": token}),
                entry(
                    tmp_path,
                    "plugin",
                    proxy,
                    {"exec": command | {"apiVersion": "client.authentication.k8s.io/v1"}},
                ),
            ],
        )
        process = await vacate.spawn("run", "projector", "reconciler", "surge")
        address = await address_of(process)
        for cause in ("refused: Bearer ***", "cannot renew token=***"):
            await eventually(lambda: cause in process.log.read_text())  # noqa: B023
        await answers(f"{address}readyz", 200)
        assert value(await scrape(address), "vacate_cluster_up") == 0

        # The HTTP library logs a request that it cannot parse, with the line at fault.
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(address).port)
        writer.write(f"GET /metrics HTTP/1.1\r\nAuthorization Bearer {token}\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
        await eventually(lambda: any(line.get("logger") == "aiohttp.server" for line in log_lines(process)))

        for outage in (relay.flowing.clear, relay.cut):
            outage()
            await answers(f"{address}readyz", 503)
            assert (await get(f"{address}healthz"))[0] == 200
        samples = await scrape(address)
        assert [s.value for s in samples if s.name in ("vacate_postgres_up", "vacate_projector_running")] == [
            0
        ]
        await eventually(lambda: "cannot use Postgres" in process.log.read_text())
        relay.is_cut = False
        await answers(f"{address}readyz", 200)
        process.send_signal(signal.SIGTERM)
        assert await process.wait() == 0
    assert all({"event", "level", "timestamp"} <= line.keys() for line in log_lines(process))
    assert not re.search(f"{password}|{token}", process.log.read_text())


async def test_a_port_that_is_taken_is_an_error_that_names_the_key(install):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        vacate = await install(start=False, monitoring={"listen": f"127.0.0.1:{taken.getsockname()[1]}"})
        with pytest.raises(VacateError, match=r"monitoring\.listen: cannot listen on .*in use"):
            await run_monitoring(vacate.settings, ["web"])


async def test_a_dump_restored_as_the_docs_say_is_paused_and_hears_a_later_withdrawal_again(
    vacate, sandbox, cluster, ns, tmp_path
):
    withdrawn, wanted = [await guarded_pod(cluster, ns, name) for name in ("withdrawn", "wanted")]
    for pod in (withdrawn, wanted):
        await vacate.evict(pod)
        await vacate.eviction(pod, blocker="DisruptionBudget")
    programs, dump = sandbox.kubectl.parent, tmp_path / "dump"
    await asyncio.to_thread(chart.run, programs / "pg_dump", "--format=custom", f"--file={dump}", vacate.url)
    await vacate.intent("withdrawn", "Withdrawn")
    await vacate.request("withdrawn", state="Canceled")
    await vacate.until("SELECT published = position AS done FROM vacate.progress", done=True)
    await vacate.stop()

    await vacate.sql("DROP SCHEMA audit, vacate CASCADE")
    chart.run(programs / "pg_restore", "--no-owner", "--no-acl", f"--dbname={vacate.url}", dump)
    await migrate(vacate.settings)
    assert await vacate.differences() == []
    await vacate.request("withdrawn", intent="Eviction")
    for name in ("withdrawn", "wanted"):
        await open_budget(cluster, ns, name)
    await vacate.start()
    await vacate.request("withdrawn", state="Canceled")
    assert "Postgres was restored" in (await troubles(vacate))["Fleet", "pause", "warning"]
    assert await is_untouched(cluster, wanted)
    assert (await vacate.cli("resume"))[0] == 0
    await vacate.request("wanted", state="Evicted")
    assert await is_untouched(cluster, withdrawn)


async def troubles(vacate):
    """As {(subject, check, status): detail}."""
    found = {}
    for finding in await examine(vacate.settings, vacate.settings.clusters):
        if finding.status in ("warning", "fault"):
            assert finding.fix
            key = finding.subject.removeprefix("Cluster "), finding.check, finding.status
            found[key] = found.get(key, "") + finding.detail
    return found


async def test_doctor_passes_a_sound_fleet_and_exits_1_with_a_fix_once_it_has_stopped(install):
    vacate = await install(start=False)
    assert (await troubles(vacate)).keys() == {("Fleet", "projector", "warning")}
    await vacate.start()
    code, out, _ = await vacate.cli("doctor", "-o", "json")
    report = json.loads(out)
    assert (code, report["ok"], {check["status"] for check in report["checks"]}) == (0, True, {"ok"}), out
    assert {check["check"] for check in report["checks"]} == {
        *("connection", "clock", "schema", "topic", "projector"),
        *("reconciler", "identity", "mode", "permissions"),
    }
    await vacate.stop()
    code, out, _ = await vacate.cli("doctor")
    assert code == 1 and "Fix: Start one with `vacate run projector`" in out
    assert out.endswith("2 faults, 0 warnings.\n")


async def test_doctor_names_each_fault_of_a_cluster(install, sandbox, tmp_path):
    vacate = await install()
    await vacate.stop()
    narrow = {"layout": "access", "access": {"modes": ["none"]}}
    narrow = chart.grant(sandbox, tmp_path / "narrow", narrow, "vacate-narrow", ["cluster-2"])

    async def ahead_of_time(request):
        date = format_datetime(datetime.now(UTC) + timedelta(minutes=5), usegmt=True)
        status = 200 if request.path == "/version" else 401
        return web.json_response({"gitVersion": "v1.34.3"}, status=status, headers={"Date": date})

    async def a_login_page(_):
        return web.Response(text="<html>")

    async with serving(ahead_of_time) as skewed, serving(a_login_page) as portal:
        vacate.configure(
            clusters=[
                vacate.cluster_entry(context="cluster-2", kubeconfig=str(narrow)),
                vacate.cluster_entry("cluster-2", kubeconfig=str(sandbox.kubeconfig), mode="native"),
                entry(tmp_path, "skewed", skewed, {"token": "expired"}),
                entry(tmp_path, "portal", portal, {"token": "any"}),
                {"name": "lost", "kubeconfig": "missing"},
            ]
        )
        found = await troubles(vacate)
    expected = {
        ("cluster-1", "reconciler", "fault"): "none is running",
        ("cluster-1", "identity", "fault"): "this is another cluster",
        ("cluster-1", "permissions", "fault"): "update evictions.vacate.dev/status",
        ("cluster-1", "permissions", "warning"): "surge may not get deployments.apps",
        ("cluster-2", "reconciler", "fault"): "the projector does not know",
        ("cluster-2", "identity", "fault"): "the same cluster as cluster-1",
        ("cluster-2", "mode", "fault"): "does not serve it",
        ("cluster-2", "permissions", "warning"): "may delete pods",
        ("skewed", "clock", "fault"): "s ahead of Postgres",
        ("skewed", "connection", "fault"): "401",
        ("portal", "connection", "fault"): "not a Kubernetes API server",
        ("lost", "connection", "fault"): "there is no kubeconfig",
    }
    assert {key: found.get(key) for key, words in expected.items() if words not in found.get(key, "")} == {}
    assert "pods" not in found["cluster-1", "permissions", "fault"]


async def test_doctor_names_a_bad_policy_and_a_token_that_it_may_not_read(install, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("kind: [")
    vacate = await install(start=False, descheduler={"policies": [{"name": "psi", "file": str(policy)}]})
    assert "policy.yaml, line 2: not valid YAML" in (await troubles(vacate))["Fleet", "policy", "fault"]
    source, secret = {"source": "Prometheus"}, {"secretReference": {"namespace": "watch", "name": "token"}}
    limits = {"thresholds": {"MetricResource": 30}, "targetThresholds": {"MetricResource": 60}}
    plugin = {"LowNodeUtilization": limits | {"metricsUtilization": source | {"prometheus": {"query": "up"}}}}
    provider = source | {"prometheus": {"url": "https://127.0.0.1:9090", "authToken": secret}}
    policy.write_text(json.dumps(document(profile(plugin), metricsProviders=[provider])))
    assert "may not get secrets watch/token" in (await troubles(vacate))["cluster-1", "permissions", "fault"]


async def test_doctor_names_each_fault_of_the_servers(install):
    vacate = await install(start=False, clusters=[])
    admin, topics = AdminClient(vacate.kafka_options()), vacate.topics
    changes = [
        ConfigResource(
            "topic",
            topic,
            incremental_configs=[ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET)],
        )
        for topic, *setting in (
            (topics.intents, "retention.ms", "3600000"),
            (topics.observations, "cleanup.policy", "compact"),
            (topics.assignments, "cleanup.policy", "delete"),
        )
    ]
    for job in (
        *admin.incremental_alter_configs(changes).values(),
        *admin.delete_topics([topics.progress]).values(),
    ):
        await asyncio.to_thread(job.result)
    version = await vacate.value("SELECT version_num FROM vacate.alembic_version")
    await vacate.sql("UPDATE vacate.alembic_version SET version_num = '0001'")

    async def all_are_named():
        found = await troubles(vacate)
        assert "has schema 0001" in found["Postgres", "schema", "fault"]
        assert "intents for less than a day" in found.get(("Kafka", "topic", "warning"), "")
        flaws = ("progress does not exist", "observations is compacted", "assignments deletes by age")
        return all(flaw in found.get(("Kafka", "topic", "fault"), "") for flaw in flaws)

    await eventually(all_are_named)
    await vacate.sql("UPDATE vacate.alembic_version SET version_num = $1", version)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        postgres = {"url": f"postgresql://me:hunter2@{nowhere}/db"}
        vacate.configure(postgres=postgres, kafka={"bootstrapServers": [nowhere]})
        found = await troubles(vacate)
    assert {key for key in found if key[2] == "fault"} == {
        (s, "connection", "fault") for s in ("Postgres", "Kafka")
    }
    assert "hunter2" not in str(found)
