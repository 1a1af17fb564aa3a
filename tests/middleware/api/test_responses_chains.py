"""Long chains of `previous_response_id`."""

import asyncio

import openai
import pytest

FILLER = " word" * 4000


@pytest.fixture(params=["memory", "redis"])
async def responses(request, start_proxy):
    on_redis = request.param == "redis"
    storage = {"redis_url": request.getfixturevalue("redis_server").url} if on_redis else {}
    return (await start_proxy({"protocol": "direct"}, **storage)).create_sdk_client().responses


async def create_chain(responses, labels, previous_id=None):
    ids = []
    for label in labels:
        response = await responses.create(
            model="m", input=f"{label}{FILLER}", previous_response_id=previous_id
        )
        ids.append(previous_id := response.id)
    return ids


async def list_input_labels(responses, response_id):
    items = responses.input_items.list(response_id, order="asc", limit=100)
    return "".join([item.content[0].text[0] async for item in items if item.role == "user"])


async def test_each_response_stores_its_full_conversation(responses, upstream):
    ids = await create_chain(responses, "abcde")
    (branch_id,) = await create_chain(responses, "x", ids[2])
    assert [message["content"][0] for message in upstream.bodies[-1]["messages"]] == list("aTbTcTx")
    conversations = [
        await list_input_labels(responses, response_id) for response_id in (*ids, branch_id)
    ]
    assert conversations == ["a", "ab", "abc", "abcd", "abcde", "abcx"]
    assert (await responses.retrieve(ids[1])).previous_response_id == ids[0]


@pytest.mark.parametrize("deleted_labels", ["f", "a", "bdf"])
async def test_concurrent_deletes_leave_other_responses_intact(responses, deleted_labels):
    ids = dict(zip("abcdef", await create_chain(responses, "abcdef"), strict=True))
    await asyncio.gather(*(responses.delete(ids[label]) for label in deleted_labels))
    for length, (label, response_id) in enumerate(ids.items(), 1):
        if label in deleted_labels:
            with pytest.raises(openai.NotFoundError):
                await responses.retrieve(response_id)
        else:
            assert await list_input_labels(responses, response_id) == "abcdef"[:length]
