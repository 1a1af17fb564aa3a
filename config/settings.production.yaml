# Several tenants with budgets, a fallback upstream, and Redis behind Sentinel with TLS.
# Replace the example.com hosts. docs/settings.md lists every key.
upstreams:
  main:
    base_url: https://api.openai.com/v1
    api_key: ${OPENAI_API_KEY}
    max_concurrency: 200
    timeout_seconds: 120
    fallbacks: [{upstream: self_hosted, model: qwen}]
  self_hosted:
    base_url: http://models.example.com:8000/v1
    profile: vllm

# With Sentinel, the host is the master's name.
redis_url: rediss://:${REDIS_PASSWORD}@main/0
redis_sentinels:
  - rediss://sentinel-1.example.com:26379
  - rediss://sentinel-2.example.com:26379
  - rediss://sentinel-3.example.com:26379

keys:
  support:
    key: ${SUPPORT_KEY}
    endpoints: [default, trial]
    requests_per_minute: 600
    tokens_per_day: 5000000
  research:
    key: ${RESEARCH_KEY}
    requests_per_minute: 60
    tokens_per_day: 20000000

endpoints:
  default: {model: gpt-4o-mini, agents: 3, rounds: 2, stop_on_agreement: true}
  careful:
    model: gpt-4o-mini
    agents: 3
    rounds: 3
    judge: {model: gpt-4o}
    deadline_seconds: 110
    tokens_per_debate: 200000
    tokens_per_day: 10000000
  trial: {model: gpt-4o-mini, shadow: 0.05, shadow_tokens_per_day: 1000000}

# US dollars per million tokens, for models without a built-in price.
prices:
  qwen: {input: 0.05, output: 0.2}
