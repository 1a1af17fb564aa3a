"""Responses and transcripts have exactly the keys of their schemas."""

import json

import pytest

from graphs.runtime.events import RoundEnded, Turn, TurnFailed
from middleware.schemas.events import (
    FailureRecord,
    TallyRecord,
    TurnRecord,
    parse_event,
    serialize_event,
)
from middleware.schemas.result import DebateSummary
from middleware.schemas.review import ReviewListItem
from middleware.schemas.transcript import (
    ChoiceTranscript,
    ReviewRequest,
    Transcript,
    WaitingTranscript,
)
from tests.support.upstream import make_error_response


async def test_panel_transcript_matches_its_schema_and_the_response(start_proxy, upstream):
    def generate_reply(call):
        model = call.body["model"]
        if model == "failing":
            return make_error_response(400)
        return "41" if model == "wrong" and call.is_first_round else "42"

    upstream.script = generate_reply
    agents = [{"model": name} for name in ("m", "m", "m", "wrong", "failing")]
    proxy = await start_proxy({"agents": agents, "rounds": 2})
    debate = (await proxy.post_chat(n=2)).json()["debate"]
    transcript = (await proxy.http.get(f"/v1/debates/{debate['id']}")).json()

    assert debate.keys() == DebateSummary.__required_keys__
    assert transcript.keys() == Transcript.__annotations__.keys()
    assert debate.items() <= transcript.items()
    assert transcript["turns"][0].keys() == TurnRecord.__required_keys__
    assert transcript["failures"][0].keys() == FailureRecord.__required_keys__
    assert transcript["tallies"][0].keys() == TallyRecord.__required_keys__
    (second_choice,) = transcript["other_choices"]
    assert second_choice.keys() == ChoiceTranscript.__required_keys__
    for fields in (debate, transcript["verdict"], second_choice["verdict"]):
        assert (fields["initial_agreement"], fields["agreement"]) == (0.75, 1)
        assert fields["decided_by"] == "vote"


async def test_paused_debate_matches_its_schemas(start_proxy):
    proxy = await start_proxy({"protocol": "adversarial", "rounds": 1, "judge": {"human": True}})
    response = await proxy.post_chat(headers={"prefer": "respond-async"})
    transcript = (await proxy.http.get(response.headers["location"])).json()
    (review,) = (await proxy.http.get("/v1/reviews")).json()["data"]
    assert transcript.keys() == WaitingTranscript.__annotations__.keys()
    assert transcript["docket"].keys() == ReviewRequest.__required_keys__
    assert review.keys() == ReviewListItem.__required_keys__
    assert transcript["decided_by"] is None


@pytest.mark.parametrize(
    "event",
    [
        Turn(
            2, "agent", 1, "Text", "Reasoning", [{"id": "a"}], "42", [{}], "m", 3, 4, 0.5, {"k": 1}
        ),
        TurnFailed(2, "agent", 1, "timeout"),
        RoundEnded(2, 0.5, [{"answer": "42", "agents": [0]}], [1], {"content": "42"}),
    ],
)
def test_event_round_trips_through_json(event):
    assert parse_event(json.loads(json.dumps(serialize_event(event)))) == event
