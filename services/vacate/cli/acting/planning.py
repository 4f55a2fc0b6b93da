"""Shows what a drain would do."""

from collections import Counter
from typing import Any

import typer

from vacate.cli.acting import wording
from vacate.cli.acting.forecast import Forecast, Forecaster, look_at
from vacate.cli.common import Output, print_json, printable, run_async
from vacate.config import Settings
from vacate.domain.values import Pause
from vacate.errors import VacateError
from vacate.messages.intents import IntentData
from vacate.store.database import Database
from vacate.store.drains import read_pauses
from vacate.text import counted

ByNode = dict[tuple[str, str], list[Forecast]]


async def _pauses(settings: Settings) -> dict[str, Pause]:
    try:
        async with (
            Database(settings.postgres.url.get_secret_value()) as database,
            database.connect() as session,
        ):
            return await read_pauses(session)
    except VacateError as error:
        typer.echo(f"warning: pauses are left out: {printable(str(error))}", err=True)
        return {}


async def _forecast(settings: Settings, intents: list[IntentData]) -> ByNode:
    pauses, policy, by_node = await _pauses(settings), settings.policy(), ByNode()
    for intent in intents:
        seen, snapshot = await look_at(settings.cluster(intent.cluster))
        nodes, forecasts = Forecaster(seen, intent, policy, pauses).forecast(snapshot)
        by_node |= {(intent.cluster, node): [] for node in nodes}
        for one in forecasts:
            by_node[intent.cluster, one.pod.node].append(one)
    return by_node


def _as_json(one: Forecast) -> dict[str, Any]:
    return {
        "cluster": one.cluster,
        "node": one.pod.node,
        "namespace": one.pod.namespace,
        "name": one.pod.name,
        "workload": one.pod.workload or None,
        "verdict": one.verdict,
        "reason": "; ".join(_reasons(one)),
        "blockers": [wording.blocker_json(blocker, True) for blocker in (*one.holds, *one.waits)],
        "fits": one.fit and one.fit.fits,
        "fitsOn": one.fit and one.fit.node,
        "whyNoFit": (one.fit and one.fit.reason) or None,
    }


def _reasons(one: Forecast) -> list[str]:
    return [one.stays] if one.stays else [wording.explained(b, True) for b in (*one.holds, *one.waits)]


def _as_text(by_node: ByNode) -> list[str]:
    lines, forecasts = [], [one for pods in by_node.values() for one in pods]
    for (cluster, node), pods in by_node.items():
        lines.append(f"{node} in {cluster}: {counted(len(pods), 'pod')}")
        for one in pods:
            reasons, room = _reasons(one), ""
            if one.fit and not one.pod.workload:
                room = ", and nothing replaces it"
            elif one.fit and one.fit.fits:
                room = f", and its replacement fits on {one.fit.node}"
            elif one.fit:
                room = ", and its replacement does not fit"
                reasons.append(one.fit.reason)
            lines.append(
                f"  {one.pod.namespace}/{one.pod.name} {one.verdict.replace('held', 'is held')}{room}"
            )
            lines += [f"      {reason}" for reason in reasons]
    counts = Counter(one.verdict for one in forecasts)
    homeless = sum(bool(one.fit and one.pod.workload and not one.fit.fits) for one in forecasts)
    lines.append(
        f"Move: {counts['moves']}. Wait: {counts['waits']}. Held: {counts['held']}. Stay: {counts['stays']}. "
        f"Replacements with no room: {homeless}. Nothing was changed."
    )
    return lines


def show_plan(settings: Settings, intents: list[IntentData], output: Output) -> None:
    by_node = run_async(_forecast(settings, intents))
    if not by_node:
        raise VacateError("no node matches")
    if output is Output.JSON:
        result = {
            "nodes": [{"cluster": cluster, "name": node} for cluster, node in by_node],
            "pods": [_as_json(one) for pods in by_node.values() for one in pods],
        }
        print_json(result)
    else:
        typer.echo("\n".join(map(printable, _as_text(by_node))))
