"""The pages and the API over HTTP, on a real Postgres."""

import html
import re
from base64 import b64encode
from contextlib import asynccontextmanager

import jsonschema
import pytest
from aiohttp.test_utils import TestClient, TestServer

from tests.domain.world import World, named, pod
from tests.support.scene import DISARMED, NASTY
from tests.support.worlds import empty_store, store
from vacate.config.settings import Web
from vacate.domain import inputs as seen
from vacate.domain.policy import Budget
from vacate.domain.values import Blocker, Responder
from vacate.errors import VacateError
from vacate.store.database import Database
from vacate.store.queries.listings import LISTINGS
from vacate.web import access
from vacate.web.service import application

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
async def url(sandbox):
    world = World(Budget("fleet", max_in_flight=2, max_nodes=1))
    world.drain("n1", "n2", name="a&b=c", reason=NASTY)
    responder = (Responder("a.io/backup", 2000),)
    pods = pod("gone"), pod("db", responders=responder), pod("denied"), pod("x"), pod("y"), pod("z")
    world.found(*pods, name="a&b=c", node="n1")
    world.tick()
    world.about("gone", seen.Called, world.now)
    world.gone("gone")
    world.progress("a.io/backup", name="db", message=NASTY)
    world.about("denied", seen.Refused, 1, Blocker("Denied", "Pod shop/denied", NASTY))
    world.intend("Eviction", "unresolved", target=named(pod("unresolved")))
    world.intend("Withdrawn", "unknown")
    world.tick()
    async with empty_store(sandbox) as url:
        await store(url, world)
        yield url


@asynccontextmanager
async def serving(url, **settings):
    async with (
        Database(url) as database,
        TestClient(TestServer(application(Web(**settings), database))) as client,
    ):
        yield client


async def test_every_link_leads_to_a_page_where_users_text_is_only_text(url):
    pages, links = {}, {"/", "/about?q=shop/db", *(f"/{name}" for name in LISTINGS)}
    async with serving(url) as client:
        while links:
            response = await client.get(path := links.pop())
            assert response.status == 200, path
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
            pages[path] = await response.text()
            found = re.findall(r'(?:href|src)="([^"#]+)"', pages[path])
            assert all(re.match("/(?!/)", target) for target in found), "something comes from elsewhere"
            links |= set(map(html.unescape, found)) - pages.keys()
        pages["not found"] = await (await client.get("/about", params={"q": "<img src=x>"})).text()
    assert len(pages) > 30
    assert [
        path
        for path, page in pages.items()
        if "<img src=x" in page or not page.replace("\n", "").isprintable()
    ] == []
    assert DISARMED in html.unescape(pages["/"])


async def test_the_api_answers_as_its_document_says(url):
    async with serving(url) as client:
        document = await (await client.get("/api/openapi.json")).json()
        assert document["paths"].keys() == {
            f"/api/v1/{name}" for name in (*LISTINGS, "overview", "why", "history")
        }
        values = {"cluster": "c1", "subject": "shop/db", "state": "Open", "blocker": "Budget", "limit": 2}
        values |= {"before": 1000, "requester": "a.io/one", "request": "a&b=c", "node": "n1"}
        values |= {"namespace": "shop", "pod": "db", "after": ""}
        for path, item in document["paths"].items():
            parameters = item["get"]["parameters"]
            required = [parameter for parameter in parameters if parameter["name"] == "subject"]
            for chosen in ([], *([parameter] for parameter in parameters)):
                response = await client.get(
                    path, params={p["name"]: values[p["name"]] for p in required + chosen}
                )
                assert response.status == 200, await response.text()
                schema = item["get"]["responses"]["200"]["content"]["application/json"]["schema"]
                jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(
                    await response.json()
                )


async def test_the_api_pages_through_every_eviction(url):
    pods, after = [], ""
    async with serving(url) as client:
        while after is not None:
            page = await (await client.get("/api/v1/evictions", params={"limit": 4, "after": after})).json()
            pods, after = pods + [eviction["pod"] for eviction in page["items"]], page["next"]
    assert sorted(pods) == ["db", "denied", "gone", "x", "y", "z"]


async def test_bad_requests_are_refused_with_their_cause(url):
    async with serving(url) as client:
        for path, status, error in (
            ("evictions?limit=1001", 400, "limit: must be from 1 to 1,000"),
            ("evictions?limit=-1", 400, "limit: must be a whole number"),
            ("evictions?colour=red", 400, "unknown parameter 'colour'"),
            ("evictions?pod=%00", 400, "printable"),
            ("evictions?after=%C3%A9", 400, "not a cursor"),
            ("overview?cluster=c9", 404, "unknown cluster"),
            ("eviction", 404, "no such path"),
            ("history", 400, "subject: is required"),
            ("history?subject=n1&before=0", 400, "before"),
            ("why?subject=x';--", 404, "is on record"),
        ):
            response = await client.get(f"/api/v1/{path}")
            assert (response.status, error in (await response.json())["error"]) == (status, True), path
        assert (await client.post("/api/v1/evictions")).status == 405


async def test_while_postgres_refuses_the_answer_is_503_and_holds_no_password(url):
    async with serving(url + "_absent") as client:
        for path in ("/", "/api/v1/overview"):
            response = await client.get(path)
            assert response.status == 503
            assert "cannot use Postgres" in await response.text()
            assert url.rpartition("@")[0].rpartition(":")[2] not in await response.text()


@pytest.mark.parametrize(
    "listen", ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "127.0.0.1.example:80", "host:80"]
)
def test_any_address_but_loopback_needs_a_token(listen):
    with pytest.raises(VacateError, match=r"not loopback, so web\.token must be set"):
        access.guard(Web(listen=listen))
    assert access.guard(Web(listen=listen, token=TOKEN))


async def test_on_loopback_a_foreign_host_is_refused(url):
    async with serving(url) as client:
        for host, status in (
            ("localhost:9", 200),
            ("[::1]:9", 200),
            ("127.0.0.1", 200),
            ("other.example", 421),
            ("localhost.other.example:9", 421),
            ("[", 421),
        ):
            assert (await client.get("/api/v1/clusters", headers={"Host": host})).status == status, host


async def test_with_a_token_nothing_is_served_without_it(url):
    def basic(credentials):
        return f"Basic {b64encode(credentials.encode()).decode()}"

    async with serving(url, token=TOKEN) as client:
        for path in ("/", "/api/v1/overview", "/api/openapi.json", "/static/live.js"):
            for authorization, status in (
                ("", 401),
                (f"Bearer {TOKEN}x", 401),
                ("Bearer é", 401),
                ("Basic é", 401),
                (basic(f"{TOKEN}:"), 401),
                (f"Bearer {TOKEN}", 200),
                (basic(f"ana:{TOKEN}"), 200),
            ):
                assert (await client.get(path, headers={"Authorization": authorization})).status == status
