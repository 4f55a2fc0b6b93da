"""The demo, run from the built wheel in another folder."""

import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def demo(unpacked_wheel, tmp_path):
    # The demo must not heed variables that point at a real fleet.
    environment = os.environ | {"PYTHONPATH": str(unpacked_wheel), "VACATE_POSTGRES__URL": "not a URL"}
    command = [sys.executable, "-u", "-m", "vacate", "demo"]
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **options) as process:
        yield process
        process.kill()


def read_until_the_story(demo):
    """The output so far, and the processes of the demo's sandbox."""
    output = ""
    for line in demo.stdout:
        output += line
        if line.startswith("1. "):
            break
    servers = psutil.Process(demo.pid).children(recursive=True)
    assert len(servers) > 10, output
    return output, servers


def left_running(servers):
    return [server for server in servers if server.is_running() and server.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.timeout(600)
def test_the_demo_tells_its_story_and_leaves_no_process(demo):
    output, servers = read_until_the_story(demo)
    output += demo.stdout.read()
    assert demo.wait() == 0, output
    for shown in (
        "also wanted by pack-cart",
        "PodDisruptionBudget shop/search",
        "ledger-0 is still running",
        "vacate.dev/surge",
        "pod-1-cart-0",
        "acme.io/autoscaler (scale down)",
    ):
        assert shown in output
    assert output.count("safe to power off") == 2 and "Traceback" not in output
    assert left_running(servers) == []


@pytest.mark.timeout(600)
def test_ctrl_c_leaves_no_process(demo):
    _, servers = read_until_the_story(demo)
    os.killpg(demo.pid, signal.SIGINT)
    assert "Traceback" not in demo.stdout.read()
    assert (demo.wait(), left_running(servers)) == (130, [])
