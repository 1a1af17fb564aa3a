"""Answer questions with cascadeflow's default settings, for `benchmarks.cascade`.

This script runs in cascadeflow's own environment, so it imports nothing from this repository.
Standard input is `{base_url, models: {NAME: {input, output}}, questions}`, and standard output is
a JSON list with `{content, called_models}` per question. `content` is null after an error.
"""

import asyncio
import json
import sys
from collections import Counter
from contextlib import redirect_stdout

import httpx
from cascadeflow import CascadeAgent, ModelConfig, cascadeflowError


async def answer_questions(base_url, models, questions):
    # `cost` is in US dollars per 1,000 tokens. It orders the models from drafter to verifier.
    agent = CascadeAgent(
        [
            ModelConfig(
                name=name,
                provider="vllm",
                base_url=base_url,
                cost=(price["input"] + price["output"]) / 2000,
            )
            for name, price in models.items()
        ]
    )
    counts_url = base_url.removesuffix("/v1") + "/counts"
    results = []
    async with httpx.AsyncClient(trust_env=False) as client:
        previous_counts = Counter((await client.get(counts_url)).json())
        for question in questions:
            try:
                # The default `max_tokens` of 100 is shorter than the recorded replies.
                content = (await agent.run(question, max_tokens=4096)).content
            except cascadeflowError:
                content = None
            # The `vllm` provider reports a cost of 0, so the upstream's counts identify the calls.
            counts = Counter((await client.get(counts_url)).json())
            called_models = list((counts - previous_counts).elements())
            results.append({"content": content, "called_models": called_models})
            previous_counts = counts
    return results


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        output = asyncio.run(answer_questions(**json.load(sys.stdin)))
    json.dump(output, sys.stdout)
