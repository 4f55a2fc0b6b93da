"""The alert rules and the dashboard's queries, judged by promtool."""

import json
import re
import shutil

import pytest
import yaml

from tests.support.chart import CHART, alert_rules, dashboard_queries, run
from vacate.domain.events import DeadlineMissed, Rejected
from vacate.sandbox import tools

pytestmark = pytest.mark.system

ALERTS = CHART / "monitoring/alerts.yaml"
HOUR = 60
EU = {"cluster": "eu"}
STUCK = EU | {"unit": "eviction", "kind": "Unmanaged", "waiting_helps": "false"}
SLOW = STUCK | {"kind": "DisruptionBudget", "waiting_helps": "true"}
# A busy and healthy fleet, with a sample a minute. Nothing here may raise an alert.
HEALTHY = [
    ("up", {}, "1+0x800"),
    ("vacate_postgres_up", {}, "1+0x800"),
    ("vacate_projector_running", {}, "1+0x800"),
    ("vacate_projector_lag_seconds", {}, "1 60 60 1+0x800"),
    ("vacate_log_position", {}, "100+100x800"),
    ("vacate_published_position", {}, "50+100x800"),
    ("vacate_reconciler_running", EU, "1 0 0 1+0x800"),
    ("vacate_cluster_up", EU, "1 0 0 0 0 1+0x800"),
    ("vacate_pauses", {"scope": "fleet", "paused_by": "person"}, "1+0x60"),
    ("vacate_longest_wait_seconds", STUCK | {"kind": "Paused"}, "0+60x800"),
    ("vacate_longest_wait_seconds", SLOW | {"kind": "Window"}, "0+60x800"),
    ("vacate_events_total", {"type": Rejected.type}, "0 3+0x800"),
    ("vacate_api_responses_total", EU | {"code": "401"}, "0 1+0x800"),
    ("vacate_api_responses_total", EU | {"code": "429"}, "0+9x800"),
]
# By alert: the series that take the place of healthy ones, and the minute at which it alone fires.
FAULTS = {
    "VacateFleetUnobserved": (15, ("vacate_projector_running", {}, "1 stale")),
    "VacateProjectorBehind": (5, ("vacate_projector_lag_seconds", {}, "1+60x20")),
    "VacateEventsUnpublished": (10, ("vacate_published_position", {}, "50+0x20")),
    "VacateNoReconciler": (
        10,
        ("vacate_reconciler_running", EU, "0+0x20"),
        ("vacate_cluster_up", EU, "0+0x20"),
    ),
    "VacateClusterUnreachable": (10, ("vacate_cluster_up", EU, "0+0x20")),
    "VacatePausedItself": (2, ("vacate_pauses", {"scope": "cluster", "paused_by": "vacate"}, "1+0x20")),
    "VacateLeftPaused": (13 * HOUR, ("vacate_pauses", {"scope": "fleet", "paused_by": "person"}, "1+0x800")),
    "VacateNeedsAPerson": (35, ("vacate_longest_wait_seconds", STUCK, "0+60x40")),
    "VacateWaitingLong": (7 * HOUR, ("vacate_longest_wait_seconds", SLOW, "0+60x800")),
    "VacateDeadlineMissed": (5, ("vacate_events_total", {"type": DeadlineMissed.type}, "0 0 1+0x20")),
    "VacateMessagesRejected": (10, ("vacate_events_total", {"type": Rejected.type}, "0+2x20")),
    "VacateProcessDown": (10, ("up", {}, "0+0x20")),
    "VacatePostgresUnreachable": (5, ("vacate_postgres_up", {}, "0+0x20")),
    "VacateCallsRefused": (20, ("vacate_api_responses_total", EU | {"code": "403"}, "0+5x30")),
}
PER_PROCESS = {"VacateProcessDown", "VacatePostgresUnreachable"}


def unpack_promtool(folder):
    """From the distribution, since conda-forge's Prometheus lacks it. Installing it would start a server."""
    assert shutil.which("apt-get"), "these tests need promtool on the PATH"
    (folder / "lists/partial").mkdir(parents=True)
    private = ["-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}/lists"]
    tools.run(["apt-get", *private, "update"], folder)
    # Newer releases have it as a package of its own.
    package = "promtool" if run("apt-cache", *private, "search", "-n", "^promtool$") else "prometheus"
    tools.run(["apt-get", *private, "download", package], folder)
    tools.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), "."], folder)
    shutil.rmtree(folder / "lists")


def promtool(*arguments):
    program = shutil.which("promtool")
    program = (
        program or tools.cached(tools.cache_folder(), "promtool", [], unpack_promtool) / "usr/bin/promtool"
    )
    return run(program, *arguments)


def case(faults, query, minute, samples):
    """Two replicas export the same series."""
    series = {}
    for (name, labels, values), pod in ((found, pod) for found in [*HEALTHY, *faults] for pod in "ab"):
        labels = labels | {"job": "vacate", "instance": pod, "pod": pod}
        series[name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"] = values
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}],
    }


def test_each_fault_fires_its_own_alert_once_and_a_healthy_fleet_none(tmp_path):
    assert f"{len(FAULTS)} rules found" in promtool("check", "rules", ALERTS)
    assert FAULTS.keys() == {rule["alert"] for rule in alert_rules()}
    cases = [case([], 'count_over_time(ALERTS{alertstate="firing"}[13h])', 13 * HOUR, [])]
    for alert, (minute, *faults) in FAULTS.items():
        fired = [{"labels": f'{{alertname="{alert}"}}', "value": 2 if alert in PER_PROCESS else 1}]
        cases.append(case(faults, 'count by (alertname) (ALERTS{alertstate="firing"})', minute, fired))
    document = {"rule_files": [str(ALERTS)], "evaluation_interval": "1m", "tests": cases}
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump(document))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "cases.yaml")


def test_every_query_of_the_dashboard_is_valid_promql(tmp_path):
    rules = [
        {"record": f"panel{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(dashboard_queries())
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert len(rules) > 15
    assert f"{len(rules)} rules found" in promtool("check", "rules", tmp_path / "rules.yaml")


def test_the_docs_list_every_alert():
    page = (CHART.parents[1] / "docs/operations.md").read_text()
    assert set(re.findall(r"`(Vacate\w+)`", page)) == {rule["alert"] for rule in alert_rules()}
