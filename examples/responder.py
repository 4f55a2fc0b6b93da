"""A responder that takes a backup before a pod goes. It finds Kafka through VACATE_CONFIG.

Pods ask for it with the annotation  vacate.dev/responders: "acme.io/backup=20000"
"""

import asyncio

from vacate.client import Turn, respond


async def back_up(turn: Turn) -> None:
    turn.report(f"backing up {turn.namespace}/{turn.pod}", done_in=1)
    await asyncio.sleep(1)  # Your work goes here. It is canceled if the eviction is.
    turn.report("backed up")


if __name__ == "__main__":
    asyncio.run(respond("acme.io/backup", back_up))  # Or pass bootstrap_servers="127.0.0.1:9092".
