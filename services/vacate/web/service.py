"""Serves the fleet page. It needs only Postgres."""

from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from vacate.config import Settings
from vacate.config.settings import Web
from vacate.errors import VacateError
from vacate.listener import listen
from vacate.store.database import Database
from vacate.web import access, api, pages
from vacate.web.answers import ANSWERS, Answers, status_of

log = structlog.get_logger(service="web")


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        if request.path.startswith(api.PREFIX):
            return api.respond(api.Problem("no such path; /api/openapi.json lists them"), 404)
        raise
    except VacateError as error:
        if request.path.startswith(api.PREFIX):
            return api.respond(api.Problem(str(error)), status_of(error))
        return pages.render(request, "error", status_of(error), error=str(error))


def application(settings: Web, database: Database) -> web.Application:
    app = web.Application(middlewares=[access.guard(settings), _explain_errors])
    app[ANSWERS] = Answers(database)
    app.on_response_prepare.append(access.add_headers)
    app.on_cleanup.append(lambda _: app[ANSWERS].close())
    app.add_routes([*api.routes, *pages.routes, web.static("/static", Path(__file__).parent / "static")])
    return app


async def run_web(settings: Settings) -> None:
    options = settings.web or Web()
    # A pool of its own, so that viewers never take a connection from a projector in the same process.
    async with Database(settings.postgres.url.get_secret_value()) as database:
        app = application(options, database)
        await listen(
            app, "web.listen", options.listen, lambda url: log.info("serving the fleet page", url=url)
        )
