import asyncio
import contextlib
import os
import platform
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psutil
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.cluster import Cluster
from tests.support.waiting import eventually
from vacate.errors import VacateError
from vacate.sandbox import Sandbox, down, tools, up
from vacate.sandbox.layout import Layout
from vacate.sandbox.processes import Process, running

CLI = "from vacate.cli.sandbox import app; app()"


@pytest.fixture(scope="module")
def fetched():
    """Keeps a first download out of the tests' time limits."""
    return tools.fetch(print)


@contextlib.contextmanager
def child(*command):
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def processes_working_in(*folders):
    """Found from outside, so that a process that the sandbox failed to record still counts."""
    places = tuple(map(str, folders))
    processes = (process.info for process in psutil.process_iter(["cwd", "cmdline"]))
    return [p for p in processes if any(str(t).startswith(places) for t in [p["cwd"], *(p["cmdline"] or [])])]


async def test_a_sandbox_survives_restarts_of_its_servers_and_ends_with_its_owner(
    fetched, tmp_path, monkeypatch
):
    # The user's own settings must not reach the sandbox's setup or its servers.
    monkeypatch.setenv("VACATE_POSTGRES__URL", "not the sandbox's")
    monkeypatch.setenv("ETCD_DATA_DIR", str(tmp_path / "not the sandbox's"))
    with child("sleep", "300") as owner:
        directory = tmp_path / "my sandbox, café"
        await asyncio.to_thread(up, directory, owner_pid=owner.pid)
        sandbox = Sandbox.open(directory)
        outside = Layout(directory).outside_folders()

        kafka = AdminClient({"bootstrap.servers": sandbox.bootstrap_servers, "log_level": 0})
        kafka.create_topics([NewTopic("kept", 1)])["kept"].result(30)
        connection = await asyncpg.connect(sandbox.postgres_url)
        await connection.execute("CREATE TABLE kept AS SELECT 7 AS number")
        await connection.close()
        async with Cluster(sandbox.kubeconfig, "cluster-1") as cluster:
            await cluster.pod("default", "kept")

        sandbox.stop("kafka")
        sandbox.stop("postgres", kill=True)
        os.kill(sandbox.pid("cluster-1/apiserver"), signal.SIGSTOP)
        sandbox.stop("cluster-1/apiserver")
        with pytest.raises(VacateError, match="postgres is not running"):
            sandbox.pid("postgres")
        with pytest.raises(ConnectionRefusedError):
            await asyncpg.connect(sandbox.postgres_url)
        for name in ("kafka", "postgres", "cluster-1/apiserver"):
            sandbox.start(name)

        assert "kept" in kafka.list_topics(timeout=30).topics
        connection = await asyncpg.connect(sandbox.postgres_url)
        assert await connection.fetchval("SELECT number FROM kept") == 7
        await connection.close()
        async with Cluster(sandbox.kubeconfig, "cluster-1") as cluster:
            assert await cluster.delete("pods", "kept", "default")
            await cluster.until_gone("pods", "kept", "default")
        assert len(processes_working_in(directory, *outside)) > len(sandbox.servers)

    await eventually(lambda: not processes_working_in(directory, *outside))
    assert not any(folder.exists() for folder in [directory / "data", *outside])
    with pytest.raises(VacateError, match="no sandbox is running"):
        Sandbox.open(directory)
    down(directory)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
async def test_an_interrupted_up_leaves_no_process(fetched, tmp_path, number):
    layout = Layout(tmp_path)
    with child(sys.executable, "-c", CLI, "up", "--dir", tmp_path) as command:
        await eventually(lambda: len(running(layout)) >= 3)
        outside = layout.outside_folders()
        command.send_signal(number)
        assert command.wait(60) != 0
    if number == signal.SIGKILL:
        await eventually(lambda: not processes_working_in(tmp_path, *outside) and not layout.data.exists())
    assert processes_working_in(tmp_path, *outside) == []
    assert not layout.data.exists()


async def test_a_killed_up_leaves_no_process_that_it_had_yet_to_record(fetched, tmp_path):
    layout = Layout(tmp_path)
    with child(sys.executable, "-c", CLI, "up", "--dir", tmp_path) as command:
        await eventually(lambda: layout.pid_file("cluster-1/etcd").exists())
        outside = layout.outside_folders()
        layout.pid_file("cluster-1/etcd").unlink()
        command.kill()
        command.wait(60)
    await eventually(lambda: not processes_working_in(tmp_path, *outside) and not layout.data.exists())


async def test_a_sandbox_ends_when_its_directory_is_deleted(fetched, tmp_path):
    layout = Layout(tmp_path / "sandbox")
    with child(sys.executable, "-c", CLI, "up", "--dir", layout.root) as command:
        await eventually(lambda: layout.pid_file("cluster-1/apiserver").exists())
        command.send_signal(signal.SIGSTOP)
        outside = layout.outside_folders()
        await eventually(lambda: layout.log("keeper").read_text())
        layout.root.rename(tmp_path / "trash")
        await eventually(lambda: not processes_working_in(tmp_path / "trash", *outside))


def test_a_server_that_fails_is_named_and_the_others_are_ended(fetched, tmp_path, monkeypatch):
    monkeypatch.setattr("vacate.sandbox.kafka._JAVA_OPTIONS", "-XX:NoSuchOption")
    with pytest.raises(VacateError, match=r"kafka/format exited with status 1.*kafka-format\.log"):
        up(tmp_path)
    assert processes_working_in(tmp_path) == []


def test_down_spares_a_process_that_took_over_a_recorded_pid(tmp_path):
    layout = Layout(tmp_path)
    layout.pids.mkdir(parents=True)
    layout.marker.touch()
    with child("sleep", "300") as ours, child("sleep", "300") as stranger:
        Process.find(ours.pid).write(layout.pid_file("kafka"))
        Process(stranger.pid, Process.myself().birth).write(layout.pid_file("postgres"))
        down(tmp_path)
        assert (ours.poll(), stranger.poll()) == (-signal.SIGKILL, None)


def test_a_directory_with_other_files_is_left_untouched(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(VacateError, match="not empty and is not a sandbox"):
        up(tmp_path)
    with pytest.raises(VacateError, match="there is no sandbox"):
        down(tmp_path)
    assert os.listdir(tmp_path) == ["data"]


def test_a_file_in_place_of_the_directory_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(VacateError, match=r"cannot start the sandbox.*File exists"):
        up(tmp_path / "file")


def test_macos_is_pointed_to_compose_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(VacateError, match=r"Darwin.*docker-compose\.yml"):
        up(tmp_path / "sandbox")
    assert os.listdir(tmp_path) == []


def test_without_the_extra_the_command_says_what_to_install(tmp_path):
    script = f"import sys; sys.modules['rattler'] = None; {CLI}"
    result = subprocess.run([sys.executable, "-c", script, "up", "--dir", tmp_path], capture_output=True)
    assert result.returncode == 1
    assert b"[sandbox]" in result.stderr


def test_an_interrupted_install_is_done_again_once_by_concurrent_callers(tmp_path):
    installs = []

    def interrupted(folder):
        (folder / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    def install(folder):
        installs.append(folder)
        subprocess.run(["mkdir", folder], check=True)

    with pytest.raises(KeyboardInterrupt):
        tools.cached(tmp_path, "tool", ["tool==1"], interrupted)
    mask = os.umask(0o022)
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: tools.cached(tmp_path, "tool", ["tool==1"], install), range(4)))
    os.umask(mask)
    assert [*folders] == installs
    assert not (installs[0] / "half").exists()
