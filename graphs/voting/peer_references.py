"""Find and remove comments on the debate in a response, since the app never saw the drafts.

The patterns cover English only. If a phrase could be content, it is kept.
"""

import re
from collections.abc import Collection, Iterable, Iterator

# A streamed response that starts with one of these is buffered until its first sentence ends.
REFERENCE_PREFIXES = (
    *("i apologi", "my apologi", "apologi", "sorry", "i'm sorry", "i agree", "i stand by"),
    *("you're right", "you are right", "good catch", "thanks for", "thank you for"),
    *("after ", "upon ", "having ", "looking at", "reviewing", "comparing", "based on"),
    *("according to", "as the ", "as one of", "as draft", "as agent", "unlike ", "like the"),
    *("the other", "the draft", "the provided", "the proposed", "the previous", "the two"),
    *("the three", "the first draft", "the second draft", "the third draft", "draft", "agent "),
    *("both ", "all draft", "all the ", "all three", "all of the", "each draft", "neither "),
    *("these draft", "those draft", "one of the", "one draft", "two of the", "none of the"),
    *("my previous", "my earlier", "my original", "my first", "my initial"),
)

CODE_BLOCK = re.compile(r"((?:```.*?(?:```|\Z))|(?:^~~~.*?(?:^~~~|\Z)))", re.DOTALL | re.MULTILINE)

# The revision prompt calls the peers' responses drafts, so the plural needs no other evidence.
_DRAFTS = re.compile(
    r"(?i)\b(?:(?:(?:the|these|those|both|all|two|three|your) )?(?:other|provided|proposed) drafts?"
    r"|(?:the|these|those|both|all|two|three) drafts|(?:each|neither) draft)\b"
)
# These also occur in ordinary text, so the sentence must contain an `_ASSESSMENT` too.
_AMBIGUOUS_REFERENCE = re.compile(
    r"(?i)\b(?:(?:the |one |another |(?:first|second|third) )draft|(?:draft|agent) [1-9a-c]"
    r"|(?:other|another) (?:agent|assistant|model|solution|repl(?:y|ie)|response|answer)s?"
    r"|(?:my|the) (?:previous|earlier|original|first|initial) (?:answer|draft|reply|response)"
    r"|my (?:previous|earlier|original|first|initial) (?:attempt|solution|code|version))\b"
)
_ASSESSMENT = re.compile(
    r"(?i)\b(?:(?:is|are|was|were|'re) (?:\w+ )?(?:right|correct|wrong|incorrect|mistaken)"
    r"|correctly|rightly|(?:dis)?agree[sd]?|point(?:s|ed)? out|caught|spotted|missed|overlooked"
    r"|stand by|(?:an?|the|my|same) (?:[\w-]+ )?(?:bug|mistake)|(?:had|made|see) an (?:\S+ )?error"
    r"|(?:after|upon|having) (?:review|read|compar|consider)\w+|looking at)\b"
)
# An apology for the response itself. An apology for anything else is content.
_APOLOGY = re.compile(
    r"(?i)^(?:you(?:'re| are) right\W+(?:and )?)?"
    r"(?:i apologi[sz]e|(?:my )?apologies|sorry(?= for| about))"
    r"(?: (?:for|about) (?:the|my|any|that) (?:[\w-]+ ){0,2}"
    r"(?:error|mistake|confusion|oversight|bug|misunderstanding|inaccuracy)s?"
    r"(?: earlier| in (?:my|the) (?:\w+ )?(?:answer|response|reply|code|draft|solution))?)?"
    r"(?=[.!,;:]| ?[—–]|$)"
)
_APOLOGY_TOPIC = re.compile(r"apolog|sorry|regret|translat")
_QUOTATION = re.compile(r'`[^`]*`|"[^"]*"|“[^”]*”')

# Table rows, indented code and lines with a code comment are never edited.
_VERBATIM_LINE = re.compile(r"\s*(?:\||//|/\*|#)|(?: {4}|\t)(?!\s*(?:[-*+]|\d+\.) )|.*\s(?:#|//) ")
_LINE_PREFIX = re.compile(r"\s*(?:(?:[-*+>]|\d+[.)]) +)*")
_SENTENCE = re.compile(
    r"(\S.*?(?:(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\b[DM]r)(?<!\bMrs)(?<!\bMs)"
    r"[.!?][*_\"”)]*(?=\s+[^\sa-z])|$))(\s*)"
)
_PARENTHESES = re.compile(r" ?\([^()]{1,200}\)")
# A sentence that matches one of these makes a claim of its own, which is the `claim` group.
_CLAIM_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r".{1,200}?[,;] (?:but|however,|so) (?P<claim>.+)",
        r".{1,200}?\b(?:(?:are|is|were|was) (?:right|correct)|(?:correctly|rightly) \w+(?: out)?"
        r"|missed|overlooked|realized?|agree|point(?:s|ed)? out|notes?|shows?)"
        r"(?: that|:|,(?! (?:and|which|not) )) (?P<claim>.+)",
        r"(?:after|upon|having|based on) .{1,100}? (?P<claim>I .+)",
        r"(?:i apologi|my apologi|apologi|sorry|i agree|you(?:'re| are) right|after|upon|having"
        r"|unlike|like|as |looking|based on|thanks).{0,200}?(?:[,:;] | ?[—–] ?)"
        r"(?:and )?(?P<claim>.+)",
        r".{1,200}?(?<!say)(?<!says)(?<!claim)(?<!suggest)(?<!\*)(?:[:;] | ?— ?)(?P<claim>.+)",
        r"(?P<claim>.+?)(?:,? (?:just as|as|like|unlike|which matches|matching)"
        r"|, (?:not|based on|which|since|because|although|though|whereas|and)|;) [^,]{1,100}",
    )
]
_ENDORSED_ACTION = re.compile(
    r"(?i)[^,]{1,40}?(?:draft|agent|model|response|solution|answer)s? "
    r"(?:correctly |rightly |(?:are|were) (?:right|correct) to |(?=.*, and I agree))"
    r"(?P<claim>(?P<verb>[a-z]+) .+?)(?:, and I agree)?\.?"
)
_ENDORSEMENT = re.compile(r"(?i)\b(?:right|correct|agree|better|good)\b")
_VALUE = re.compile(r"\d+(?:[.,]\d+)*|`[^`]+`|(?<= )[A-Z][a-z]+")
# A reference that starts later than this is not the subject of its sentence.
_MAX_SUBJECT_OFFSET = 30
_MAX_SENTENCE_CHARACTERS = 1000


