import os
import signal
from pathlib import Path

import pytest

from vacate.sandbox import Sandbox, down, up

# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """Real servers with two clusters, shared by every test. VACATE_TEST_SANDBOX names one to reuse."""
    if directory := os.environ.get("VACATE_TEST_SANDBOX"):
        running = Sandbox.open(Path(directory))
        if len(running.contexts) < 2:
            pytest.fail(f"the tests need two clusters: start {directory} with --clusters 2", pytrace=False)
        yield running
        return
    started = up(tmp_path_factory.mktemp("sandbox"), clusters=2, owner_pid=os.getpid())
    yield started
    down(started.directory)
