"""What a process counts. A label's values come from the code or the configuration, never from a message."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

# Our own, so that a program which imports the client keeps its registry to itself.
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_SHORT = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10)
_LONG = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)

SERVICES = Gauge(
    "vacate_service_info", "The services of this process.", ["name", "version"], registry=REGISTRY
)
POSTGRES_UP = Gauge("vacate_postgres_up", "Whether this process reaches Postgres.", registry=REGISTRY)
LOG_LINES = Counter("vacate_log_lines_total", "Lines logged.", ["level"], registry=REGISTRY)

EVENTS = Counter("vacate_events_total", "Events that this projector logged.", ["type"], registry=REGISTRY)
BATCH_SECONDS = Histogram(
    "vacate_batch_seconds", "Time to decide and commit a batch.", buckets=_SHORT, registry=REGISTRY
)
EVICTION_SECONDS = Histogram(
    "vacate_eviction_seconds",
    "From an eviction's opening to its end.",
    ["cluster", "state"],
    buckets=_LONG,
    registry=REGISTRY,
)

API_RESPONSES = Counter(
    "vacate_api_responses_total",
    "Answers from API servers.",
    ["cluster", "method", "code"],
    registry=REGISTRY,
)
EVICTION_CALLS = Counter(
    "vacate_eviction_calls_total",
    "Eviction calls by what came of them, without dry runs.",
    ["cluster", "verdict"],
    registry=REGISTRY,
)
