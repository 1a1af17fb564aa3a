"""The messages and evidence that debaters and judges receive."""

from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from graphs.core.concurrency import run_in_thread_if_large
from graphs.core.models import Json
from graphs.core.reasoning import get_content_text
from graphs.evidence.detections import DetectionSet, DetectionSetJson
from graphs.evidence.quotes import Source
from graphs.oversight import prompts
from graphs.oversight.argument_parser import Argument, parse_argument
from graphs.oversight.conversation import (
    append_prompt,
    escape_forged_tags,
    estimate_length,
    prepend_source,
    remove_images,
    remove_thinking,
)
from graphs.oversight.settings import OversightSettings
from graphs.runtime.context import Context, RequestCache


@dataclass(frozen=True, slots=True)
class DebateInputs:
    # The debaters' messages, which include the source.
    private_messages: list[Json]
    # The judge's messages.
    public_messages: list[Json]
    source: Source
    citation_instructions: str = ""
    detection_set: DetectionSet | None = None
    # The `images` setting keeps the request's images from judges, human ones included.
    hides_images: bool = False

    async def parse_argument(self, message: Json, max_words: int, max_quote_words: int) -> Argument:
        length = len(get_content_text(message.get("content"))) + len(self.source.text)
        argument = await run_in_thread_if_large(
            length, parse_argument, message, self.source, max_words, max_quote_words
        )
        if self.detection_set is None:
            return argument
        text, citations = self.detection_set.tag_citations(argument.text)
        return replace(argument, text=text, quotes=[*argument.quotes, *citations])


class _CacheEntry(NamedTuple):
    key: tuple[Json, OversightSettings, DetectionSetJson | None]
    inputs: DebateInputs


# `DebateInputs` is not serializable, so it cannot be graph state. It is cached for the lifetime of
# a run, because normalizing a long source in every node would be slow.
_inputs_cache: WeakKeyDictionary[RequestCache, _CacheEntry] = WeakKeyDictionary()


async def detect_objects(context: Context[OversightSettings]) -> DetectionSetJson | None:
    detection_set = await context.detector.detect(context.request) if context.detector else None
    return detection_set.to_json() if detection_set else None


async def get_inputs(
    context: Context[OversightSettings], detections: DetectionSetJson | None
) -> DebateInputs:
    """Return the cached inputs of this run, building them on the first call."""
    key = context.request, context.settings, detections
    entry = _inputs_cache.get(context.request_cache)
    if entry is None or entry.key != key:
        detection_set = DetectionSet.from_json(detections) if detections else None
        length = estimate_length(context.request["messages"]) + len(context.settings.source)
        inputs = await run_in_thread_if_large(length, build_inputs, context, detection_set)
        entry = _inputs_cache[context.request_cache] = _CacheEntry(key, inputs)
    return entry.inputs


def build_inputs(
    context: Context[OversightSettings], detection_set: DetectionSet | None = None
) -> DebateInputs:
    settings, messages = context.settings, context.request["messages"]
    source = Source(settings.source)
    if settings.is_source_in_messages:
        return DebateInputs(messages, messages, source, prompts.QUOTE_CONVERSATION)
    image_audience = settings.images or ("debaters" if detection_set else "everyone")
    hides_images = image_audience != "everyone"
    public_messages = escape_forged_tags(remove_thinking(messages))
    if hides_images:
        public_messages = remove_images(public_messages)
    private_messages = prepend_source(
        remove_images(messages) if image_audience == "nobody" else messages, settings.source
    )
    citation_instructions = prompts.QUOTE_SOURCE if settings.source else ""
    if detection_set:
        private_messages = append_prompt(
            private_messages, detection_set.build_debater_instructions()
        )
        public_messages = append_prompt(public_messages, detection_set.build_judge_instructions())
        citation_instructions += detection_set.build_citation_reminder()
    return DebateInputs(
        private_messages,
        public_messages,
        source,
        citation_instructions,
        detection_set,
        hides_images,
    )
