"""Extract the comparable facts of free text: amounts, dates, addresses, names and negations.

A fact is a value in a slot, such as `money=90 USD`. `Answer.is_compatible_with` defines when two
sets of facts conflict.
"""

import hashlib
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphs.answers.lexicon import PhraseMatcher, load_phrases, load_table, load_words
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import (
    HAS_DIGIT,
    detect_language,
    normalize_unicode,
    normalize_word,
    split_sentences,
    stem_word,
    strip_bullet,
    strip_markdown,
)
from graphs.answers.values.dates import find_date_or_time
from graphs.answers.values.numerals import convert_number_words
from graphs.answers.values.quantities import CURRENCIES, UNIT_NAMES, find_quantities

# Longer text is compared verbatim, which bounds the extraction time.
_MAX_TEXT_CHARACTERS = 8000
_MAX_DATES_PER_SENTENCE = 20
_MAX_TERMS_CHARACTERS = 60

_NEGATION = load_phrases("facts", "negation")
_FORMULA = load_phrases("facts", "formula")
_CONDITION = load_phrases("facts", "condition")
_FUNCTION_WORDS = load_words("facts", "function_word") | load_words("reply", "stop_word", "copula")
_LIGHT_WORDS = load_words("facts", "light_word")
_STREET_TYPES = load_table("street_types")
_MONTHS = load_table("months")
_TERMS = load_table("fact_terms")
_TERM = PhraseMatcher(_TERMS)
_NON_NAMES = (
    _FUNCTION_WORDS | load_words("facts", "generic_name") | _TERMS.keys() | _STREET_TYPES.keys()
) - {"est"}  # Also a time zone
_NAME_PREPOSITIONS = ("with", "to", "from", "in", "at", "hi", "hello", "dear")
_UNIT_SLOTS = dict.fromkeys(CURRENCIES.values(), "money") | dict.fromkeys(
    ("ms", "s", "min", "h", "day", "week", "month", "year"), "duration"
)
_CALENDAR_SLOTS = ("day", "time")
_TERM_SLOTS = ("money", "duration", "time")

_ADDRESS = re.compile(
    r"(?<![\w.+/@-])(?:[\w.+-]*+@[\w.-]++|(?:\w++://|~?/(?=[a-z]))[^\s<>\"')\]]++"
    r"|[\w-]++(?:\.[\w-]++)*?\.[a-z]{2,}\b[^\s<>\"')\]]*+)"
)
_DATE_KEY = re.compile(r"date:(\w+) (\d+) (\d+)")
_URL_PREFIX = re.compile(r"^(?:https?://)?(?:www\.)?")
_IDENTIFIER = re.compile(
    r"(?<![\w$€£.,])(?:(?!USD|EUR|GBP)[A-Za-z]++[-_]?\d[A-Za-z\d_-]*+|\d++(?:\.\d++){2,}(?!,\d)"
    r"|\d++[a-z]\b|\d++[A-Za-z]++\d[A-Za-z\d-]*+)"
)
_INLINE_CODE = re.compile(r"`([^`]{1,200})`")
_STREET = re.compile(rf"(?i)\b(\w++) ({'|'.join(_STREET_TYPES)})\b")
_INDEFINITE_DURATION = re.compile(r"(?i)(?<![\d%] )\ban? (?=(?:hour|day|week|month|year)\b)")
_PRONOUN_ONE = re.compile(
    r"(?i)\b(?:one of|(?:no|this|that|the|new|another|any) one|first of all)\b"
)
_FRACTION = re.compile(r"\d+/\d+")
_DAY_MODIFIER = re.compile(r"(?i)\b(?:business|working|calendar) (?=day)")
_WEEK_OFFSET = re.compile(r"\b(this|next|last) (?=[a-z]{3,6}day\b)")
_RELATION = re.compile(r"\b(before|after) (?:the )?(\w+)")
_CLAUSE_BOUNDARY = re.compile(r"[,;:()—]| - |\b(?:but|and|so|because|however|while|although)\b")
_CONTRACTION = re.compile(r"\b(?:can't|won't)|n't\b")
_NEGATIVE_PREFIX = re.compile(
    r"(?:un|non-?|in(?=eligible|valid|correct|complete|active|sufficient)|dis(?=a[gpl]|conn))"
    r"(?=\w{4})"
)
_WORD = re.compile(r"[^\W\d_]++(?:['-][^\W\d_]++)*+")
_NAME_CONTINUATION = re.compile(
    r" (?:will|is|was|has|can|should|and [A-Z]|[a-z]+ed\b)| [A-Z]|'s|, (?:you|please)"
)
_COMMON_WORD_SUFFIXES = ("ing", "ment", "tion", "ly", "ed", "ts", "ns", "ds", "ms")
_CALCULATION = re.compile(r"[\d)] ?(?:[=≈+*×÷^]| [-/x] |\\times|\\cdot) ?[-$€£(]?\d")
_MATH_TERM = re.compile(
    r"(?i)\b(?:divis(?:ible|ors?)|divides|factors?|prime|multiple of|digits|remainder"
    r"|perfect square|leap year|(?:even|odd) number"
    r"|\d+ (?:even|odd|(?:greater|larger|bigger|smaller|less) than))\b"
)


