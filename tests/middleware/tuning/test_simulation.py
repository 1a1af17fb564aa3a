import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.core.model_spec import ModelSpec
from graphs.core.models import ModelError, ModelRequest
from graphs.registry import run_protocol
from graphs.runtime.context import RunContext
from graphs.runtime.settings import ProtocolSettings
from graphs.voting.candidates import generate_candidate
from middleware.datasets.example import Example
from middleware.evaluation.budget import Usage
from middleware.evaluation.variants import Variant
from middleware.settings.endpoint import Endpoint
from middleware.tuning.models.policies import Rule, build_policies, get_sample_ids
from middleware.tuning.models.pool import ModelPool
from middleware.tuning.models.samples import Sample, SampleRow
from middleware.tuning.models.simulation import Simulator
from tests.support.models import ScriptedModelClient, make_response

MESSAGES = [{"role": "user", "content": "How far is it?"}]
PROSE_REQUEST = {"messages": MESSAGES}
JSON_REQUEST = {"messages": MESSAGES, "response_format": {"type": "json_object"}}
# Model 0 has two samples, and model 5 is the reference.
POOL = ModelPool(
    Variant("app", "app", Endpoint.model_validate({"protocol": "direct"})),
    [ModelSpec(model=str(index)) for index in range(6)],
    [2, 1, 1, 1, 1, 1],
    5,
)
POLICIES = build_policies(range(6), [0, 1, 2, 3, 4, 0], 5)
POLICIES_BY_SHAPE = {}
for policy in POLICIES:
    shape = tuple((stage.rule, len(stage.models)) for stage in policy)
    POLICIES_BY_SHAPE.setdefault(shape, []).append(policy)

PREFIXES = ["", "I walked the route. ", "I walked the route twice. ", "Maps are useful here. "]
# "5" equals both "5 km" and "5 m", which differ from each other.
ANSWERS = ["5", "5", "6", "6", "7", "5 km", "5 m"]
prose_responses = st.builds(
    lambda prefix, answer: make_response(f"{prefix}The answer is {answer}."),
    st.sampled_from(PREFIXES),
    st.sampled_from(ANSWERS),
)
json_responses = st.builds(
    lambda x, y: make_response(json.dumps({"x": x, "y": y})), st.integers(1, 2), st.integers(1, 3)
)
unusual_responses = st.sampled_from(
    [
        None,
        make_response(""),
        make_response("The answer is 5.", finish_reason="length"),
        make_response("It depends on the road that you take, and on how you feel about hills."),
        make_response("Distances are hard to judge, so consider asking someone who lives there."),
        make_response(None, refusal="I cannot help with that."),
    ]
)


def build_rows_strategy(request, usual_responses):
    # `one_of` would drop a repeated strategy, so an integer sets the weights.
    responses = st.integers(0, 4).flatmap(lambda n: usual_responses if n else unusual_responses)
    sample_count = sum(POOL.sample_counts)
    # The score is arbitrary, so that it shows which member of a group was returned.
    row = st.lists(
        st.tuples(responses, st.booleans()), min_size=sample_count, max_size=sample_count
    )
    return st.tuples(st.just(request), st.lists(row, min_size=3, max_size=6))


async def make_row(request, scored_responses):
    def bind_context(response):
        context = RunContext(ProtocolSettings(), ScriptedModelClient(lambda _: response))
        return context.bind_request(request, lambda event: None)

    samples, scores = [], {}
    for index, (response, is_correct) in enumerate(scored_responses):
        if response is None:
            samples.append(Sample(None, Usage(), 0.0, failure_kind="failed"))
            continue
        model_request = ModelRequest(ModelSpec(), request, 1, "agent")
        candidate = await generate_candidate(bind_context(response), model_request)
        is_correct = scores.setdefault(str(response.message), is_correct)
        # Each sample has its own bit of the cost, so the total identifies the calls.
        samples.append(Sample(candidate, Usage(1, 1, 2.0**index), 1.0, is_correct))
    model_samples = [samples[:2], *([sample] for sample in samples[2:])]
    return SampleRow(Example(1, request), model_samples, bind_context(None)), scores


async def run_on_graph(policy, row):
    """Return the response's message, or None if the debate failed, and the cost of the calls."""
    used_samples = []

    def build_response(model_request):
        assert model_request.role == "agent"
        model = int(model_request.model_spec.model or endpoint.debate.model)
        stage = next(stage for stage in policy if model in stage.models)
        sample = row.samples[model][get_sample_ids(stage)[model_request.agent][1]]
        used_samples.append(sample)
        return sample.candidate.response if sample.candidate else ModelError(500, "Boom.")

    endpoint = POOL.build_policy_variant(policy).endpoint
    context = RunContext(endpoint.debate, ScriptedModelClient(build_response))
    try:
        verdict = await run_protocol(endpoint.protocol, row.example.body, context, lambda _: None)
    except ModelError:
        verdict = None
    return verdict and verdict.response.message, sum(sample.usage.cost for sample in used_samples)


@settings(max_examples=40, deadline=None)
@given(
    build_rows_strategy(PROSE_REQUEST, prose_responses)
    | build_rows_strategy(JSON_REQUEST, json_responses),
    st.tuples(*map(st.sampled_from, POLICIES_BY_SHAPE.values())),
)
def test_simulation_equals_graph(request_and_rows, policies):
    async def compare_results():
        request, scored_responses = request_and_rows
        scored_rows = [await make_row(request, responses) for responses in scored_responses]
        simulator = Simulator([row for row, _ in scored_rows])
        for policy in policies:
            expected_results = []
            for row, scores in scored_rows:
                message, cost = await run_on_graph(policy, row)
                expected_results.append((message is not None and scores[str(message)], cost))
            results = await simulator.compute_results(policy)
            assert [
                (result.is_correct, result.usage.cost) for result in results
            ] == expected_results
            totals = await simulator.compute_totals(policy)
            assert totals.scores == [is_correct for is_correct, _ in expected_results]
            assert totals.cost == sum(cost for _, cost in expected_results)

    asyncio.run(compare_results())


def test_policies_use_every_rule_and_up_to_three_stages():
    assert {stage.rule for policy in POLICIES for stage in policy} == set(Rule)
    assert {len(policy) for policy in POLICIES} == {1, 2, 3}
    assert len(set(POLICIES)) == len(POLICIES)


async def test_latency_adds_batches_and_stages():
    answers = [1, 1, 2, 3, 4, 5, 6]
    responses = [(make_response(f"The answer is {answer}."), True) for answer in answers]
    row, _ = await make_row(PROSE_REQUEST, responses)
    simulator, latencies = Simulator([row]), {}
    for policy in POLICIES:
        if policy[0].models == (1, 2, 3) and len(policy) == 2:
            latencies[policy[0].rule] = (await simulator.compute_totals(policy)).p95_seconds
    assert latencies == {Rule.VOTE: 2, Rule.MAJORITY: 2, Rule.SEQUENTIAL_MAJORITY: 3}
