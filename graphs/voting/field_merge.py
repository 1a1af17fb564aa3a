"""Build a JSON response from the majority of each field."""

from dataclasses import replace
from typing import Any

import orjson

from graphs.core.reasoning import split_reasoning
from graphs.core.validation import get_called_functions
from graphs.runtime.context import Context
from graphs.voting.candidates import Candidate, Validity, parse_message
from graphs.voting.documents import is_bare_json, serialize_document
from graphs.voting.field_vote import build_field_vote
from graphs.voting.tally import Tally


async def merge_fields(context: Context[Any], tally: Tally) -> Candidate | None:
    """Return the winner with the merged document, or None if that is equal, invalid or unsafe."""
    winner, message = tally.winner, tally.winner.response.message
    content, visible_text = message.get("content"), split_reasoning(message)[1]
    # A tool call has side effects, so its arguments must be a combination that a model proposed.
    if get_called_functions(message) or winner.validity < Validity.VALID:
        return None
    # Prose around the JSON could contradict the merged values.
    if not isinstance(content, str) or not is_bare_json(visible_text):
        return None
    others = [candidate for candidate in tally.eligible_candidates if candidate is not winner]
    vote = await build_field_vote([winner, *others], context, tally.groups)
    if vote is None:
        return None
    distances = await vote.compute_distances()
    document = await vote.merge_documents(
        sorted(vote.indices, key=lambda index: (index != 0, distances[index]))
    )
    if document == vote.root.values[0]:
        return None
    try:
        text = serialize_document(document)
    except orjson.JSONEncodeError:  # Extreme nesting, or a lone surrogate.
        return None
    if context.validator.requires_json and context.validator.extract_json(text) is None:
        return None
    if visible_text.lstrip().startswith("```"):
        text = f"```json\n{text}\n```"
    message = {**message, "content": content.removesuffix(visible_text) + text}
    # The log-probabilities describe the winner's text.
    response = replace(
        winner.response, choice={**winner.response.choice, "message": message, "logprobs": None}
    )
    answer, _ = await parse_message(message, context.question)
    # The matcher has not seen the merged response, so the rules compare a different answer.
    answer_class = winner.answer_class if answer == winner.answer else None
    return replace(winner, response=response, text=text, answer=answer, answer_class=answer_class)
