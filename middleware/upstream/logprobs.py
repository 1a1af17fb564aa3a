"""Requests log-probabilities on the proxy's own behalf, from the models that accept them."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from graphs.core.models import CONTEXT_OVERFLOW, Json, ModelError, ModelResponse

_ChunkCallback = Callable[[Json], None] | None
# Sends a Chat Completions body, and streams the response if it gets a callback.
_SendFunction = Callable[[Json, _ChunkCallback], Awaitable[ModelResponse]]

# Backends reject `logprobs` with any of these, and not all name the parameter.
_REJECTION_STATUSES = frozenset({400, 403, 422, 501})


class LogprobNegotiator:
    """Learns which models of one upstream reject `logprobs`, and stops sending it to them."""

    def __init__(self) -> None:
        self._is_accepted_by_model: dict[str, bool] = {}

    async def send_request(
        self, send: _SendFunction, body: Json, on_chunk: _ChunkCallback
    ) -> ModelResponse:
        """The response and its chunks have `logprobs` only if `body` asks for them."""
        model = body["model"]
        if body.get("logprobs") or self._is_accepted_by_model.get(model) is False:
            return await send(body, on_chunk)
        has_streamed = False

        def forward_chunk(chunk: Json) -> None:
            nonlocal has_streamed
            has_streamed = True
            assert on_chunk is not None
            on_chunk({**chunk, "choices": list(map(_remove_logprobs, chunk["choices"]))})

        try:
            response = await send({**body, "logprobs": True}, forward_chunk if on_chunk else None)
        except ModelError as error:
            is_rejection = error.status in _REJECTION_STATUSES and error.code != CONTEXT_OVERFLOW
            if has_streamed or not is_rejection:
                raise
            response = await send(body, on_chunk)
            # If the model has accepted `logprobs` before, the conflict is with this request only.
            self._is_accepted_by_model.setdefault(model, False)
            return response
        self._is_accepted_by_model[model] = True
        return replace(
            response,
            choice=_remove_logprobs(response.choice),
            token_probability=response.get_token_probability(),
        )


def _remove_logprobs(choice: Json) -> Json:
    return {**choice, "logprobs": None} if choice.get("logprobs") else choice
