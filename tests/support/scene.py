"""A small fleet in the middle of its work, on the real servers, for the tests of what reads it."""

from vacate.domain.values import Pause
from vacate.store import controls
from vacate.store.database import Database

BACKUP = "acme.io/backup"
NASTY = "<img src=x onerror=alert(1)></td>[bold]{{7*7}}\x1b[2J\x1b]0;owned\x07\x9b31m\u202e"
DISARMED = r"<img src=x onerror=alert(1)></td>[bold]{{7*7}}\x1b[2J\x1b]0;owned\x07\x9b31m\u202e"
BUDGETS = [{"name": "fleet", "maxInFlight": 10, "maxNodes": 1}]


async def start_drain(vacate, cluster, ns):
    """Request `patch` drains two nodes, one at a time, and returns their names.

    On the first, `free` has gone, `guarded` has a PodDisruptionBudget and `db` is with its responder.
    """
    first, second = sorted([(await cluster.node())["metadata"]["name"] for _ in range(2)])
    free = await cluster.pod(ns, "free", first)
    guarded = await cluster.pod(ns, "guarded", first, labels={"app": "guarded"})
    db = await cluster.pod(ns, "db", first, annotations={"vacate.dev/responders": f"{BACKUP}=20000"})
    await cluster.pdb(ns, "guarded")
    target = {"nodes": {"names": [first, second]}}
    await vacate.intent("patch", target=target, reason=NASTY, override=["Unmanaged"])
    await vacate.eviction(free, state="Evicted")
    await vacate.eviction(guarded, blocker="DisruptionBudget", waiting_helps=False)
    turn = await vacate.eviction(db, blocker="Responder")
    await vacate.progress(turn["id"], BACKUP, message=NASTY, expectedCompletionTime="2100-01-01T00:00:00Z")
    await vacate.until("SELECT * FROM audit.responder_turns WHERE responder = $1", BACKUP, message=NASTY)
    await vacate.node(second, blocker="NodeLimit")
    return first, second


async def pause_fleet(vacate, reason):
    async with Database(vacate.url) as database, database.transaction() as session:
        await controls.set_paused(session, Pause("fleet", "", "ana", reason), paused=True)
