"""The CPU time of admitting one eviction, with a short queue and with one ten times as long."""

import gc
import time
from datetime import UTC, datetime
from random import Random

from benchmarks.harness import Bench, Figure
from vacate.domain import events as ev
from vacate.domain.decide import handle
from vacate.domain.fleet import Fleet
from vacate.domain.inputs import Configure, Gone, Intent, Message, PodsFound, Report, Tick
from vacate.domain.policy import Budget, ClusterPolicy, Policy
from vacate.domain.values import Pod, PodsTarget, Target

SHORT, LONG, MOST_GROWTH = 5_000, 50_000, 2
ROUNDS, ADMISSIONS_A_ROUND = 5, 400
REQUESTERS, ZONES, REPLICAS = 4, 3, 10
# Each requester empties one zone. The zones' limits and the fleet's fill in turn, which is the hard case.
BUDGETS = (
    Budget("per-workload", ("cluster", "workload"), max_in_flight=2),
    Budget("per-zone", ("cluster", "zone"), max_in_flight=20),
    Budget("fleet", max_in_flight=55),
)
NOW = datetime(2027, 1, 1, tzinfo=UTC)


class Backlog:
    def __init__(self, waiting: int) -> None:
        self._fleet, self._random = Fleet(), Random(1)
        self._in_flight: list[str] = []
        self._fold(
            Configure(Policy({"c": ClusterPolicy("none", {})}, 60, 60, 60, 100, 100, None, (), BUDGETS))
        )
        for number in range(REQUESTERS):
            key = "c", f"team-{number}.example/drain", "all"
            target = Target(pods=PodsTarget("ns"))
            handle(self._fleet, Intent(*key, "Eviction", "t", "/", NOW, target, may_withdraw_any=True), NOW)
            # As many more as will be admitted, so that at least `waiting` wait throughout.
            size = (waiting + ROUNDS * ADMISSIONS_A_ROUND) // REQUESTERS + 20
            pods = tuple(
                Pod(
                    "ns",
                    "pod",
                    f"{number}-{n}",
                    "node",
                    f"zone-{number % ZONES}",
                    f"{number}-{n // REPLICAS}",
                )
                for n in range(size)
            )
            self._fold(Report("c", NOW, NOW, (PodsFound(self._fleet.named[key].id, 1, pods, True),)))

    def _fold(self, message: Message) -> int:
        events = handle(self._fleet, message, NOW) + handle(self._fleet, Tick(NOW), NOW)
        self._fleet.forget_finished(self._fleet.take_changes().entities.values())
        admitted = [event.eviction for event in events if isinstance(event, ev.EvictionAdmitted)]
        self._in_flight += admitted
        return len(admitted)

    def round(self) -> float:
        """CPU seconds for one pod to go and the next eviction to take its slot."""
        admitted, started = 0, time.process_time()
        while admitted < ADMISSIONS_A_ROUND:
            leaving = self._in_flight.pop(self._random.randrange(len(self._in_flight)))
            admitted += self._fold(Report("c", NOW, NOW, (Gone(leaving, "PodDeleted", "vacate"),)))
        return (time.process_time() - started) / admitted


async def figures(bench: Bench) -> list[Figure]:
    """Averaged over rounds that alternate between the two sizes."""
    backlogs = Backlog(SHORT), Backlog(LONG)
    gc.collect()
    rounds = [[backlog.round() for backlog in backlogs] for _ in range(ROUNDS)]
    short, long = (1e6 * sum(costs) / ROUNDS for costs in zip(*rounds, strict=True))
    work, met = f"admitting one of {LONG:,} waiting", long <= MOST_GROWTH * short
    return [Figure(work, long, "µs of CPU", short, f"one of {SHORT:,}", "twice at most", met)]
