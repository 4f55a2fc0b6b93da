import asyncio

import pytest

from vacate.errors import UnavailableError
from vacate.tasks import persist, together


@pytest.mark.parametrize("wrap", [lambda job: job, lambda job: together(job=job)], ids=["alone", "together"])
async def test_a_job_that_fails_as_it_is_stopped_is_not_started_again(wrap):
    starts = asyncio.Queue()

    async def job():
        if not starts.empty():
            return
        starts.put_nowait(None)
        try:
            await asyncio.Event().wait()
        finally:
            raise UnavailableError("the rollback got no answer")

    task = asyncio.create_task(persist("the job", lambda: wrap(job())))
    while starts.empty():
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_the_first_error_stops_the_other_jobs_and_is_raised_as_it_is():
    other = asyncio.get_running_loop().create_future()

    async def wait():
        await other

    async def fail():
        raise UnavailableError("away")

    with pytest.raises(UnavailableError, match="away"):
        await together(wait=wait(), fail=fail())
    assert other.cancelled()
