import asyncio

import pytest
from structlog.testing import capture_logs

from tests.support.waiting import eventually
from vacate.config import load, reloading
from vacate.config.live import Live
from vacate.errors import VacateError

BASE = "kafka: {bootstrapServers: '127.0.0.1:9092'}\npostgres: {url: 'postgresql://db'}\n"


def budget(limit):
    return f"{BASE}budgets: [{{name: fleet, maxInFlight: {limit}}}]\n"


class Following:
    def __init__(self, folder, logs):
        self.path, self.logs, self.objection = folder / "vacate.yaml", logs, None
        self.path.write_text(budget(1))
        self.live = Live(load(self.path))
        self.reloader = reloading.Reloader(self.live, self.path, self._check, self._check_policies)

    def _check_policies(self, settings, policies):
        if b"bad" in policies.values():
            raise VacateError("a bad policy")

    async def _check(self, settings):
        if self.objection:
            raise VacateError(self.objection)

    @property
    def limits(self):
        return [budget.max_in_flight for budget in self.live.settings.budgets]

    async def says(self, text):
        await eventually(lambda: any(text in str(entry) for entry in self.logs), 10)


@pytest.fixture
async def following(tmp_path, monkeypatch):
    for name in ("_POLL_SECONDS", "_QUIET_SECONDS", "_RETRY_SECONDS"):
        monkeypatch.setattr(reloading, name, 0.02)
    with capture_logs() as logs:
        made = Following(tmp_path, logs)
        task = asyncio.create_task(made.reloader.run())
        yield made
        assert task.cancel()


async def test_a_file_is_not_read_while_its_writer_has_it_open(following):
    with following.path.open("w") as file:
        print(BASE, file=file, flush=True)
        await following.says("still open for writing")
        assert following.limits == [1]
        file.write(budget(2).removeprefix(BASE))
    await eventually(lambda: following.limits == [2])


async def test_a_file_that_changes_while_it_is_looked_at_is_not_taken(following, monkeypatch):
    readings, seen = iter([BASE.encode()]), []
    monkeypatch.setattr(reloading, "read_bytes", lambda _: next(readings, budget(2).encode()))
    monkeypatch.setattr(following.live, "replace", seen.append)
    await eventually(lambda: seen)
    assert len(seen[0].budgets) == 1


async def test_an_emptied_file_does_not_lift_the_budgets(following, monkeypatch):
    monkeypatch.setenv("VACATE_KAFKA__BOOTSTRAP_SERVERS", "127.0.0.1:9092")
    monkeypatch.setenv("VACATE_POSTGRES__URL", "postgresql://db")
    following.path.write_text("")
    await following.says("is empty")
    following.path.unlink()
    await following.says("cannot read")
    assert following.limits == [1]


async def test_a_refused_file_is_reported_once_and_taken_when_its_cause_is_gone(following):
    following.objection = "no such topic"
    following.path.write_text(budget(2))
    await following.says("no such topic")
    await asyncio.sleep(0.2)
    assert (following.limits, len(following.logs)) == ([1], 1)
    following.objection = None
    await eventually(lambda: following.limits == [2])


async def test_keys_that_need_a_restart_are_named_and_the_rest_reload(following):
    following.path.write_text(budget(2).replace("9092", "9093").replace("//db", "//u:hunter2@other"))
    await following.says("until a restart")
    assert following.logs[-1]["keys"] == ["kafka.bootstrapServers", "postgres"]
    assert (following.limits, following.live.settings.kafka.bootstrap_servers) == ([2], ["127.0.0.1:9092"])
    assert "hunter2" not in str(following.logs)


async def test_a_policy_file_is_followed_and_a_bad_one_holds_up_only_the_descheduler(following):
    policy, live = following.path.with_name("policy.yaml"), following.live
    section = "descheduler: {policies: [{name: a, file: policy.yaml}]}\n"
    following.path.write_text(budget(1) + section)
    await following.says("cannot read")
    for content in (b"first", b"second"):
        policy.write_bytes(content)
        await eventually(lambda content=content: live.policies == {policy: content})

    policy.write_bytes(b"bad")
    await following.says("keeping the old policies")
    following.path.write_text(budget(2) + section)
    await eventually(lambda: following.limits == [2])
    policy.unlink()
    following.logs.clear()
    following.path.write_text(budget(3) + section.replace("name: a", "name: b"))
    await following.says("keeping the old configuration")
    assert (following.limits, live.policies) == ([2], {policy: b"second"})

    following.path.write_text(budget(3))
    await eventually(lambda: (following.limits, live.policies) == ([3], {}))