class Fact(NamedTuple):
    slot: str
    value: str
    # Whether a text that omits the fact differs from one that states it.
    is_required: bool = False


def extract_facts(text: str, question: ParsedQuestion) -> list[Fact]:
    """Return the facts of a free-text field, in order of appearance within each slot."""
    if len(text) > _MAX_TEXT_CHARACTERS:
        return [build_verbatim_fact(text)]
    return _extract_facts(normalize_unicode(text), question)


def extract_conditions(text: str, question: ParsedQuestion) -> list[Fact]:
    """Return the facts that qualify a yes or no, without the numbers of a worked solution."""
    # The polarity of the question's own words is the yes or no itself.
    ignored_slots = {"negation", *(f"polarity {stem}" for stem in question.topic_stems)}
    sentences = split_sentences(text)
    premises: list[Fact] = []
    if is_worked_solution(text, question):
        # The operands of the first calculation are not derived from an earlier one.
        first_calculation = next(filter(_CALCULATION.search, sentences), "")
        operands = _extract_facts(first_calculation.partition("=")[0], question)
        premises = _select_new_terms(operands, question)
        sentences = [sentence for sentence in sentences if not _CALCULATION.search(sentence)]
        ignored_slots |= {"number", "restriction"}
    facts = _extract_facts("\n".join(sentences), question, has_name_context=True)
    facts += _find_restrictions(text)
    return premises + [
        fact
        for fact in facts
        if fact.slot.partition(":")[0] not in ignored_slots
        and not (fact.slot.startswith("name") and stem_word(fact.value) in question.topic_stems)
    ]


def extract_terms(text: str, question: ParsedQuestion, answer_kind: str = "") -> list[Fact]:
    """Return the amounts and times that `text` adds to an answer, unless it is a calculation."""
    if len(text) > _MAX_TEXT_CHARACTERS or _CALCULATION.search(text):
        return []
    if is_worked_solution(text, question):
        return []
    facts = _extract_facts(normalize_unicode(text), question)
    terms = _select_new_terms(facts, question)
    if answer_kind == "text":
        # Beside a name, a duration is background, and a negation rejects another candidate.
        return [term for term in terms if term.slot != "duration"]
    if answer_kind != "number":
        return terms
    polarities = [
        fact
        for fact in facts
        if fact.slot.startswith("polarity ") and fact.slot.partition(" ")[2] not in question.stems
    ]
    # Beside a number, a measure is usually its rounded conversion.
    return [term for term in terms if not term.slot.startswith("measure")] + polarities


def _select_new_terms(facts: list[Fact], question: ParsedQuestion) -> list[Fact]:
    """Return the amounts and times among `facts` that do not repeat a number of `question`."""
    terms = []
    for fact in facts:
        magnitude, _, unit = fact.value.partition(" ")
        if magnitude in question.numerals:
            continue
        if fact.slot in _TERM_SLOTS:
            terms.append(fact)
        elif fact.slot == "measure" and unit in UNIT_NAMES:
            # Measures in different units may be conversions of one value.
            terms.append(fact._replace(slot=f"measure {unit}"))
    return terms


def _find_restrictions(text: str) -> Iterator[Fact]:
    """Yield the words of a clause such as "only in the cabin" or "for store credit only"."""
    for sentence in split_sentences(text.lower()):
        for clause in _CLAUSE_BOUNDARY.split(sentence):
            words = _WORD.findall(clause)
            if "only" in words[:1] + words[-1:] and not HAS_DIGIT.search(clause):
                restricted_words = set(_list_content_words(clause)) - {"only", "if", "when"}
                yield from (
                    Fact("restriction", stem_word(word)) for word in sorted(restricted_words)
                )


def is_worked_solution(text: str, question: ParsedQuestion) -> bool:
    """Return whether `text` is a calculation from numbers that `question` gives."""
    combined_text = f"{question.main_sentence}\n{text}"
    has_math = _CALCULATION.search(combined_text) or _MATH_TERM.search(combined_text)
    return bool(has_math and question.numerals)


def build_verbatim_fact(text: str) -> Fact:
    """Return a fact that only an identical `text` shares."""
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return Fact("text", digest, is_required=True)


def encode_facts(facts: Iterable[Fact], scope: str = "") -> frozenset[str]:
    """Return the value of `Answer.facts`. Facts conflict only within the same `scope`."""
    return frozenset(f"{scope}{fact.slot}={fact.value.replace('=', '%3D')}" for fact in facts)


