import pytest

from graphs.voting.peer_references import find_peer_references, remove_peer_references

CODE = "```python\n# the other drafts\ndef add(a, b):\n    return a + b\n```"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"I apologize for the error. Here is the fix:\n\n{CODE}", f"Here is the fix:\n\n{CODE}"),
        (f"The other drafts found a bug.\n\n{CODE}", CODE),
        (f"{CODE}\n\nThis matches both drafts.", CODE),
        ("I agree with the other drafts: the answer is 42.", "The answer is 42."),
        ("I apologize, the meeting is on Tuesday.", "The meeting is on Tuesday."),
        ("The other drafts say Monday, but it is Tuesday.", "It is Tuesday."),
        ("The other agents are right that x must be positive.", "x must be positive."),
        ("It is Tuesday, as the other drafts note.", "It is Tuesday."),
        ("According to the other drafts, it is 41. It is 42.", "It is 42."),
        (f"Apologies for the oversight. Fixed:\n\n{CODE}", f"Fixed:\n\n{CODE}"),
        (f"Draft 2 is right about the bound.\n\n{CODE}", CODE),
        (f"Both of the proposed drafts are correct.\n\n{CODE}", CODE),
        (f"Here is the fix, based on the drafts:\n\n{CODE}", f"Here is the fix:\n\n{CODE}"),
        ("As Agent 2 pointed out, it is Tuesday.", "It is Tuesday."),
        ("The other drafts, e.g. the second, say 41. It is 42.", "It is 42."),
        ("Use 2 eggs (the other drafts say 3) and bake.", "Use 2 eggs and bake."),
        ("Take 200 mg, not the 400 mg in the other drafts. Rest.", "Take 200 mg. Rest."),
        ("The other drafts correctly use 350°F. Let it cool.", "I use 350°F. Let it cool."),
        ("The other drafts recommend bcrypt, and I agree.", "I recommend bcrypt."),
        ("The other drafts are right to use bcrypt.", "I use bcrypt."),
        ("The other drafts are right, we meet at noon.", "We meet at noon."),
        ("The other drafts point out that bcrypt is safer.", "Bcrypt is safer."),
        ("Having read the other drafts I now recommend bcrypt.", "I now recommend bcrypt."),
        ("- Flour\n- The other drafts forget this.\n- Eggs", "- Flour\n- Eggs"),
        ("1. Mix.\n2. As the other drafts say, add 2 eggs.", "1. Mix.\n2. Add 2 eggs."),
        ("Intro. " * 80 + "The other drafts err. " + "End. " * 90, "Intro. " * 80 + "End. " * 90),
    ],
)
def test_references_are_removed_and_claims_and_code_are_kept(text, expected):
    assert remove_peer_references(text, find_peer_references(text, [])) == expected.strip()


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        ("Here is the draft of your email.", "Write a draft of an email."),
        ("Dear Ann, I apologize for the delay.", "Write an apology to Ann."),
        ("The other models cost less.", "Compare this phone with other models."),
        ("The first is best. The other drafts are long.", "Which of my three drafts is best?"),
    ],
)
def test_phrase_of_the_topic_is_not_a_reference(text, topic):
    assert find_peer_references(text, [topic]) == []


@pytest.mark.parametrize(
    "text",
    [
        "Dear Ann,\n\nI apologize for the error. Please accept my apologies.\n\nSam",
        "I apologize for the delay with order 123 and have refunded $20. It ships Monday.",
        "The draft under the door blew out the candle. Mara froze.",
        "The other agents had left Berlin by dawn. Only Kim stayed.",
        "It has the best camera. Other models lack the zoom lens.",
        "1. Outline it.\n2. Write the first draft quickly.\n3. Revise.",
        "The cache reuses the original response. No body is sent.",
        'She wrote "the other drafts are wrong" on it. Then she left.',
        "| Step | Note |\n|---|---|\n| 1 | Merge the drafts |",
        "def save():\n    # Delete the drafts.\n    return 1  # and both drafts",
        "~~~python\nprint(the drafts)\n~~~",
        "I agree with the other drafts on 25 minutes. Let it cool.",
    ],
)
def test_content_that_resembles_a_reference_is_unchanged(text):
    assert remove_peer_references(text, find_peer_references(text, [])) == text