def find_peer_references(text: str, topic_texts: Iterable[str]) -> list[str]:
    """Return the sentences of `text` that comment on the debate.

    A phrase that also occurs in `topic_texts` is part of the topic, and is not a comment.
    """
    if not _has_reference(text.lstrip()):
        return []
    topic = "\n".join(topic_texts).lower()
    sentences = list(_iter_sentences(text))
    comments = [sentence for sentence in sentences if _is_comment(sentence, topic)]
    opens_with_apology = sentences and _APOLOGY.match(sentences[0])
    if opens_with_apology and sentences[0] not in comments and not _APOLOGY_TOPIC.search(topic):
        comments.insert(0, sentences[0])
    return comments


def remove_peer_references(text: str, comments: Collection[str]) -> str:
    """Remove the sentences in `comments`, but keep their claims, all code and list structure."""
    if not comments:
        return text

    def edit_sentence(match: re.Match[str]) -> str:
        sentence, spaces = match.groups()
        edited = _edit_comment(sentence, text) if sentence in comments else sentence
        return edited and edited + spaces

    def edit_line(line: str) -> str:
        prefix, prose = _split_line(line)
        edited = _SENTENCE.sub(edit_sentence, prose)
        if edited == prose:
            return line
        return prefix + edited.rstrip() + line[len(line.rstrip("\r\n")) :] if edited else ""

    segments = CODE_BLOCK.split(text)
    for index in range(0, len(segments), 2):
        edited = "".join(map(edit_line, segments[index].splitlines(keepends=True)))
        if edited != segments[index]:
            segments[index] = re.sub(r"\n{3,}", "\n\n", edited)
    return "".join(segments).lstrip("\r\n").rstrip()


def _split_line(line: str) -> tuple[str, str]:
    """Return the list or quote marker of `line`, and its prose, which is empty in code."""
    if _VERBATIM_LINE.match(line):
        return line, ""
    prose = _LINE_PREFIX.sub("", line, count=1)
    return line[: len(line) - len(prose)], prose


def _iter_sentences(text: str) -> Iterator[str]:
    for segment in CODE_BLOCK.split(text)[::2]:
        for line in segment.splitlines(keepends=True):
            yield from (match[1] for match in _SENTENCE.finditer(_split_line(line)[1]))


def _find_reference(span: str) -> re.Match[str] | None:
    return _APOLOGY.match(span) or _DRAFTS.search(span) or _AMBIGUOUS_REFERENCE.search(span)


def _has_reference(span: str) -> bool:
    return _find_reference(span) is not None


def _is_comment(sentence: str, topic: str) -> bool:
    if len(sentence) > _MAX_SENTENCE_CHARACTERS:
        return False
    sentence = _QUOTATION.sub("", sentence).lower()
    phrases = _DRAFTS.findall(sentence)
    if _ASSESSMENT.search(sentence):
        phrases += _AMBIGUOUS_REFERENCE.findall(sentence)
    return any(_get_topic_term(phrase) not in topic for phrase in phrases)


def _get_topic_term(phrase: str) -> str:
    if "draft" not in phrase:
        return phrase.removeprefix("the ")
    # A request for one draft does not make "the other drafts" part of the topic.
    return "drafts" if "other" in phrase else "draft"


def _edit_comment(sentence: str, text: str) -> str:
    """Return the content of `sentence`: its claim, nothing, or all of it if that is inseparable."""
    sentence = _PARENTHESES.sub(
        lambda match: "" if _has_reference(match[0]) else match[0], sentence
    )
    if not (reference := _find_reference(sentence)):
        return sentence
    for pattern in _CLAIM_PATTERNS:
        parts = pattern.fullmatch(sentence)
        if parts and not _has_reference(claim := parts["claim"]):
            if parts.start("claim") == 0:
                return claim + (":" if sentence.endswith(":") else ".")
            # Do not change the case of an identifier such as `iPhone` or `x`.
            first_word = claim.split()[0]
            if first_word.isalpha() and first_word.islower() and len(first_word) > 1:
                claim = claim[0].upper() + claim[1:]
            return claim
    if (parts := _ENDORSED_ACTION.fullmatch(sentence)) and not _has_reference(parts["claim"]):
        return f"{'This' if parts['verb'].endswith('s') else 'I'} {parts['claim']}."
    remainder = sentence.replace(reference[0], "")
    if all(text.count(value) > sentence.count(value) for value in _VALUE.findall(remainder)):
        return ""
    # The sentence has a value that the response states nowhere else.
    is_attributed = reference.start() <= _MAX_SUBJECT_OFFSET and not _VALUE.search(
        sentence, 0, reference.start()
    )
    return "" if is_attributed and not _ENDORSEMENT.search(sentence) else sentence
