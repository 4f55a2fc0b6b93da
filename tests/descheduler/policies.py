"""Policies of one profile, and a short way to run them."""

import json

from tests.placement.builders import NOW, snapshot
from vacate.descheduler.engine import run_cycle
from vacate.descheduler.framework import Balance
from vacate.descheduler.loading import parse_policy
from vacate.descheduler.plugins import find_plugin

EVERY_POD = {"PodLifeTime": {"maxPodLifeTimeSeconds": 1}}


def profile(strategies, evictor=None, name="main"):
    """`strategies` maps plugin names to their arguments."""
    points = {"deschedule": {"enabled": []}, "balance": {"enabled": []}}
    for plugin in strategies:
        points["balance" if issubclass(find_plugin(plugin), Balance) else "deschedule"]["enabled"].append(
            plugin
        )
    configs = {"DefaultEvictor": evictor} | strategies
    return {
        "name": name,
        "pluginConfig": [{"name": k, "args": v} for k, v in configs.items()],
        "plugins": points,
    }


def document(*profiles, **settings):
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": profiles,
        **settings,
    }


def policy(strategies, evictor=None, **settings):
    return parse_policy(json.dumps(document(profile(strategies, evictor), **settings)))


def cycle(loaded, items, **options):
    return run_cycle(loaded, snapshot(*items), NOW, **options)


def names(result):
    return [choice.name for choice in result.chosen]


def chosen(plugin, args, items, evictor=None, **settings):
    """The names of the pods that one plugin chooses, in order."""
    result = cycle(policy({plugin: args}, evictor, **settings), items)
    assert not result.problems
    return names(result)
