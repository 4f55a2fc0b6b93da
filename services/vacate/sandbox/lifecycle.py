"""Bringing a sandbox up and down, and stopping and starting its servers one by one."""

import contextlib
import itertools
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec
import yaml
from filelock import Timeout

from vacate.errors import VacateError
from vacate.sandbox import kafka, kubernetes, postgres, tools
from vacate.sandbox.launcher import Ports, Program, launch, reap, spawn
from vacate.sandbox.layout import Layout, write_private
from vacate.sandbox.processes import Process, end, exit_on_sigterm, running, uninterrupted

MAX_CLUSTERS = 16
_REGIONS = ("eu", "us", "ap")


class _Manifest(msgspec.Struct):
    contexts: list[str]
    kubectl: str
    bootstrap_servers: str
    postgres_url: str
    servers: dict[str, Program]


class Sandbox:
    """A running sandbox, as `up` and `Sandbox.open` return it."""

    def __init__(self, layout: Layout, manifest: _Manifest) -> None:
        self._layout = layout
        self._programs = manifest.servers
        self.directory = layout.root
        self.config = layout.config
        self.kubeconfig = layout.kubeconfig
        self.contexts = manifest.contexts
        self.kubectl = Path(manifest.kubectl)
        self.bootstrap_servers = manifest.bootstrap_servers
        self.postgres_url = manifest.postgres_url
        self.servers = list(manifest.servers)

    @classmethod
    def open(cls, directory: Path) -> Self:
        layout = Layout(directory.resolve())
        if not (layout.manifest.exists() and running(layout)):
            raise VacateError(f"no sandbox is running in {layout.root}")
        return cls(layout, msgspec.json.decode(layout.manifest.read_bytes(), type=_Manifest))

    def audit_log(self, context: str) -> Path:
        """The API server's record of write calls, one JSON object a line."""
        return self._layout.audit_log(context)

    def pid(self, name: str) -> int:
        if not (process := self._process(name)):
            raise VacateError(f"the sandbox's {name} is not running")
        return process.pid

    def stop(self, name: str, *, kill: bool = False) -> None:
        """Return when a server is gone. With `kill` it ends as in a crash."""
        if process := self._process(name):
            end([process], None if kill else self._programs[name].stop_signal)
        reap()

    def start(self, name: str) -> None:
        """Start a stopped server with the ports and data that it had, and return when it is ready."""
        if not self._process(name):
            launch(self._layout, [self._programs[name]])

    def _process(self, name: str) -> Process | None:
        if name not in self._programs:
            raise VacateError(f"the sandbox has no server {name!r}; it has {', '.join(self.servers)}")
        process = Process.read(self._layout.pid_file(name))
        return process if process and process.is_alive() else None


def up(
    directory: Path,
    clusters: int = 1,
    *,
    owner_pid: int | None = None,
    report: tools.Report = lambda step: None,
) -> Sandbox:
    """Start an empty sandbox and return when it is ready. Call it outside any event loop.

    It runs until `down`, or until the process `owner_pid` ends in any way. `report` is told each step.
    """
    tools.require_supported_platform()
    if not 1 <= clusters <= MAX_CLUSTERS:
        raise VacateError(f"a sandbox has 1 to {MAX_CLUSTERS} clusters, not {clusters}")
    owner = None if owner_pid is None else Process.find(owner_pid)
    if owner_pid is not None and not owner:
        raise VacateError(f"there is no process {owner_pid} to own the sandbox")
    layout = Layout(directory.resolve())
    with _explained("start"), exit_on_sigterm(), _claim(layout):
        try:
            manifest = _start(layout, clusters, tools.fetch(report), report)
            write_private(layout.manifest, msgspec.json.encode(manifest))
            if owner:
                owner.write(layout.owner)
            else:
                layout.owner.unlink()
        except BaseException:
            _clear(layout)
            raise
    return Sandbox(layout, manifest)


def down(directory: Path) -> None:
    """End a sandbox's processes and delete its data. Its logs stay. Doing it again does nothing."""
    layout = Layout(directory.resolve())
    with _explained("stop"):
        if not layout.marker.exists():
            raise VacateError(f"there is no sandbox in {layout.root}")
        with layout.lock():
            _clear(layout)


@contextlib.contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VacateError(f"cannot {action} the sandbox: {error}") from error


@contextlib.contextmanager
def _claim(layout: Layout) -> Iterator[None]:
    """Hold a directory that is new, empty or a stopped sandbox's."""
    layout.root.mkdir(parents=True, exist_ok=True)
    if any(layout.root.iterdir()) and not layout.marker.exists():
        raise VacateError(f"{layout.root} is not empty and is not a sandbox: choose another directory")
    layout.marker.touch()
    try:
        held = layout.lock().acquire(timeout=1)
    except Timeout:
        raise VacateError(f"a sandbox is being started or stopped in {layout.root}") from None
    with held:
        if running(layout):
            raise VacateError(
                f"a sandbox is already running in {layout.root}: use it, or end it with `vacate sandbox down`"
            )
        yield


def _clear(layout: Layout) -> None:
    with uninterrupted():
        end(running(layout))
        reap()
        layout.remove_data()


def _start(layout: Layout, clusters: int, programs: tools.Tools, report: tools.Report) -> _Manifest:
    layout.remove_data()
    shutil.rmtree(layout.logs, ignore_errors=True)
    for folder in (layout.logs, layout.data, layout.pids):
        folder.mkdir(mode=0o700)
    Process.myself().write(layout.owner)  # Until it is ready, the sandbox ends with this process.

    contexts = [f"cluster-{number}" for number in range(1, clusters + 1)]
    with contextlib.closing(Ports()) as ports:
        address, kafka_programs = kafka.prepare(layout, programs, ports)
        url, postgres_programs = postgres.prepare(layout, programs, ports)
        planes = [kubernetes.prepare(layout, programs, ports, name) for name in contexts]
        keeper = [sys.executable, "-m", "vacate.sandbox.keeper", str(layout.root)]
        spawn(layout, Program(name="keeper", command=keeper, folder="/"), ports.sockets)
    kubernetes.write_kubeconfig(layout.kubeconfig, {plane.name: plane.users["admin"] for plane in planes})
    _write_config(layout, address, url, contexts)

    report(f"Starting Kafka, PostgreSQL and {', '.join(contexts)}")
    first = [*kafka_programs, *postgres_programs, *(p for plane in planes for p in plane.storage_and_api)]
    launch(layout, first)
    # CRDs go in before the controllers start: the garbage collector looks for new ones only every 30 s.
    for plane in planes:
        kubernetes.install_crds(plane)
    second = [kubernetes.prepare_kubelet(layout, planes), *(p for plane in planes for p in plane.controllers)]
    migrate = [sys.executable, "-m", "vacate.sandbox.migrate", str(layout.config)]
    report("Starting the controllers, and creating the schema and the topics")
    launch(layout, [*second, Program(name="migrate", command=migrate, folder=str(layout.data))])

    servers = {program.name: program for program in first + second if program.is_server}
    return _Manifest(contexts, str(programs.bin / "kubectl"), address, url, servers)


def _write_config(layout: Layout, bootstrap_server: str, postgres_url: str, contexts: list[str]) -> None:
    config = {
        "kafka": {"bootstrapServers": [bootstrap_server]},
        "postgres": {"url": postgres_url},
        "clusters": [
            {"name": name, "kubeconfig": "kubeconfig", "context": name, "labels": {"region": region}}
            for name, region in zip(contexts, itertools.cycle(_REGIONS))
        ],
    }
    write_private(layout.config, yaml.safe_dump(config, sort_keys=False).encode())
