"""DeschedulerPolicy in `descheduler/v1alpha1`. Each enabled strategy becomes a profile of its own."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from vacate.descheduler.framework import Strategy
from vacate.descheduler.plugins import BUILT_IN
from vacate.descheduler.plugins.default_evictor import DefaultEvictor
from vacate.descheduler.policy import CommonSettings, Policy, Profile
from vacate.descheduler.schema import Section
from vacate.descheduler.validation import suggestion, validate
from vacate.errors import VacateError

_STRATEGIES = {name: plugin for name, plugin in BUILT_IN.items() if issubclass(plugin, Strategy)}
_GROUPS = {
    "podLifeTime": ("maxPodLifeTimeSeconds", "states", "podStatusPhases"),
    "failedPods": ("excludeOwnerKinds", "minPodLifetimeSeconds", "reasons", "includingInitContainers"),
    "podsHavingTooManyRestarts": ("podRestartThreshold", "includingInitContainers"),
    "removeDuplicates": ("excludeOwnerKinds",),
    "nodeResourceUtilizationThresholds": (
        "thresholds",
        "targetThresholds",
        "useDeviationThresholds",
        "numberOfNodes",
    ),
}
_GROUP_OF = {
    "PodLifeTime": "podLifeTime",
    "RemoveFailedPods": "failedPods",
    "RemovePodsHavingTooManyRestarts": "podsHavingTooManyRestarts",
    "RemoveDuplicates": "removeDuplicates",
    "LowNodeUtilization": "nodeResourceUtilizationThresholds",
    "HighNodeUtilization": "nodeResourceUtilizationThresholds",
}
_PASSED_ON = (
    "namespaces",
    "labelSelector",
    "nodeAffinityType",
    "includePreferNoSchedule",
    "excludedTaints",
    "includedTaints",
    "maxPodLifeTimeSeconds",
)
_HOMES = dict.fromkeys((*_PASSED_ON, *_GROUPS, "nodeFit"), "under a strategy's params") | {
    "profiles": "in a policy with apiVersion descheduler/v1alpha2"
}


class Params(Section, extra="allow"):
    """The parameters that are not simply arguments of the strategy's plugin."""

    node_fit: bool = False
    threshold_priority: int | None = None
    threshold_priority_class_name: str = ""
    include_soft_constraints: bool = False


class StrategySettings(Section):
    enabled: bool = False
    weight: int = 0
    params: Params = Field(default_factory=Params)


class EvictorFlags(Section):
    evict_failed_bare_pods: bool = False
    evict_local_storage_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_daemon_set_pods: bool = False
    ignore_pvc_pods: bool = False


class Settings(CommonSettings, EvictorFlags):
    strategies: dict[str, StrategySettings | None] = Field(default_factory=dict)


def read_v1alpha1(document: dict[str, Any]) -> Policy:
    settings = validate(Settings, document, "", _HOMES)
    flags = settings.model_dump(by_alias=True, include=set(EvictorFlags.model_fields))
    warnings: list[str] = []
    profiles = []
    for name, strategy in settings.strategies.items():
        if name not in _STRATEGIES:
            raise VacateError(f"strategies.{name}: unknown strategy{suggestion(name, _STRATEGIES)}")
        if strategy and strategy.enabled:
            path = f"strategies.{name}.params"
            evictors = [_evictor(name, strategy.params, flags, path, warnings)]
            plugin = _strategy(name, strategy.params, path, warnings)
            profiles.append(Profile(f"strategy-{name}-profile", {name: plugin}, evictors, evictors))
    return Policy(profiles, settings.node_selector, settings.limits, warnings=warnings)


def _evictor(
    name: str, params: Params, flags: dict[str, bool], path: str, warnings: list[str]
) -> DefaultEvictor:
    if name == "PodLifeTime" and params.node_fit:
        warnings.append(f"{path}.nodeFit: has no effect on PodLifeTime in v1alpha1")
    args = flags | {
        "nodeFit": params.node_fit and name != "PodLifeTime",
        "priorityThreshold": {
            "value": params.threshold_priority,
            "name": params.threshold_priority_class_name,
        },
    }
    return validate(DefaultEvictor, args, path, {}, {"priorityThreshold": f"{path}.thresholdPriority"})


def _strategy(name: str, params: Params, path: str, warnings: list[str]) -> Strategy:
    model = _STRATEGIES[name]
    accepted = model.accepted_keys()
    args: dict[str, Any] = {}
    written_as = {key: f"{path}.{_GROUP_OF[name]}.{key}" for key in _GROUPS.get(_GROUP_OF.get(name, ""), ())}
    for group, key, value in _flatten(params, path):
        place = ".".join(filter(None, (path, group, key)))
        if key == "podStatusPhases":
            key = "states"
        elif key == "namespaces" and "evictableNamespaces" in accepted:
            key = "evictableNamespaces"
        if key not in accepted or group not in (None, _GROUP_OF.get(name)):
            warnings.append(f"{place}: has no effect on {name}")
        elif key == "states" and isinstance(value, list) and isinstance(args.get(key), list):
            args[key] = args[key] + value
        elif key in args:
            raise VacateError(f"{place}: is also set at {written_as[key]}")
        else:
            args[key], written_as[key] = value, place
    if params.include_soft_constraints and "constraints" in accepted:
        args["constraints"] = ["DoNotSchedule", "ScheduleAnyway"]
    return validate(model, args, path, {}, written_as)


def _flatten(params: Params, path: str) -> Iterator[tuple[str | None, str, Any]]:
    """Each parameter as its group (if any), key and value."""
    for key, value in (params.model_extra or {}).items():
        if key in _PASSED_ON:
            yield None, key, value
        elif key not in _GROUPS:
            known = [*_PASSED_ON, *_GROUPS, *Params.accepted_keys()]
            groups = " or ".join(group for group, keys in _GROUPS.items() if key in keys)
            hint = f" here; it belongs under params.{groups}" if groups else suggestion(key, known)
            raise VacateError(f"{path}.{key}: unknown key{hint}")
        elif not isinstance(value, dict):
            raise VacateError(f"{path}.{key}: must be a mapping")
        else:
            for inner, setting in value.items():
                if inner not in _GROUPS[key]:
                    hint = (
                        f" here; it belongs {_HOMES[inner]}"
                        if inner in _HOMES
                        else suggestion(str(inner), _GROUPS[key])
                    )
                    raise VacateError(f"{path}.{key}.{inner}: unknown key{hint}")
                if setting is not None:
                    yield key, inner, setting
