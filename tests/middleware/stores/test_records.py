"""The contract of the record store on each backend, and the HTTP response to its failures."""

import asyncio

import pytest

from middleware.settings.schema import Settings
from middleware.stores.errors import StoreBackendError
from middleware.stores.factory import open_record_store
from middleware.stores.records.base import RecordStore

LONG_TTL = 60


@pytest.fixture(params=["sqlite", "redis"])
async def record_store(request, tmp_path):
    redis_url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    record_store = open_record_store(Settings(redis_url=redis_url, state_dir=tmp_path))
    yield record_store
    await record_store.close()


async def test_concurrent_conditional_writes_have_one_winner(record_store: RecordStore):
    results = await asyncio.gather(
        *(
            record_store.put_if_absent("table", "name", {"id": index}, LONG_TTL)
            for index in range(5)
        )
    )
    assert sum(results) == 1
    assert await record_store.get("table", "name") == {"id": results.index(True)}


async def test_persistent_listings_exclude_records_with_ttl(record_store: RecordStore):
    await record_store.put("table", "persistent", {"id": 1})
    await record_store.put_if_absent("table", "expiring", {"id": 2}, LONG_TTL)
    assert await record_store.list_persistent("table") == [{"id": 1}]
    assert [record async for record in record_store.iter_persistent("table")] == [{"id": 1}]
    assert {record["id"] for record in await record_store.list_all("table")} == {1, 2}


@pytest.mark.parametrize("table", ["*", "?", "[ab]", "\\b"])
async def test_glob_characters_in_table_name_match_literally(record_store: RecordStore, table):
    await record_store.put(table, "name", {"id": 1})
    await record_store.put("b", "name", {"id": 2})
    assert await record_store.list_all(table) == [{"id": 1}]
    await record_store.clear(table)
    assert await record_store.list_all(table) == []
    assert await record_store.list_persistent("b") == [{"id": 2}]


async def test_unwritable_state_directory_raises_store_error(tmp_path):
    (path := tmp_path / "file").touch()
    with pytest.raises(StoreBackendError):
        await open_record_store(Settings(state_dir=path)).put("table", "name", {})


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/v1/reviews"), ("DELETE", "/v1/debates/deb_unknown")]
)
async def test_store_error_returns_503(start_proxy, redis_server, method, path):
    proxy = await start_proxy(redis_url=redis_server.url)
    redis_server.kill()
    response = await proxy.http.request(method, path)
    assert (response.status_code, response.json()["error"]["code"]) == (503, "store_unavailable")
