"""A small process that lives as long as a sandbox does, and ends it when nobody else can.

It also holds the sandbox's ports, as inherited sockets.
"""

import shutil
import sys
import time
from pathlib import Path

from vacate.sandbox.layout import Layout
from vacate.sandbox.processes import Process, end, running, writing_logs


def keep(layout: Layout) -> None:
    # Remembered, because the records go with the directory if someone deletes it.
    processes = set(running(layout))
    outside_folders = layout.outside_folders()
    own_record = layout.pid_file("keeper")
    print("keeper started", flush=True)
    while True:
        time.sleep(0.5)
        processes = {process for process in processes if process.is_alive()} | set(running(layout))
        if not layout.data.exists() or Process.read(own_record) not in (None, Process.myself()):
            end(processes - set(running(layout)))
            for folder in outside_folders:
                shutil.rmtree(folder, ignore_errors=True)
            return
        owner = Process.read(layout.owner)
        # An `up` that has just finished gives up ownership and exits, so look again.
        if owner and not owner.is_alive() and Process.read(layout.owner) == owner:
            with layout.lock():
                end(running(layout))
                end(writing_logs(layout))
                layout.remove_data()
            return


if __name__ == "__main__":
    keep(Layout(Path(sys.argv[1])))
