"""The fleet page in Chromium, on what the real services write."""

import re
import signal
import socket

import pytest
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.scene import BACKUP, BUDGETS, DISARMED, NASTY, pause_fleet, start_drain
from tests.support.waiting import eventually

TOKEN = "correct-horse-battery"
expect.set_options(timeout=30_000)


@pytest.mark.system
async def test_the_page_follows_a_drain_live_and_shows_users_text_as_text(install, cluster, ns):
    vacate = await install(budgets=BUDGETS)
    # For the page alone, which must start with no Kafka.
    vacate.configure(kafka={"bootstrapServers": "127.0.0.1:1"}, web={"listen": "127.0.0.1:0", "token": TOKEN})
    server = await vacate.spawn("run", "web")
    first, _ = await start_drain(vacate, cluster, ns)
    address = (await eventually(lambda: re.search(r'"web", "url": "(.*?)"', server.log.read_text())))[1]
    async with chromium() as browser:
        page = await browser.new_page(
            viewport={"width": 1100, "height": 400}, http_credentials={"username": "ana", "password": TOKEN}
        )
        trouble, fetched = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happening: trouble.append(happening))
        page.on("request", lambda request: fetched.append(request.url))
        await page.goto(address)
        await expect(page.locator("#clusters")).to_contain_text("Reachable")
        await expect(page.locator("#drains")).to_contain_text("0/2 nodes, 1/3 pods")
        await expect(page.locator("#drains .reason")).to_have_text(DISARMED)
        await expect(page.locator("#waits")).to_contain_text(f"{BACKUP}: {DISARMED}")
        await expect(page.locator("#waits .cause.stuck")).to_contain_text(f"PodDisruptionBudget {ns}/guarded")
        await expect(page.locator("#budgets .figure")).to_have_text(["1/1", "1/10"])

        # A banner and a cause appear above the focused link.
        await page.get_by_role("searchbox").fill("half typed")
        link = page.locator("#waits").get_by_role("link", name=f"{ns}/db")
        await link.focus()
        top = (await link.bounding_box())["y"]
        assert await page.evaluate("scrollY") > 0
        await pause_fleet(vacate, NASTY)
        await expect(page.locator(".banner")).to_contain_text(DISARMED)
        await expect(link).to_be_focused()
        assert abs((await link.bounding_box())["y"] - top) < 2
        await expect(page.get_by_role("searchbox")).to_have_value("half typed")

        await link.click()
        await expect(page.locator(".lane > b")).to_have_text(["Admission", BACKUP, "Evictor"])
        turn = page.locator(".lane", has_text=BACKUP)
        await expect(turn.locator(".message")).to_have_text(DISARMED)
        assert (await turn.locator("rect.Active").bounding_box())["width"] > 100
        await expect(page.locator("#history .event", has_text=DISARMED)).to_have_count(2)
        await vacate.progress(
            (await vacate.eviction(await cluster.get("pods", "db", ns)))["id"], BACKUP, "Completed"
        )
        await expect(turn.locator("rect.Completed")).to_be_visible()
        assert await page.locator("main img").count() == 0

        await page.get_by_role("link", name="Evictions").click()
        await page.get_by_role("textbox", name="Node").fill(first)
        await page.get_by_role("combobox", name="State").select_option("Evicted")
        await page.get_by_role("button", name="Filter").click()
        await expect(page).to_have_url(re.compile(f"node={first}.*state=Evicted"))
        await expect(page.locator("tbody td:first-child")).to_have_text([f"{ns}/free"])
        await expect(page.get_by_role("combobox", name="State")).to_have_value("Evicted")
        assert trouble == []
        assert all(url.startswith(address) for url in fetched)

        await expect(page.locator("#live")).to_have_text("Live")
        server.send_signal(signal.SIGTERM)
        assert await server.wait() == 0
        await expect(page.locator("#live")).to_contain_text("Stale since")
        await expect(page.locator("tbody")).to_contain_text(f"{ns}/free")
    assert TOKEN not in server.log.read_text()


async def test_plain_run_serves_the_page_only_if_it_is_configured_and_names_a_port_in_use(install):
    vacate = await install(start=False, clusters=[])
    process = await vacate.spawn("run")
    started = await eventually(lambda: re.search(r'"services": \[.*?\]', process.log.read_text()))
    assert "projector" in started[0]
    assert "web" not in started[0]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        vacate.configure(clusters=[], web={"listen": listen})
        code, _, error = await vacate.cli("run")
    assert code == 1
    assert error.endswith(f"vacate: web.listen: cannot listen on {listen}: Address already in use\n")