def format_terms(facts: Iterable[Fact]) -> str:
    """Return a short list of the `facts` that can conflict, such as "30 day, not refund"."""
    terms = []
    for slot, value, _ in sorted(facts, key=lambda fact: not fact.is_required):
        if slot == "text":
            terms.append(f"text {value[:6]}")
        elif slot.startswith("polarity "):
            terms += [f"not {slot.removeprefix('polarity ')}"] * (value == "-")
        elif date_parts := _DATE_KEY.fullmatch(value):
            kind, first, second = date_parts.groups()
            terms.append(
                f"{int(first) or 12}:{second:0>2}" if kind == "time" else f"{first}/{second}"
            )
        elif ":order " not in slot and "date:" not in value:
            terms.append(value)
    return textwrap.shorten(", ".join(dict.fromkeys(terms)), _MAX_TERMS_CHARACTERS, placeholder="…")


def _extract_facts(
    text: str, question: ParsedQuestion, *, has_name_context: bool = False
) -> list[Fact]:
    facts: list[Fact] = []
    language = detect_language(text) or question.language
    question = question.copy_with_reply_language(text)
    for sentence in split_sentences(text):
        facts += [Fact("code", code) for code in _INLINE_CODE.findall(sentence)]
        sentence = _consume_addresses(strip_markdown(strip_bullet(sentence)), facts)
        sentence = _consume_dates(sentence, facts)
        facts += _find_amounts(sentence, language, question)
        if language != "de":  # German capitalizes all nouns.
            facts += _find_names(sentence, has_context=has_name_context)
        for clause in _CLAUSE_BOUNDARY.split(_remove_formulas(sentence.lower())):
            facts += _find_clause_facts(clause.strip())
    return _merge_facts(facts)


def _consume_addresses(sentence: str, facts: list[Fact]) -> str:
    """Append addresses and identifiers to `facts`, and return `sentence` without them."""
    for address in _ADDRESS.findall(sentence):
        host, slash, path = _URL_PREFIX.sub("", address.rstrip(".,;:!?/")).partition("/")
        slot = "email" if "@" in host else "url"
        facts.append(Fact(slot, host.lower() + slash + path, is_required=True))
    sentence = _ADDRESS.sub("", sentence)
    for identifier in _IDENTIFIER.findall(sentence):
        facts.append(Fact("identifier", identifier.upper(), is_required=True))
    for name, street_type in _STREET.findall(sentence.lower()):
        if name not in _FUNCTION_WORDS and street_type in _STREET_TYPES:
            facts.append(Fact("street", f"{name} {_STREET_TYPES[street_type]}", is_required=True))
    return _IDENTIFIER.sub("", sentence)


def _consume_dates(sentence: str, facts: list[Fact]) -> str:
    """Append dates and times to `facts`, and return `sentence` without them."""
    for _ in range(_MAX_DATES_PER_SENTENCE):
        if not (date_match := find_date_or_time(sentence)):
            break
        answer, sentence = date_match
        slot = "time" if answer.canonical_key.startswith("date:time") else "date"
        facts.append(Fact(slot, answer.canonical_key, is_required=True))
        # The qualifier is the year of a date, or the meridiem of a time.
        facts += [Fact(answer.canonical_key, qualifier) for qualifier in answer.qualifiers]
    return sentence


def _find_amounts(sentence: str, language: str, question: ParsedQuestion) -> Iterator[Fact]:
    sentence = _DAY_MODIFIER.sub("", _PRONOUN_ONE.sub("", sentence))
    sentence = _INDEFINITE_DURATION.sub("1 ", sentence)
    for quantity in find_quantities(convert_number_words(sentence, language), question):
        key = quantity.answer.key or ""
        magnitude = key.lstrip("<>=").removeprefix("not")
        if fraction := _FRACTION.match(quantity.answer.text):
            magnitude = fraction[0]  # 3/4 may be a date, and then differs from 6/8.
        # Counted nouns are lowercase. They are dropped, because a paraphrase may use a synonym.
        units = sorted(
            unit
            for unit in quantity.answer.qualifiers
            if unit in UNIT_NAMES or not (unit.isalpha() and unit.islower())
        )
        slot = next(filter(None, map(_UNIT_SLOTS.get, units)), "measure" if units else "number")
        # "1" is often written as "a", and a reference number from the request is often omitted.
        is_optional = not units and (magnitude == "1" or quantity.digits in question.numerals)
        yield Fact(slot, " ".join([magnitude, *units]), is_required=not is_optional)
        if key.startswith(("<", ">")):
            yield Fact(f"bound {magnitude}", key[0])


