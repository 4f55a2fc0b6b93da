"""The pages. Every value that a template prints is escaped, with its control characters made visible."""

from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from vacate import text
from vacate.store.queries import history, subjects, why, wording
from vacate.store.queries.kinds import KINDS
from vacate.store.queries.listings import LISTINGS
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import Explanation, History, Wait
from vacate.web import drawing
from vacate.web.answers import ANSWERS, LISTING, number, parameters

routes = web.RouteTableDef()

# Each of these query parameters of /about names a subject; `q` is the search box.
_NAMINGS: dict[str, subjects.SubjectKind | None] = {
    "q": None,
    "pod": "pod",
    "node": "node",
    "request": "request",
    "eviction": "eviction",
}


def link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, safe="/")
    return f"{path}?{given}" if given else path


def by_cause(waits: list[Wait]) -> list[list[Wait]]:
    causes: dict[tuple[str, bool], list[Wait]] = {}
    for wait in waits:
        causes.setdefault((wait.kind, wait.waiting_helps), []).append(wait)
    return list(causes.values())


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else text.printable(value) if isinstance(value, str) else value


_TEMPLATES = Environment(
    loader=PackageLoader("vacate.web"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(text=text, wording=wording, drawing=drawing, link=link, by_cause=by_cause)
_TEMPLATES.filters["n"] = "{:,}".format


def render(request: web.Request, template: str, status: int = 200, **context: Any) -> web.Response:
    page = _TEMPLATES.get_template(f"{template}.html").render(
        path=request.path, query=request.query, **context
    )
    response = web.Response(text=page, status=status, content_type="text/html")
    response.enable_compression()
    return response


@routes.get("/")
async def overview(request: web.Request) -> web.Response:
    fleet = await request.app[ANSWERS].overview(request)
    return render(request, "overview", fleet=fleet, now=fleet.now)


@routes.get(f"/{LISTING}")
async def listing(request: web.Request) -> web.Response:
    page, name = await request.app[ANSWERS].listing(request), request.match_info["listing"]
    source = LISTINGS[name].source
    choices = {"state": ("Open", *source.states), "blocker": sorted(KINDS)} if source else {}
    return render(
        request, "listing", name=name, listing=LISTINGS[name], page=page, choices=choices, now=page.now
    )


@routes.get("/about")
async def about(request: web.Request) -> web.Response:
    given = parameters(request, [*_NAMINGS, "cluster", "before"])
    naming = next((name for name in _NAMINGS if name in given), None)
    if naming is None:
        raise web.HTTPFound("/")
    before = number("before", given["before"]) if "before" in given else None

    async def query(now: Reading) -> tuple[subjects.Subject, Explanation, History]:
        subject = await subjects.find(now, given[naming].strip(), given.get("cluster"), kind=_NAMINGS[naming])
        return subject, await why.explain(now, subject), await history.history(now, subject, before)

    subject, found, timeline = await request.app[ANSWERS].read(request.path_qs, query)
    return render(request, "about", subject=subject, found=found, timeline=timeline, now=found.now)
