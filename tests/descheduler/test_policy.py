import json
import re
import textwrap
from pathlib import Path

import pytest

from tests.descheduler.policies import EVERY_POD, document, policy, profile
from vacate.descheduler.loading import parse_policy
from vacate.errors import VacateError

CLEAN = """\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: main
  pluginConfig:
  - name: DefaultEvictor
    args:
      nodeFit: true
  - name: RemoveDuplicates
  plugins:
    balance:
      enabled: [RemoveDuplicates]
"""
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\ndata:\n  policy.yaml: |\n" + textwrap.indent(CLEAN, "    ")


def refusal(content):
    with pytest.raises(VacateError) as error:
        parse_policy(content if isinstance(content, str | bytes) else json.dumps(content))
    return str(error.value)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# ours\n---\n{CLEAN}---\n",
        CONFIG_MAP,
        f"kind: ServiceAccount\n---\n{CONFIG_MAP}",
        json.dumps(document(profile({"RemoveDuplicates": None}, {"nodeFit": True})), indent="\t"),
    ],
)
def test_a_policy_loads_the_same_however_it_was_saved(content):
    assert parse_policy(content) == parse_policy(CLEAN)


def test_node_fit_outside_args_is_refused_with_its_place_and_its_home():
    assert refusal(CLEAN.replace("    args:\n      nodeFit", "    nodeFit")) == (
        "policy: profiles[0].pluginConfig[0].nodeFit: unknown key here; "
        "it belongs directly under args in the pluginConfig of DefaultEvictor"
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("nodeFit", "nodefit", "pluginConfig[0].args.nodefit: unknown key; did you mean nodeFit?"),
        ("true", "maybe", "args.nodeFit: must be a valid boolean"),
        ("true", "true\n      nodeFit: false", "line 9: not valid YAML: 'nodeFit' is given twice"),
        ("nodeFit: true", "maxNoOfPodsToEvictTotal: 1", "belongs at the top level"),
        (
            "balance",
            "deschedule",
            "enabled[0]: RemoveDuplicates does not serve deschedule; it belongs under balance",
        ),
        ("[RemoveDuplicates]", "[RemoveDuplicate]", "did you mean RemoveDuplicates?"),
        (
            "[RemoveDuplicates]",
            "[RemoveDuplicates]\n      disabled: [RemoveDuplicates]",
            "enabled and disabled",
        ),
        ("  - name: RemoveDuplicates\n", "", "needs an entry in this profile's pluginConfig"),
        ("name: RemoveDuplicates", "name: DefaultEvictor", "configured twice"),
        ("v1alpha2", "v2", "apiVersion: must be"),
        ("v1alpha2", "v1alpha1", "profiles: unknown key here"),
        ("DeschedulerPolicy", "Policy", "found 0"),
        ("profiles:", "profiles: [", "not valid YAML"),
        ("profiles:", "nodeSelector: a b\nprofiles:", "nodeSelector: invalid selector"),
        ("profiles:", "maxNoOfPodsToEvictTotal: -1\nprofiles:", "maxNoOfPodsToEvictTotal: must be greater"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(old, new, cause):
    assert cause in refusal(CLEAN.replace(old, new))


LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}


@pytest.mark.parametrize(
    ("plugin", "args", "cause"),
    [
        ("PodLifeTime", {}, "args: set maxPodLifeTimeSeconds"),
        ("PodLifeTime", {"states": ["Sleeping"]}, "args.states[0]: must be 'Running'"),
        ("PodLifeTime", {"conditions": [{}]}, "args.conditions[0]: set type"),
        (
            "RemoveFailedPods",
            {"namespaces": {"include": ["a"], "exclude": ["b"]}},
            "args.namespaces: set include",
        ),
        ("RemoveFailedPods", {"labelSelector": {"app": "web"}}, "args.labelSelector.app: unknown key"),
        ("RemoveFailedPods", {"labelSelector": {"matchLabels": {"a": ["b"]}}}, "matchLabels.a: must be text"),
        ("RemovePodsHavingTooManyRestarts", {}, "args.podRestartThreshold: is required"),
        ("RemovePodsViolatingNodeAffinity", {"nodeAffinityType": []}, "must not be empty"),
        ("RemovePodsViolatingNodeTaints", {"includedTaints": ["a"], "excludedTaints": ["b"]}, "not both"),
        ("LowNodeUtilization", LOW | {"thresholds": {"cpu": 60}}, "thresholds.cpu is above"),
        ("LowNodeUtilization", LOW | {"thresholds": {"pods": 5}}, "the same resources"),
        ("LowNodeUtilization", LOW | {"metricsUtilization": {"source": "Prometheus"}}, "prometheus.query"),
        ("HighNodeUtilization", {"thresholds": {"cpu": "nan"}}, "args.thresholds.cpu: must be"),
        ("HighNodeUtilization", {"thresholds": {"cpu": 101}}, "args.thresholds.cpu: must be less"),
        (
            "HighNodeUtilization",
            {"thresholds": {"cpu": 1}, "evictableNamespaces": {"include": ["a"]}},
            "only exclude",
        ),
        ("DefaultEvictor", {"minPodAge": 5}, "args.minPodAge: invalid duration"),
        ("DefaultEvictor", {"priorityThreshold": {"name": "a", "value": 1}}, "not both"),
        (
            "DefaultEvictor",
            {"ignorePvcPods": True, "podProtections": {"extraEnabled": ["PodsWithPVC"]}},
            "not both",
        ),
    ],
)
def test_bad_arguments_are_refused_with_their_path(plugin, args, cause):
    assert cause in refusal(document({"pluginConfig": [{"name": plugin, "args": args}]}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#" * (2**24 + 1), "16 MiB"),
        (b"\xff\x00\x01", "not UTF-8"),
        (CLEAN + "---\n" + CLEAN, "found 2"),
    ],
    ids=["large", "binary", "two"],
)
def test_a_file_that_is_not_one_policy_is_refused(content, cause):
    assert cause in refusal(content)


def test_a_metrics_source_without_a_provider_is_refused():
    args = LOW | {"metricsUtilization": {"metricsServer": True}}
    assert "metricsProviders:" in refusal(document(profile({"LowNodeUtilization": args})))


def test_a_grace_period_of_zero_is_raised_with_a_warning():
    loaded = policy(EVERY_POD, gracePeriodSeconds=0)
    assert (loaded.grace_period_seconds, len(loaded.warnings)) == (1, 1)


def v1alpha1(name, params, **settings):
    strategies = {name: {"enabled": True, "params": params}}
    strategies.setdefault("RemoveFailedPods", {"enabled": False})
    return {
        "apiVersion": "descheduler/v1alpha1",
        "kind": "DeschedulerPolicy",
        "strategies": strategies,
        **settings,
    }


SHOP = {"exclude": ["shop"]}


@pytest.mark.parametrize(
    ("name", "params", "args"),
    [
        ("PodLifeTime", {"maxPodLifeTimeSeconds": 9}, {"maxPodLifeTimeSeconds": 9}),
        (
            "PodLifeTime",
            {
                "podLifeTime": {
                    "maxPodLifeTimeSeconds": 9,
                    "podStatusPhases": ["Pending"],
                    "states": ["Running"],
                }
            },
            {"maxPodLifeTimeSeconds": 9, "states": ["Pending", "Running"]},
        ),
        (
            "RemoveFailedPods",
            {"failedPods": {"reasons": ["a"]}, "namespaces": SHOP},
            {"reasons": ["a"], "namespaces": SHOP},
        ),
        (
            "RemovePodsHavingTooManyRestarts",
            {"podsHavingTooManyRestarts": {"podRestartThreshold": 3}},
            {"podRestartThreshold": 3},
        ),
        (
            "RemoveDuplicates",
            {"removeDuplicates": {"excludeOwnerKinds": ["Job"]}},
            {"excludeOwnerKinds": ["Job"]},
        ),
        ("RemovePodsViolatingNodeTaints", {"excludedTaints": ["a"]}, {"excludedTaints": ["a"]}),
        ("RemovePodsViolatingInterPodAntiAffinity", None, {}),
        (
            "RemovePodsViolatingTopologySpreadConstraint",
            {"includeSoftConstraints": True},
            {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
        ),
        (
            "LowNodeUtilization",
            {"nodeResourceUtilizationThresholds": LOW, "namespaces": SHOP},
            LOW | {"evictableNamespaces": SHOP},
        ),
    ],
)
def test_a_v1alpha1_strategy_becomes_its_plugin(name, params, args):
    [converted] = parse_policy(json.dumps(v1alpha1(name, params))).profiles
    assert converted.strategies == policy({name: args}).profiles[0].strategies


def test_v1alpha1_settings_reach_the_evictor_and_the_limits():
    params = {"nodeFit": True, "thresholdPriority": 7, "labelSelector": {}}
    old = parse_policy(
        json.dumps(v1alpha1("RemoveDuplicates", params, ignorePvcPods=True, maxNoOfPodsToEvictPerNode=2))
    )
    evictor = {"nodeFit": True, "priorityThreshold": {"value": 7}, "ignorePvcPods": True}
    new = policy({"RemoveDuplicates": {}}, evictor, maxNoOfPodsToEvictPerNode=2)
    assert (old.profiles[0].plugins, old.limits) == (new.profiles[0].plugins, new.limits)
    assert old.warnings == [
        "strategies.RemoveDuplicates.params.labelSelector: has no effect on RemoveDuplicates"
    ]


@pytest.mark.parametrize(
    ("name", "params", "cause"),
    [
        ("PodLifetime", {}, "strategies.PodLifetime: unknown strategy; did you mean PodLifeTime?"),
        (
            "PodLifeTime",
            {"podLifeTime": {"maxPodLifeTimeSeconds": "1h"}},
            "params.podLifeTime.maxPodLifeTimeSeconds: must",
        ),
        ("PodLifeTime", {"podLifeTime": {"nodeFit": True}}, "it belongs under a strategy's params"),
        (
            "PodLifeTime",
            {"maxPodLifeTimeSeconds": 1, "podLifeTime": {"maxPodLifeTimeSeconds": 2}},
            "is also set at",
        ),
        ("LowNodeUtilization", LOW, "it belongs under params.nodeResourceUtilizationThresholds"),
        ("RemovePodsHavingTooManyRestarts", {}, "podsHavingTooManyRestarts.podRestartThreshold: is required"),
    ],
)
def test_a_v1alpha1_mistake_is_named_as_it_was_written(name, params, cause):
    assert cause in refusal(v1alpha1(name, params))


def test_the_policy_in_the_docs_loads():
    page = (Path(__file__).parents[2] / "docs/descheduler.md").read_text()
    assert parse_policy(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]).profiles[0].strategies
