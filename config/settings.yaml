# The settings that compose.yaml runs. An edit takes effect within a second.
# The upstream comes from OPENAI_BASE_URL and OPENAI_API_KEY, Redis from REDIS_URL,
# and the callers' key from DEBATE_PROXY_KEY. docs/settings.md lists every key.
endpoints:
  # These endpoints set no `model`, so clients select one by base URL, /e/NAME/v1,
  # and the debate uses the request's `model`.
  default: {agents: 3, rounds: 2, stop_on_agreement: true}
  careful: {agents: 3, rounds: 3, judge: true}
  thrifty: {protocol: adaptive, agents: 9}
  plain: {protocol: direct}
  # Answers directly, and debates 5% of requests in the background.
  trial: {agents: 3, rounds: 2, shadow: 0.05, shadow_tokens_per_day: 1000000}
