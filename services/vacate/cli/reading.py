"""`vacate get`, `why` and `history`. They need only Postgres."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from vacate.cli.common import ConfigOption, Output, OutputOption, load_settings, print_json, run_async
from vacate.errors import VacateError

if TYPE_CHECKING:
    from vacate.store.queries.reading import Reading

T = TypeVar("T")

_SUBJECT = "NAMESPACE/POD, a node, or a request's name or id. node/NAME and request/NAME say which."
_Cluster = Annotated[str | None, typer.Option("--cluster", help="Only in this cluster.")]
_Requester = Annotated[str | None, typer.Option("--requester", help="Only this requester's.")]


def _read(config: Path | None, output: Output, query: "Callable[[Reading], Awaitable[T]]") -> T:
    """With `-o json` it prints the result and ends the command."""

    from vacate.store.database import Database
    from vacate.store.queries.reading import reading

    url = load_settings(config).postgres.url.get_secret_value()

    async def read() -> T:
        async with Database(url) as database, reading(database) as now:
            return await query(now)

    result = run_async(read())
    if output is Output.JSON:
        print_json(result)
        raise typer.Exit
    return result


def get(
    what: Annotated[
        str | None,
        typer.Argument(
            help="requests, drains, evictions, nodes, cordons, clusters, pauses, budgets or rejections. "
            "Default: an overview."
        ),
    ] = None,
    cluster: _Cluster = None,
    requester: _Requester = None,
    request: Annotated[str | None, typer.Option(help="Only of the request with this name or id.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only in this namespace.")
    ] = None,
    pod: Annotated[str | None, typer.Option(help="Only pods of this name.")] = None,
    node: Annotated[str | None, typer.Option(help="Only this node, or the pods on it.")] = None,
    state: Annotated[str | None, typer.Option(help="A state, or Open for all that is unfinished.")] = None,
    blocker: Annotated[str | None, typer.Option(help="Only what has this kind of wait.")] = None,
    limit: Annotated[int, typer.Option(help="Rows in a page, up to 1,000.")] = 50,
    after: Annotated[str | None, typer.Option(help="The cursor that the page before gave.")] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Show the fleet, or list one kind of thing: open work first, then the latest to finish."""
    from vacate.cli import display
    from vacate.store.queries import listings, why

    given = {"cluster": cluster, "requester": requester, "request": request, "namespace": namespace}
    given |= {"pod": pod, "node": node, "state": state, "blocker": blocker}
    filters = {name: value for name, value in given.items() if value is not None}
    if what is None:
        if extra := [*(filters.keys() - {"cluster"}), *(["after"] if after else [])]:
            raise VacateError(f"--{min(extra)} needs something to list, as in `vacate get evictions`")
        display.overview(_read(config, output, lambda now: why.overview(now, cluster)))
        return
    name = what.lower().removesuffix("s") + "s"
    if name not in listings.LISTINGS:
        raise VacateError(f"cannot get {what!r}; there are {', '.join(listings.LISTINGS)}")
    page = _read(config, output, lambda now: listings.listed(now, name, filters, after, limit))
    if page.items:
        display.table(page.items, page.now)
    else:
        display.say(f"No {name}{' match' if filters else ''}.", err=True)
    if page.next:
        display.say(f"There are more: add --after {page.next}", err=True, dim=True)


def why(
    subject: Annotated[str | None, typer.Argument(help=f"{_SUBJECT} Default: the fleet.")] = None,
    cluster: _Cluster = None,
    requester: _Requester = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Say what holds something up, since when, whether waiting helps, and how to fix it."""
    from vacate.cli import display
    from vacate.store.queries.why import explain_name

    display.explanation(_read(config, output, lambda now: explain_name(now, subject, cluster, requester)))


def history(
    subject: Annotated[str, typer.Argument(help=_SUBJECT)],
    cluster: _Cluster = None,
    requester: _Requester = None,
    limit: Annotated[int, typer.Option(help="The latest so many events, up to 1,000.")] = 200,
    before: Annotated[int | None, typer.Option(help="Only events before this position in the log.")] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Print the timeline of a pod, a node or a request."""
    from vacate.cli import display
    from vacate.store.queries import history as timelines
    from vacate.store.queries import subjects
    from vacate.store.queries.records import History

    async def query(now: "Reading") -> History:
        return await timelines.history(
            now, await subjects.find(now, subject, cluster, requester), before, limit
        )

    display.history(_read(config, output, query))
