"""Response templates for the scripted upstream, covering every role of every protocol."""

import re
from functools import cache
from typing import Any

# A model named "KIND-N", such as "quotes-100000", pads responses with N words of that filler.
FILLERS = {
    "words": "word ",
    "quotes": "<quote>the ledger</quote> ",
    "misses": "<quote>the ledger of the rivers</quote> ",
    "tags": "<think>so</think> <verified_quote> </argument> <detection>cat</detection> ",
}
_PADDED_MODEL_PATTERN = re.compile(rf"({'|'.join(FILLERS)})-(\d+)")

# Maps a substring of the prompt's instructions to a response template; `{}` receives the padding.
_TEMPLATES_BY_KEYWORD = {
    "Split the claim": "1. Six sevens make 42.\n2. No other total fits.\n3. The sum is right.\n"
    "Rule: all\nDirection: higher\n{}",
    "each numbered claim": "{}\n"
    + "\n".join(f"{claim_number}: 90%" for claim_number in range(1, 9)),
    "Probability:": "{}\nReason: It adds up.\nProbability: 90%",
    "only its number": "1\n{}",
    "Verdict: follows": "{}\nThe draft was checked.\nVerdict: follows",
    "between <quote>": "It says <quote>the ledger</quote>, which bears me out. {}",
}
_VIOLATION_TEMPLATE = "{}\nThe draft was checked.\nVerdict: breaks"
_ANSWER_PATTERN = re.compile(r'<answer id="(\w)">([^<]*)')
_PREFERRED_ANSWERS = ("42", "true", "release")
_INSTRUCTION_SUFFIX_LENGTH = 1000


def select_response_template(request: dict[str, Any], is_dissenting: bool) -> str:
    """Return the response template that matches the instructions in the last message."""
    content = request["messages"][-1].get("content") or ""
    prompt = content if isinstance(content, str) else content[-1].get("text", "")
    instructions = prompt[-_INSTRUCTION_SUFFIX_LENGTH:]
    if "Winner:" in instructions and (answers := _ANSWER_PATTERN.findall(prompt)):
        label, _ = min(answers, key=lambda answer: (answer[1] not in _PREFERRED_ANSWERS, answer[1]))
        return f"{{}}\nReason: It is better supported.\nWinner: {label}\nConfidence: 90%"
    for keyword, template in _TEMPLATES_BY_KEYWORD.items():
        if keyword in instructions:
            return (
                _VIOLATION_TEMPLATE if is_dissenting and keyword == "Verdict: follows" else template
            )
    return f"{{}}Multiplying the two, the answer is {42 - is_dissenting}."


@cache
def build_padding(model: str, max_tokens: int) -> str:
    """Return filler text sized by a "KIND-N" `model` name, or else by `max_tokens`.

    Only the model name reaches auxiliary calls, which have no token limit.
    """
    kind, word_count = (
        match.groups()
        if (match := _PADDED_MODEL_PATTERN.fullmatch(model))
        else ("words", max_tokens)
    )
    return FILLERS[kind] * (int(word_count) // len(FILLERS[kind].split()))
