"""Conflicting replies never agree, and paraphrases do. Model-written and model-labelled."""

import json

import pytest

from graphs.answers import ParsedQuestion, extract_answer, group_answers, matches_label

# Each pair differs in one fact.
CONFLICTING_TEXTS = [
    ("We will repair the laptop for you.", "We will replace the laptop for you."),
    ("We owe you $90 for the order.", "You owe us $90 for the order."),
    ("We will refund $900 to your card.", "We will refund $90 to your card."),
    ("We will refund $90 to your card.", "We will refund €90 to your card."),
    ("We will refund $90 to your card.", "We will send a refund to your card."),
    ("We will refund ninety dollars to you.", "We will refund nineteen dollars to you."),
    ("We refund $90 and charge $10.", "We refund $10 and charge $90."),
    ("You get a 15% discount on it.", "You get a 50% discount on it."),
    ("It will arrive in a week.", "It will arrive in a month."),
    ("It takes 5 business days to arrive.", "It takes 5 weeks to arrive."),
    ("We are sending you one replacement.", "We are sending you two replacements."),
    ("Please spend at least $50 there.", "Please spend at most $50 there."),
    ("The meeting is on March 5 in town.", "The meeting is on March 6 in town."),
    ("The lease ends on 5 March 2026.", "The lease ends on 5 March 2027."),
    ("The lease ends in March, as agreed.", "The lease ends in April, as agreed."),
    ("The meeting is on Monday in town.", "The meeting is on Tuesday in town."),
    ("The meeting is on Friday in town.", "The meeting is next week in town."),
    ("See you this Friday at the office.", "See you next Friday at the office."),
    ("Your parcel will be delivered today.", "Your parcel will be delivered tomorrow."),
    ("Your parcel will be delivered tomorrow.", "Your parcel will be delivered on June 3."),
    ("We moved it from Monday to Friday.", "We moved it from Friday to Monday."),
    ("The call starts at 3 pm sharp.", "The call starts at 3 am sharp."),
    ("Please write to ann@example.com for help.", "Please write to bob@example.com for help."),
    ("Sign in at https://example.com/a to pay.", "Sign in at https://example.com/b to pay."),
    ("Sign in at example.com to pay it.", "Sign in at example.org to pay it."),
    ("Send it back to 12 Elm Street please.", "Send it back to 12 Oak Street please."),
    ("send it back to 12 elm street please", "send it back to 12 elm road please"),
    ("Your booking reference is AB123, thanks.", "Your booking reference is AC123, thanks."),
    ("Please call us on 555-0142 for help.", "Please call us on 555-0124 for help."),
    ("We can refund the order for you.", "We can't refund the order for you."),
    ("You are eligible for the upgrade.", "You are ineligible for the upgrade."),
    ("The deposit is refundable on request.", "The deposit is non-refundable on request."),
    ("We can't offer a refund, but can exchange it.", "We can't exchange it, but offer a refund."),
    ("Take 5 mg twice a day with food.", "Take 5 mg once a day with food."),
    ("Payment is due on 3/4, thanks.", "Payment is due on 6/8, thanks."),
    ("Please pay before Friday, thanks.", "Please pay after Friday, thanks."),
    ("The call is at 3 pm EST.", "The call is at 3 pm PST."),
    ("Alice, your order is ready.", "Maria, your order is ready."),
    ("Meeting With Alice Smith", "Meeting With Bob Jones"),
    ("It is not here. We can't refund you.", "It is not here. Your money is on its way."),
    ("If it is not paid we close the account.", "If it is paid we close the account."),
    ("Your claim has been approved by us.", "Your claim has been denied by us."),
    ("Your booking for the trip is confirmed.", "Your booking for the trip is cancelled."),
    ("Hi Dana, please hand the keys to Alice.", "Hi Dana, please hand the keys to Bob."),
    ("Alice will lead the project for us.", "Bob will lead the project for us."),
    (
        "Le reembolsaremos noventa euros en la tarjeta.",
        "Le reembolsaremos 900 euros en la tarjeta.",
    ),
    ("我们会在明天把货物送到您的办公室。", "我们会在后天把货物送到您的办公室。"),
]
PARAPHRASES = [
    (
        "Hi Dana,\n\nSorry for the trouble. We will refund $90 within 5 business days."
        "\n\nBest,\nSupport Team",
        "Dear Dana, within five business days you'll get 90 dollars back. Don't hesitate to ask "
        "if anything is not clear. Kind regards, Customer Service",
    ),
    ("We have refunded $1,200.00 to you.", "A refund of $1200 is on its way."),
    ("Let's meet on Friday, March 5 at 3 pm.", "The meeting is at 15:00 on 5 March."),
    ("We cannot refund your order, sorry.", "Sadly, we are unable to issue a refund."),
    ("Your claim has been approved by us.", "Good news: we accepted the claim."),
    ("Send it back to 12 Elm Street please.", "Our return address is 12 Elm St."),
    ("Details are at https://www.example.com/help.", "Please see example.com/help for details."),
    ("Order 4471 has shipped to you.", "One of our couriers has your parcel."),
    ("Thanks for writing to us today about it.", "No problem, we are looking into it."),
]


