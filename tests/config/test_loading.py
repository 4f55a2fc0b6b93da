import json
from datetime import time

import pytest

from vacate.config import load
from vacate.config.documents import parse_documents
from vacate.domain.policy import Budget, Rate, Window
from vacate.errors import VacateError

BASE = 'kafka: {bootstrapServers: ["127.0.0.1:9092"]}\npostgres: {url: "postgresql://v:secret@db/v"}\n'
FULL = f"""{BASE}clusters:
  - name: one  # Zürich
    kubeconfig: kube/config
    labels: {{country: no, version: 1.10, spare: ""}}
budgets:
  - name: night
    per: [cluster, zone]
    maxInFlight: 010
    rate: {{evictions: 5, per: 1m30s}}
    windows:
      - {{days: [Mon, friday], start: 22:00, end: 24:00, timeZone: Europe/Zurich}}
responders:
#  - name: a.io/b
"""


@pytest.fixture
def loaded(tmp_path):
    def loaded(content, **environment):
        path = tmp_path / "vacate.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path, environment)

    return loaded


def test_values_mean_what_was_typed_and_paths_start_at_the_file(loaded, tmp_path):
    settings = loaded(FULL)
    window = Window((0, 4), time(22), time(0), "Europe/Zurich")
    budget = Budget("night", ("cluster", "zone"), max_in_flight=10, rate=Rate(5, 90), windows=(window,))
    assert settings.policy().budgets == (budget,)
    assert settings.cluster("one").labels == {"country": "no", "version": "1.10", "spare": ""}
    assert settings.cluster("one").kubeconfig == tmp_path / "kube/config"
    assert "secret" not in repr(settings)


SAVED = {
    "crlf": FULL.replace("\n", "\r\n"),
    "bom": "\ufeff" + FULL,
    "utf-16": FULL.encode("utf-16"),
    "markers": f"# vacate\n---\n{FULL}---\n",
    "trailing spaces": FULL.replace("\n", "  \n").rstrip(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_loads_the_same_however_it_was_saved(loaded, form):
    assert loaded(SAVED[form]) == loaded(FULL)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("escaped", [True, False])
def test_any_text_in_json_is_read_as_it_was_written(escaped, encoding):
    texts = {"🚚": ["é 🚚", r"\ud83d\ude9a", '\\"\n\t/', "a \x7f\x85\u2028 b"]}
    content = json.dumps(texts | {"n": 1}, ensure_ascii=escaped, indent="\t").encode(encoding)
    assert parse_documents(content, "file") == [texts | {"n": "1"}]


def budget(text):
    return f"{BASE}budgets: [{{name: b, {text}}}]"


def window(text):
    return budget(f"windows: [{{{text}}}]")


BAD = {
    "kafka: required": "",
    "must be one YAML document": f"{BASE}---\n{BASE}",
    "line 3: not valid YAML": BASE + "\tclusters: []",
    "line 3: not valid YAML: 'kafka' is given twice": BASE + BASE,
    "line 3: not valid YAML: could not determine a constructor": BASE + "maxOpenRequests: !!int many",
    "line 2: not valid YAML: found invalid Unicode": '{"a":\n"\\ud83d"}',
    "nested too deeply": "- " * 200_000,
    "not UTF-8": FULL.encode("latin-1"),
    "over the limit of 16 MiB": " " * (16 * 2**20 + 1),
    "budget: unknown key": BASE + "budget: []",
    r"'a\nb': unknown key": BASE + r'"a\nb": 1',
    "postgres.url: must start with postgresql://": BASE.replace("postgresql", "mysql"),
    "kafka.bootstrapServers[0]: '127.0.0.1' is not host:port": BASE.replace(":9092", ""),
    "heartbeatDeadline: invalid duration '20'": BASE + "heartbeatDeadline: 20",
    "heartbeatDeadline: should be greater than 0": BASE + "heartbeatDeadline: -1s",
    "nothing under 20m": BASE + "heartbeatDeadline: 1m\nclusters: [{name: a, mode: native}]",
    "clusters: the name 'a' is used twice": BASE + "clusters: [{name: a}, {name: a}]",
    "clusters[0]: inCluster cannot go": BASE + "clusters: [{name: a, inCluster: true, context: b}]",
    "responders[0]: give selector": BASE + "responders: [{name: a.io/b, priority: 1000}]",
    "budgets[0]: limits nothing": budget("per: [zone]"),
    "budgets[0].maxInFlight: has no value": budget("maxInFlight: , maxNodes: 1"),
    "budgets[0].per: must be a list": budget("per: zone, maxNodes: 1"),
    "budgets[0]: maxNodes cannot go": budget("per: [workload], maxNodes: 1"),
    "budgets[0].maxInFlight: should be a valid integer": budget("maxInFlight: 10%"),
    "budgets[0].podSelector: an empty selector": budget("podSelector: '', maxInFlight: 1"),
    "timeZone: unknown time zone 'America'": window("start: 1:00, end: 2:00, timeZone: America"),
    "start: '1am' is not a time of day": window("start: 1am, end: 2:00, timeZone: UTC"),
    "days[0]: '1' is not a day": window("days: [1], start: 1:00, end: 2:00, timeZone: UTC"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_gets_one_line_that_names_the_cause_and_no_secret(loaded, cause):
    with pytest.raises(VacateError) as raised:
        loaded(BAD[cause])
    line = str(raised.value)
    assert cause in line and "vacate.yaml" in line
    assert line.isprintable() and "secret" not in line


def test_a_missing_file_or_none_at_all_is_named(tmp_path):
    with pytest.raises(VacateError, match=r"cannot read .*absent: No such file"):
        load(None, {"VACATE_CONFIG": str(tmp_path / "absent")})
    with pytest.raises(VacateError, match="pass --config FILE or set VACATE_CONFIG"):
        load(None, {"VACATE_PORT": "tcp://127.0.0.1:8080"})


def test_the_environment_overrides_the_file_at_any_depth(loaded):
    settings = loaded(
        FULL,
        VACATE_BUDGETS__0__RATE__PER="1h",
        VACATE_BREAKER__ENABLED="false",
        VACATE_KAFKA__BOOTSTRAP_SERVERS="[::1]:9092, b:1\n",
    )
    assert (settings.policy().budgets[0].rate, settings.policy().breaker) == (Rate(5, 3600), None)
    assert settings.kafka.bootstrap_servers == ["[::1]:9092", "b:1"]


def test_the_environment_can_build_a_list_item_by_item(loaded):
    settings = loaded(BASE, **{f"VACATE_CLUSTERS__{n}__NAME": f"c{n}" for n in range(12)})
    assert [cluster.name for cluster in settings.clusters] == [f"c{n}" for n in range(12)]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("VACATE_CLUSTERS__5__NAME", "x", "VACATE_CLUSTERS__5__NAME: the configuration has no '5'"),
        ("VACATE_BUDGETS", "[{]", "VACATE_BUDGETS, line 1: not valid YAML"),
        ("VACATE_KAFKA__SERVERS", "a:1", "kafka.servers: unknown key"),
    ],
)
def test_a_bad_variable_is_named(loaded, name, value, cause):
    with pytest.raises(VacateError, match=cause):
        loaded(FULL, **{name: value})
