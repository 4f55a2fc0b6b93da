"""Two processes of every service, each with links of its own, and restarted as a kubelet would."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import psutil
import yaml

from tests.faults.links import ApiLink, KafkaLink, Link
from tests.support.cluster import Cluster, unique
from tests.support.installation import Installation
from tests.support.waiting import eventually
from vacate.sandbox.layout import write_private

CLUSTERS = ("cluster-1", "cluster-2")
NEEDS = {
    "projector": ("kafka", "postgres"),
    "reconciler": ("kafka", "postgres", *CLUSTERS),
    "surge": ("kafka", "postgres", *CLUSTERS),
    "responder": ("kafka",),
}
RESPONDER = Path(__file__).parents[2] / "examples" / "responder.py"


class Member:
    """One process of a service, over all of its lives."""

    def __init__(self, vacate, service, name):
        self.service, self.name, self._vacate = service, name, vacate
        self.log, self.config, self.kubeconfig = (
            vacate.directory / f"{name}.{kind}" for kind in ("log", "yaml", "kubeconfig")
        )
        self.links, self.process = {}, None
        self.crashes = []
        # (time, megabytes resident)
        self.memory = []
        self._killed, self._restart_after = False, 1

    def configure(self):
        document = yaml.safe_load(self._vacate.config.read_text())
        document["kafka"]["bootstrapServers"] = self.links["kafka"].address
        if link := self.links.get("postgres"):
            url = urlsplit(self._vacate.url)
            document["postgres"]["url"] = url.geturl().replace(f"{url.hostname}:{url.port}", link.address)
        for cluster in document["clusters"] if CLUSTERS[0] in self.links else ():
            cluster["kubeconfig"] = str(self.kubeconfig)
        self.config.write_text(yaml.safe_dump(document))

    def write_kubeconfig(self, tokens):
        parts = [link.kubeconfig(tokens[name], name) for name, link in self.links.items() if name in tokens]
        document = {key: [part[key][0] for part in parts] for key in ("clusters", "users", "contexts")}
        write_private(self.kubeconfig, yaml.safe_dump(document).encode())

    async def keep_running(self):
        program = [RESPONDER] if self.service == "responder" else ["-m", "vacate", "run", self.service]
        environment = self._vacate.environment() | {"VACATE_CONFIG": str(self.config)}
        while True:
            with self.log.open("ab") as output:
                start, self._killed = output.tell(), False
                self.process = await asyncio.create_subprocess_exec(
                    sys.executable, *program, env=environment, stdout=output, stderr=output
                )
            self._vacate.processes.append(self.process)
            code = await self.process.wait()
            said = self.log.read_bytes()[start:].decode()
            # A service refuses to start without its servers, but must outlast them once it runs.
            if not self._killed and ("started" in said or "Traceback" in said):
                self.crashes.append(f"{self.name} ended by itself with status {code}: {said[-300:]}")
            await asyncio.sleep(self._restart_after)

    def signal(self, number):
        if self.process and self.process.returncode is None:
            self.process.send_signal(number)

    def kill(self, restart_after=1):
        self._killed, self._restart_after = True, restart_after
        self.signal(9)

    def sample_memory(self):
        with suppress(psutil.NoSuchProcess):
            if self.process and self.process.returncode is None:
                self.memory.append((time.time(), psutil.Process(self.process.pid).memory_info().rss / 2**20))


class Deployment:
    def __init__(self, sandbox, directory):
        self.sandbox, self.vacate = sandbox, Installation(sandbox, directory)
        self.clusters = {name: Cluster(sandbox.kubeconfig, name) for name in CLUSTERS}
        # In both clusters it holds the pods, and the accounts that vacate acts as.
        self.namespace = unique("faults")
        self.members = {
            service: [Member(self.vacate, service, f"{service}-{number}") for number in (1, 2)]
            for service in NEEDS
        }
        self.everyone = [member for pair in self.members.values() for member in pair]
        self.accounts, self.tokens = {}, {}

    async def link_to(self, server, stack):
        if server == "kafka":
            link = KafkaLink(int(self.sandbox.bootstrap_servers.rpartition(":")[2]))
        elif server == "postgres":
            link = Link(urlsplit(self.sandbox.postgres_url).port)
        else:
            link = ApiLink(urlsplit(self.clusters[server].server).port, self.clusters[server]._tls)
        return await stack.enter_async_context(link)

    async def issue_token(self, cluster):
        account, api = unique("vacate"), self.clusters[cluster]
        await api.create("serviceaccounts", {"metadata": {"name": account}}, self.namespace)
        self.tokens[cluster] = await api.token(self.namespace, account, 86400)
        self.accounts[cluster] = account
        for member in self.everyone:
            member.write_kubeconfig(self.tokens)

    async def leaseholder(self, service, cluster=CLUSTERS[0]):
        """None for a service with no lease, and while Postgres is away."""
        lease = service if service == "projector" else f"{service}/{cluster}"
        with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            holder = await self.vacate.value("SELECT holder FROM vacate.leases WHERE name = $1", lease)
            for member in self.members[service]:
                if holder and member.process and holder.endswith(f":{member.process.pid}"):
                    return member
        return None

    async def _admit(self, name, stack):
        api, namespace = await stack.enter_async_context(self.clusters[name]), self.namespace
        await api.namespace(namespace)
        stack.push_async_callback(api.delete, "namespaces", namespace)
        binding = {
            "metadata": {"name": namespace},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": f"system:serviceaccounts:{namespace}"}],
        }
        await api.create("clusterrolebindings", binding)
        stack.push_async_callback(api.delete, "clusterrolebindings", namespace)
        await self.issue_token(name)

    @asynccontextmanager
    async def running(self, services=tuple(NEEDS), **configuration):
        """The first process of each service holds its leases at the start."""
        vacate, tasks = self.vacate, []
        async with AsyncExitStack() as stack:
            for member in self.everyone:
                member.links = {server: await self.link_to(server, stack) for server in NEEDS[member.service]}
            for name in CLUSTERS:
                await self._admit(name, stack)
            stack.push_async_callback(vacate.close, verify=False)
            stack.callback(lambda: [task.cancel() for task in tasks])
            await vacate.create(clusters=list(map(vacate.cluster_entry, CLUSTERS)), **configuration)
            for rank in (0, 1):
                for service in services:
                    self.members[service][rank].configure()
                    tasks.append(asyncio.create_task(self.members[service][rank].keep_running()))
                logs = [self.members[service][rank].log for service in services if service != "responder"]
                await eventually(partial(_have_started, logs), 120)
                await vacate.until_up()
            yield self


def _have_started(logs):
    return all(log.exists() and "started" in log.read_text() for log in logs)