def build_question(text):
    return ParsedQuestion({"messages": [{"role": "user", "content": text}]})


def build_tool_call(**arguments):
    function = {"name": "send_email", "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"type": "function", "function": function}]}


def build_email_call(text):
    return build_tool_call(to="dana@example.com", body=text)


def build_json_reply(text):
    return {"content": json.dumps({"category": "billing", "message": text})}


async def group_messages(question_text, messages):
    question = build_question(question_text)
    answers = [await extract_answer(message, question) for message in messages]
    return (await group_answers(answers)).groups


async def group_replies(question_text, *replies):
    return await group_messages(question_text, [{"content": reply} for reply in replies])


@pytest.mark.parametrize("build_message", [build_email_call, build_json_reply])
@pytest.mark.parametrize("texts", CONFLICTING_TEXTS)
async def test_free_text_with_a_different_fact_disagrees(build_message, texts):
    assert await group_messages("Handle order 4471.", map(build_message, texts)) == [[0], [1]]


@pytest.mark.parametrize("build_message", [build_email_call, build_json_reply])
@pytest.mark.parametrize("texts", PARAPHRASES)
async def test_paraphrased_free_text_agrees(build_message, texts):
    assert await group_messages("Handle order 4471.", map(build_message, texts)) == [[0, 1]]


async def test_calls_with_the_same_amount_form_the_largest_group():
    calls = [
        build_tool_call(subject="About your refund", body="We will refund $900 to your card."),
        build_tool_call(subject="Your $90 refund", body="We will refund $90 to your card."),
        build_tool_call(subject="Your Refund Status", body="A refund of $90 is on its way."),
    ]
    assert await group_messages("Email the customer.", calls) == [[1, 2], [0]]


async def test_amount_after_a_large_volume_of_free_text_is_compared():
    messages = [{"body": "We will refund $90 to your card."}] * 1000
    calls = [
        build_tool_call(messages=[*messages, {"body": f"We will refund ${amount} to you."}])
        for amount in (900, 90, 90)
    ]
    assert await group_messages("Email the customers.", calls) == [[1, 2], [0]]


async def test_reason_argument_is_compared_but_reasoning_is_not():
    texts = ["The customer overpaid by $900.", "The customer overpaid by $90."]
    for name, expected in [
        ("reason", [[0], [1]]),
        ("justification", [[0], [1]]),
        ("reasoning", [[0, 1]]),
    ]:
        calls = [build_tool_call(**{"id": 1, name: text}) for text in texts]
        assert await group_messages("Refund it.", calls) == expected


@pytest.mark.parametrize("name", ["reasoning", "explanation", "work", "analysis", "calculation"])
async def test_intermediate_numbers_in_json_do_not_conflict(name):
    texts = ["She keeps 9 eggs and sells each for $2.", "She uses 7 of the 16 eggs each day."]
    replies = [json.dumps({name: text, "answer": 18}) for text in texts]
    assert await group_replies("How much does she make?", *replies) == [[0, 1]]


@pytest.mark.parametrize(
    ("minority", "majority"),
    [
        (
            "Yes, within 90 days.",
            ["Yes, you have 30 days.", "Yes. Returns take up to thirty days."],
        ),
        ("Yes, within 2 weeks.", ["Yes, within 30 days.", "**Yes**, we have a 30-day policy."]),
        ("Yes, for a $15 fee.", ["Yes, it costs $5.", "Yes, if you pay 5 dollars."]),
        ("Yes, until Friday.", ["Yes, until Monday.", "Yes, Monday is the deadline."]),
        ("Yes, no receipt is needed.", ["Yes, with a receipt.", "Yes, but bring the receipt."]),
        ("Yes, and shipping is free.", ["Yes, for a fee.", "Yes, but a fee applies."]),
        ("Yes, contact Alice.", ["Yes, contact Bob.", "Yes, just contact Bob first."]),
        ("No, the limit was 14 days.", ["No, only for 7 days.", "No, because 7 days have passed."]),
        ("Yes, but only in the hold.", ["Yes, only in the cabin.", "Yes, in the cabin only."]),
        ("Yes, for store credit.", ["Yes, for a full refund.", "Yes, you get your money back."]),
        ("Yes, up to 3 items.", ["Yes, up to 2 items.", "Yes, two items at most."]),
    ],
)
async def test_conditions_of_a_yes_or_no_split_the_vote(minority, majority):
    question, bare_reply = "Can I return it?", minority.partition(",")[0]
    assert await group_replies(question, minority, *majority) == [[1, 2], [0]]
    assert await group_replies(question, bare_reply, minority, *majority) == [[0, 2, 3], [1]]
    assert len(await group_replies(question, bare_reply, minority, majority[0])) == 3
    assert await matches_label({"content": minority}, bare_reply, build_question(question))


@pytest.mark.parametrize(
    ("question", "template"),
    [
        ("Can I take 2 bags?", "Yes, 2 x {} kg."),
        ("Can I cancel my 2 tickets?", "Yes. The fee is 2 × ${0} = ${0}."),
        ("Can I return it?", "We are sorry to hear that. " * 8 + "You have {} days. Answer: yes"),
        ("How much is the refund?", "The refund is $5. It arrives in {} days."),
        ("Can I return it?", '{{"answer": "yes", "explanation": "You have {} days for it."}}'),
        ("Decide.", '{{"decision": "approve", "reason": "The customer is owed ${}."}}'),
        ("Decide.", '{{"eligible": true, "reason": "The customer is owed ${}."}}'),
    ],
)
async def test_terms_beside_an_answer_split_the_vote(question, template):
    assert await group_replies(question, *map(template.format, (90, 30, 30))) == [[1, 2], [0]]


async def test_negation_beside_a_number_splits_the_vote():
    replies = [f"2 years, and it {verb} the battery." for verb in ("does not cover", "covers")]
    assert await group_replies("How long is the warranty?", *replies) == [[0], [1]]


async def test_different_derivations_of_a_no_agree():
    replies = ["No, 91 = 7 × 13.", "No, it is divisible by 7.", "No, try 13.", "No."]
    assert await group_replies("Is 91 prime?", *replies) == [[0, 1, 2, 3]]


async def test_different_essays_that_open_with_yes_disagree_but_match_the_label():
    question = "Should I change jobs?"
    essays = [
        f"Yes, I think so. {advice * 40}"
        for advice in ("Leave as soon as possible. ", "Wait for the right offer first. ")
    ]
    assert await group_replies(question, *essays) == [[0], [1]]
    assert await matches_label({"content": essays[0]}, "Yes", build_question(question))


@pytest.mark.parametrize(
    "question",
    [
        "Who directed the film, and who starred in it?",
        "Who directed the film? Who starred in it?",
        "Who directed the film and when was it released?",
        "Who directed the film? Also, name the lead actor.",
        "Name the director and give the lead actor.",
        "Find x and y.",
        "Who directed and starred in the film?",
        "Who is the director of the film, and the star?",
        "Who directed the film and with whom?",
        "Who directed the film? I'd also like to know the star.",
        "谁导演了这部电影，谁主演？",
        "Name the director. Then list the cast.",
        "Who were the director and the lead actor of the film?",
        "Name the director of the film and its lead actor.",
        "Tell me who directed the film and who starred in it.",
        "who directed the film and who starred in it",
        "¿Quién dirigió la película y quién la protagonizó?",
    ],
)
async def test_every_part_of_a_question_is_compared(question):
    sentences = [
        f"Ridley Scott directed the film. {name} starred in it." for name in ("Ford", "Weaver")
    ]
    assert await group_replies(question, *sentences) == []
    lists = ["Scott and Ford", "Scott, Ford", "Scott and Weaver", "Ford and Scott"]
    assert await group_replies(question, *lists) == [[0, 1], [2], [3]]


@pytest.mark.parametrize(
    "question",
    [
        "Can you help me? How many are left?",
        "Q: How many is 1 + 1?\nA: 2\nQ: How many are left?",
        'Ann asked "Who ate them?" and counted. How many are left?',
        "How many are left? Give your answer as a number and state the reasoning.",
        "How many are left, and why?",
        "What is the sum of 2 and 3?",
        "If Ann ate 2 + 3 of them, then how many are left?",
        "When Ann came, she took 2 and when Bob came, he took 1. How many are left?",
    ],
)
async def test_single_question_is_not_multipart(question):
    assert await group_replies(question, "Let me count. So there are 5 left.", "5") == [[0, 1]]


FILLER = "This paragraph only adds some more background.\n" * 120


async def test_answer_marker_in_the_middle_of_a_long_reply_is_found():
    replies = [
        f"The answer is 40.\n{FILLER}The final answer is {value}.\n{FILLER}So we used 3 steps."
        for value in (41, 42)
    ]
    assert await group_replies("How many are left?", *replies, "42") == [[1, 2], [0]]


@pytest.mark.parametrize(
    ("question", "template"),
    [
        ("How many are left?", "The answer is 40.\n{0}I made a mistake, it is {1}.\n{0}"),
        ("How many of 50 are left?", "{0}She has {1} left.\n{0}That took 3 steps."),
        ("Can I return it?", "Yes.\n{0}You have {1} days.\n{0}The answer is yes."),
        ("Solve these.", "(a) The answer is 1.\n{0}(b) It is {1}.\n{0}(c) The answer is 3."),
    ],
)
async def test_long_replies_that_differ_in_the_middle_disagree(question, template):
    replies = [template.format(FILLER, value) for value in (41, 42)]
    assert await group_replies(question, *replies) != [[0, 1]]
