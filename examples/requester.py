"""Evicts one pod, and gives up after ten minutes: python requester.py NAMESPACE POD

VACATE_CONFIG names the configuration, which must have one cluster.
"""

import asyncio
import sys
from datetime import UTC, datetime, timedelta

from vacate.client import Client


async def main(namespace: str, pod: str) -> int:
    async with Client(requester="example.com/maintenance") as client:
        # An expiry withdraws the request even if this program is gone by then.
        expiry = datetime.now(UTC) + timedelta(minutes=10)
        ticket = await client.evict_pod(namespace, pod, reason="an example", expires_at=expiry)
        await ticket.accepted(timeout=30)
        outcome = await ticket.outcome()
    print(f"{namespace}/{pod}: {outcome.state} {outcome.message}".strip())
    return 0 if outcome.state == "Evicted" else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
