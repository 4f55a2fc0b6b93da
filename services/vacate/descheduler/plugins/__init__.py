"""The plugins that come with vacate, and the look-up of those from other packages."""

from importlib.metadata import entry_points

from vacate.descheduler.framework import Plugin
from vacate.descheduler.plugins.default_evictor import DefaultEvictor
from vacate.descheduler.plugins.duplicates import RemoveDuplicates
from vacate.descheduler.plugins.pod_state import (
    PodLifeTime,
    RemoveFailedPods,
    RemovePodsHavingTooManyRestarts,
)
from vacate.descheduler.plugins.topology_spread import RemovePodsViolatingTopologySpreadConstraint
from vacate.descheduler.plugins.utilization import HighNodeUtilization, LowNodeUtilization
from vacate.descheduler.plugins.violations import (
    RemovePodsViolatingInterPodAntiAffinity,
    RemovePodsViolatingNodeAffinity,
    RemovePodsViolatingNodeTaints,
)
from vacate.errors import VacateError

ENTRY_POINT_GROUP = "vacate.descheduler.plugins"

BUILT_IN: dict[str, type[Plugin]] = {
    plugin.__name__: plugin
    for plugin in (
        DefaultEvictor,
        PodLifeTime,
        RemoveFailedPods,
        RemovePodsHavingTooManyRestarts,
        RemovePodsViolatingNodeTaints,
        RemovePodsViolatingNodeAffinity,
        RemovePodsViolatingInterPodAntiAffinity,
        RemoveDuplicates,
        RemovePodsViolatingTopologySpreadConstraint,
        LowNodeUtilization,
        HighNodeUtilization,
    )
}


def find_plugin(name: str) -> type[Plugin] | None:
    """Another package's code is imported only when a policy names its plugin."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            plugin = entry.load()
        except (ImportError, AttributeError) as error:
            raise VacateError(f"plugin {name} ({entry.value}) cannot be loaded: {error}") from error
        if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
            raise VacateError(f"plugin {name} ({entry.value}) must subclass Deschedule, Balance or Evictor")
        return plugin
    return None
