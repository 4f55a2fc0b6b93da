"""One PostgreSQL server, with the superuser and the database `vacate`."""

import os
import secrets
import signal

from vacate.sandbox.launcher import Ports, Program
from vacate.sandbox.layout import Layout, write_private
from vacate.sandbox.tools import Tools

_NOBODY = (65534, 65534)


def prepare(layout: Layout, tools: Tools, ports: Ports) -> tuple[str, list[Program]]:
    """The database's URL, and the programs that serve it."""
    user = _NOBODY if os.geteuid() == 0 else None  # Postgres refuses to run as root.
    folder = layout.make_folder("postgres", user)
    # A superuser can run commands, so the machine's other users must not get in.
    port, password = ports.take(), secrets.token_hex(16)
    write_private(folder / "password", password.encode())
    if user:
        os.chown(folder / "password", *user, follow_symlinks=False)

    def command(line: str) -> list[str]:
        program, *arguments = line.split()
        return [str(tools.bin / program), *arguments]

    return f"postgresql://vacate:{password}@127.0.0.1:{port}/vacate", [
        Program(
            name="postgres/initdb",
            command=command(
                "initdb -D db -U vacate --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale"
                " --no-sync --set timezone=UTC"
            ),
            folder=str(folder),
            environment={"TZ": "UTC"},
            user=user,
        ),
        Program(
            name="postgres",
            command=command(
                f"postgres -D db -h 127.0.0.1 -p {port} -c unix_socket_directories= -c max_connections=300"
            ),
            folder=str(folder),
            after=["postgres/initdb"],
            ready_line="database system is ready to accept connections",
            user=user,
            stop_signal=signal.SIGINT,  # On SIGTERM it waits for its clients to leave.
            kill_signal=signal.SIGQUIT,  # As abrupt as SIGKILL, but frees its shared memory.
        ),
        Program(
            name="postgres/createdb",
            command=command(f"createdb -h 127.0.0.1 -p {port} -U vacate vacate"),
            folder=str(folder),
            after=["postgres"],
            environment={"PGPASSWORD": password},
        ),
    ]