def _find_names(sentence: str, *, has_context: bool) -> Iterator[Fact]:
    """With `has_context`, names conflict only if they follow the same word."""
    matches = list(_WORD.finditer(sentence))
    lowercase_lengths = [len(match[0]) for match in matches if match[0].islower()]
    is_heading = not sentence.endswith((".", "!", "?", ",")) and (
        not lowercase_lengths
        or (len(matches) - len(lowercase_lengths) > 2 and max(lowercase_lengths) < 5)
    )
    context = previous_word = ""
    for index, match in enumerate(matches):
        word = normalize_word(match[0])
        if not match[0][0].isupper() or "'" in word:
            context = context if word in _FUNCTION_WORDS else stem_word(word)
        elif word in _MONTHS and index:
            yield Fact("month", _MONTHS[word])
        elif word not in _NON_NAMES and (
            previous_word in _NAME_PREPOSITIONS if is_heading else index or _is_subject_name(match)
        ):
            yield Fact(f"name {context}" if has_context else "name", word)
        previous_word = word


def _is_subject_name(first_word: re.Match[str]) -> bool:
    """The first word of any sentence is capitalized, so a name needs more evidence there."""
    has_continuation = _NAME_CONTINUATION.match(first_word.string, first_word.end())
    return bool(has_continuation) and not first_word[0].endswith(_COMMON_WORD_SUFFIXES)


def _remove_formulas(text: str) -> str:
    for formula in reversed(_FORMULA.find_all(text)):
        text = text[: formula.start()] + text[formula.end() :]
    return text


def _find_clause_facts(clause: str) -> Iterator[Fact]:
    """Yield the negation, the polarity of each word and the lexicon terms of a lowercase clause."""
    clause = _CONTRACTION.sub(" not", clause)
    negation = _NEGATION.search(clause)
    for term in _TERM.find_all(clause):
        slot, _, value = _get_term_fact(term[0]).partition("=")
        if slot in _CALENDAR_SLOTS or not negation:
            yield Fact(slot, value)
    yield from (Fact("week offset", offset) for offset in _WEEK_OFFSET.findall(clause))
    yield from (Fact(f"relation {word}", relation) for relation, word in _RELATION.findall(clause))
    if negation:
        if not _CONDITION.search(clause[: negation.start()]):
            yield Fact("negation", clause, is_required=True)
        following_words = _list_content_words(clause[negation.end() :])
        preceding_words = _list_content_words(clause[: negation.start()])
        negated_words = following_words[:1] or preceding_words[-1:]
    else:
        affirmed_text, _, excluded_text = clause.partition("without ")
        negated_words = _list_content_words(excluded_text)[:1]
        for word in _WORD.findall(affirmed_text):
            if prefix := _NEGATIVE_PREFIX.match(word):
                negated_words.append(word[prefix.end() :])
            elif word not in _FUNCTION_WORDS:
                yield Fact(f"polarity {stem_word(word)}", "+")
    yield from (Fact(f"polarity {stem_word(word)}", "-") for word in negated_words)


def _get_term_fact(term: str) -> str:
    return _TERMS.get(term) or next(
        fact for entry, fact in _TERMS.items() if entry[-1] == "*" and term.startswith(entry[:-1])
    )


def _list_content_words(text: str) -> list[str]:
    words = _WORD.findall(text)
    return [word for word in words if word not in _FUNCTION_WORDS and word not in _LIGHT_WORDS]


def _merge_facts(facts: list[Fact]) -> list[Fact]:
    """Remove duplicates, and add the facts that depend on several values of a slot."""
    facts_by_slot: defaultdict[str, list[Fact]] = defaultdict(list)
    for fact in dict.fromkeys(facts):
        facts_by_slot[fact.slot].append(fact)
    if dates := facts_by_slot.get("date"):
        # "Friday, March 5" matches "March 5", but "Friday" alone does not.
        facts_by_slot["weekday"], facts_by_slot["day"] = facts_by_slot["day"], dates
    merged_facts: list[Fact] = []
    for slot, slot_facts in facts_by_slot.items():
        values = [fact.value for fact in slot_facts]
        if slot.startswith("polarity "):
            merged_facts.append(Fact(slot, "-" if "-" in values else "+"))
        elif slot == "negation":
            merged_facts.append(Fact(slot, str(len(values)), is_required=True))
        elif slot in ("day", "decision"):
            merged_facts.append(Fact(slot, ", ".join(values)))
        else:
            merged_facts += [fact._replace(slot=slot) for fact in slot_facts]
            if len(values) > 1 and not slot.startswith("name"):
                # "From 111 to 222" conflicts with "from 222 to 111".
                merged_facts.append(Fact(f"{slot}:order {sorted(values)}", ", ".join(values)))
    return [
        fact._replace(is_required=False) if fact.slot == "weekday" else fact
        for fact in merged_facts
    ]
