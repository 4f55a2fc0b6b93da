import pytest

from tests.support.installation import Installation


@pytest.fixture
async def store(sandbox, tmp_path):
    """An installation with nothing running, whose tables must equal the fold of its log at the end."""
    installation = Installation(sandbox, tmp_path)
    await installation.create(clusters=[{"name": "c1"}], maxOpenRequests=50)
    yield installation
    assert await installation.close() == []
