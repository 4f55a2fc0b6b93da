import pytest

from tests.support.worlds import empty_store


@pytest.fixture
async def url(sandbox):
    async with empty_store(sandbox) as url:
        yield url
