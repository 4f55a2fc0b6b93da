"""The JSON API, and its OpenAPI document."""

from functools import cache
from importlib.metadata import version
from typing import Any

from aiohttp import web
from msgspec import json

from vacate.errors import VacateError
from vacate.store.queries import history, subjects, why
from vacate.store.queries.filters import DEFAULT_LIMIT, MAX_LIMIT
from vacate.store.queries.listings import LISTINGS
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import Explanation, History, Overview, Page, Record
from vacate.web.answers import ANSWERS, LISTING, number, parameters

PREFIX = "/api/v1"
routes = web.RouteTableDef()

_OF_SUBJECT = ("subject", "cluster", "requester")
_OF_HISTORY = (*_OF_SUBJECT, "limit", "before")
_PARAMETERS = {
    "cluster": "Only in this cluster.",
    "requester": "Only this requester's.",
    "request": "Only of the request with this name or id.",
    "namespace": "Only in this namespace.",
    "pod": "Only pods of this name.",
    "node": "Only this node, or the pods on it.",
    "state": "A state, or Open for all that is unfinished.",
    "blocker": "Only what has this kind of wait.",
    "subject": "NAMESPACE/POD, a node, a request's name or id, or an eviction's id.",
    "limit": f"Items in a page. Default: {DEFAULT_LIMIT}, or {history.DEFAULT_EVENTS} events of a history.",
    "after": "The `next` of the page before.",
    "before": "The `earlier` of the page before.",
}
_NUMBERS = {"limit": {"minimum": 1, "maximum": MAX_LIMIT}, "before": {"minimum": 1}}


class Problem(Record):
    error: str


def respond(record: object, status: int = 200) -> web.Response:
    return web.Response(body=json.encode(record), status=status, content_type="application/json")


@routes.get(f"{PREFIX}/overview")
async def overview(request: web.Request) -> web.Response:
    return respond(await request.app[ANSWERS].overview(request))


@routes.get(f"{PREFIX}/{LISTING}")
async def listing(request: web.Request) -> web.Response:
    return respond(await request.app[ANSWERS].listing(request))


@routes.get(f"{PREFIX}/why")
async def explanation(request: web.Request) -> web.Response:
    given = parameters(request, _OF_SUBJECT)

    async def query(now: Reading) -> Explanation:
        return await why.explain_name(now, *map(given.get, _OF_SUBJECT))

    return respond(await request.app[ANSWERS].read(request.path_qs, query))


@routes.get(f"{PREFIX}/history")
async def timeline(request: web.Request) -> web.Response:
    given = parameters(request, _OF_HISTORY)
    paging = {name: number(name, given[name]) for name in ("limit", "before") if name in given}
    if "subject" not in given:
        raise VacateError("subject: is required")

    async def query(now: Reading) -> History:
        subject = await subjects.find(now, given["subject"], given.get("cluster"), given.get("requester"))
        return await history.history(now, subject, **paging)

    return respond(await request.app[ANSWERS].read(request.path_qs, query))


@routes.get("/api/openapi.json")
async def document(_: web.Request) -> web.Response:
    return respond(openapi())


def _parameter(operation: str, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "in": "query",
        "description": _PARAMETERS[name],
        "required": (operation, name) == ("history", "subject"),
        "schema": {"type": "integer", **_NUMBERS[name]} if name in _NUMBERS else {"type": "string"},
    }


@cache
def openapi() -> dict[str, Any]:
    pages: Any = Page
    operations = {
        "overview": ("The fleet at a glance", Overview, ("cluster",)),
        "why": ("What holds up the subject, or else the fleet", Explanation, _OF_SUBJECT),
        "history": ("The subject's timeline", History, _OF_HISTORY),
    } | {
        name: (listing.about, pages[listing.record], (*listing.filters, "limit", "after"))
        for name, listing in LISTINGS.items()
    }
    (problem, *results), schemas = json.schema_components(
        [Problem, *(result for _, result, _ in operations.values())],
        ref_template="#/components/schemas/{name}",
    )

    def response(description: str, schema: object) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    failures = {
        "400": response("A parameter is unknown or not valid", problem),
        "401": {"description": "The token is missing or wrong"},
        "404": response("There is no record of the subject or the cluster", problem),
        "503": response("Postgres does not answer", problem),
    }
    paths = {
        f"{PREFIX}/{name}": {
            "get": {
                "operationId": name,
                "summary": summary,
                "parameters": [_parameter(name, parameter) for parameter in names],
                "responses": {"200": response(summary, result), **failures},
            }
        }
        for (name, (summary, _, names)), result in zip(operations.items(), results, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "vacate", "version": version("vacate")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }
