import pytest

from tests.store.writer import Writer


@pytest.fixture
async def writer(store):
    return await Writer.of(store)
