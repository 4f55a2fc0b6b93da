"""DeschedulerPolicy in `descheduler/v1alpha2`: profiles of plugins."""

from collections import defaultdict
from functools import cache
from typing import Any, TypeVar

from pydantic import AliasChoices, Field

from vacate.descheduler.framework import Balance, Deschedule, Evictor, Plugin
from vacate.descheduler.plugins import BUILT_IN, find_plugin
from vacate.descheduler.plugins.default_evictor import DefaultEvictor
from vacate.descheduler.policy import CommonSettings, MetricsProvider, Policy, Profile
from vacate.descheduler.schema import Count, Names, Section
from vacate.descheduler.validation import suggestion, validate
from vacate.errors import VacateError
from vacate.placement.objects import NodeMetrics

_P = TypeVar("_P", bound=Plugin)
_DEFAULT_EVICTOR = DefaultEvictor.__name__
_POINT_NAMES = {Deschedule: "deschedule", Balance: "balance", Evictor: "filter and preEvictionFilter"}


class PluginConfig(Section):
    name: str
    args: dict[str, Any] = Field(default_factory=dict)


class PluginSet(Section):
    enabled: Names
    disabled: Names


def _no_plugins() -> PluginSet:
    return PluginSet.model_validate({})


class ExtensionPoints(Section):
    presort: PluginSet = Field(default_factory=_no_plugins)
    sort: PluginSet = Field(default_factory=_no_plugins)
    deschedule: PluginSet = Field(default_factory=_no_plugins)
    balance: PluginSet = Field(default_factory=_no_plugins)
    filter: PluginSet = Field(default_factory=_no_plugins)
    pre_eviction_filter: PluginSet = Field(
        default_factory=_no_plugins, validation_alias=AliasChoices("preEvictionFilter", "preevictionfilter")
    )


class ProfileSettings(Section):
    name: str = ""
    plugin_config: list[PluginConfig] = Field(default_factory=list)
    plugins: ExtensionPoints = Field(default_factory=ExtensionPoints)


class MetricsCollector(Section):
    enabled: bool = False


class Settings(CommonSettings):
    profiles: list[ProfileSettings] = Field(default_factory=list)
    grace_period_seconds: Count | None = Field(default=None, lt=2**31)
    eviction_failure_event_notification: bool = False
    metrics_collector: MetricsCollector = Field(default_factory=MetricsCollector)
    metrics_providers: list[MetricsProvider] = Field(default_factory=list)


def read_v1alpha2(document: dict[str, Any]) -> Policy:
    settings = validate(Settings, document, "", _homes())
    sources = [provider.source for provider in settings.metrics_providers]
    if settings.metrics_collector.enabled:
        sources.append("KubernetesMetrics")
    if len(set(sources)) < len(sources):
        raise VacateError(
            "metricsProviders: a source is set twice (metricsCollector is KubernetesMetrics too)"
        )
    warnings: list[str] = []
    if settings.grace_period_seconds == 0:
        warnings.append("gracePeriodSeconds: 0 is raised to 1, since 0 would not wait for the pod to stop")
    policy = Policy(
        profiles=[
            _ProfileReader(profile, f"profiles[{position}]", warnings).read()
            for position, profile in enumerate(settings.profiles)
        ],
        node_selector=settings.node_selector,
        limits=settings.limits,
        grace_period_seconds=1 if settings.grace_period_seconds == 0 else settings.grace_period_seconds,
        prometheus=next((p.prometheus for p in settings.metrics_providers if p.source == "Prometheus"), None),
        warnings=warnings,
    )
    needs = policy.needs
    for source, needed in (("KubernetesMetrics", NodeMetrics in needs.kinds), ("Prometheus", needs.queries)):
        if needed and source not in sources:
            raise VacateError(f"metricsProviders: a plugin uses source {source}, which is not listed here")
    return policy


class _ProfileReader:
    def __init__(self, settings: ProfileSettings, path: str, warnings: list[str]) -> None:
        self._settings = settings
        self._path = path
        self._warnings = warnings
        self._configured: dict[str, Plugin] = {}

    def read(self) -> Profile:
        for position, config in enumerate(self._settings.plugin_config):
            path = f"{self._path}.pluginConfig[{position}]"
            if config.name in self._configured:
                raise VacateError(f"{path}.name: {config.name} is configured twice; use a second profile")
            args = {key: value for key, value in config.args.items() if key not in ("apiVersion", "kind")}
            model = _plugin_class(config.name, f"{path}.name")
            self._configured[config.name] = validate(model, args, f"{path}.args", _homes())
        self._configured.setdefault(_DEFAULT_EVICTOR, DefaultEvictor())
        points = self._settings.plugins
        if points.presort.enabled or points.sort.enabled:
            self._warnings.append(f"{self._path}.plugins: presort and sort have no effect")
        return Profile(
            name=self._settings.name or self._path,
            strategies={
                **self._enabled("deschedule", points.deschedule, Deschedule),  # type: ignore[type-abstract]
                **self._enabled("balance", points.balance, Balance),  # type: ignore[type-abstract]
            },
            filters=self._evictors("filter", points.filter),
            pre_eviction_filters=self._evictors("preEvictionFilter", points.pre_eviction_filter),
        )

    def _evictors(self, point: str, plugins: PluginSet) -> list[Evictor]:
        if _DEFAULT_EVICTOR in plugins.disabled:
            self._warnings.append(f"{self._path}.plugins.{point}.disabled: {_DEFAULT_EVICTOR} always runs")
        default = self._enabled(point, PluginSet(enabled=[_DEFAULT_EVICTOR], disabled=[]), Evictor)
        return list((default | self._enabled(point, plugins, Evictor)).values())

    def _enabled(self, point: str, plugins: PluginSet, base: type[_P]) -> dict[str, _P]:
        found = {}
        for position, name in enumerate(plugins.enabled):
            path = f"{self._path}.plugins.{point}.enabled[{position}]"
            model = _plugin_class(name, path)
            if not issubclass(model, base):
                proper = " or ".join(text for kind, text in _POINT_NAMES.items() if issubclass(model, kind))
                raise VacateError(f"{path}: {name} does not serve {point}; it belongs under {proper}")
            if name in plugins.disabled and name != _DEFAULT_EVICTOR:
                raise VacateError(f"{path}: {name} is both enabled and disabled")
            plugin = self._configured.get(name)
            if not isinstance(plugin, base):
                raise VacateError(f"{path}: {name} needs an entry in this profile's pluginConfig")
            found[name] = plugin
        return found


def _plugin_class(name: str, path: str) -> type[Plugin]:
    model = find_plugin(name)
    if model is None:
        raise VacateError(f"{path}: unknown plugin {name!r}{suggestion(name, BUILT_IN)}")
    return model


@cache
def _homes() -> dict[str, str]:
    owners = defaultdict(list)
    for name, plugin in BUILT_IN.items():
        for key in plugin.accepted_keys():
            owners[key].append(name)
    homes = {
        key: f"directly under args in the pluginConfig of {' or '.join(names)}"
        for key, names in owners.items()
    }
    homes |= dict.fromkeys(Settings.accepted_keys(), "at the top level")
    homes |= dict.fromkeys(("pluginConfig", "plugins"), "in a profile")
    homes |= dict.fromkeys(ExtensionPoints.accepted_keys(), "under a profile's plugins")
    return homes | {"strategies": "in a policy with apiVersion descheduler/v1alpha1"}
