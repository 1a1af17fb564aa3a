# profiles.py explains the keys, and docs/backends.md gives the source of each entry.

generic: {}

openai:
  hosts: [api.openai.com]
  # Reasoning models reject max_tokens, and every model accepts max_completion_tokens.
  rename: {max_tokens: max_completion_tokens}
  drop_from_messages: &reasoning_fields [reasoning_content, reasoning, reasoning_details]

azure:
  price_provider: azure
  hosts: [openai.azure.com, services.ai.azure.com, cognitiveservices.azure.com]
  base_path: /openai/v1
  key_header: api-key
  rename: {max_tokens: max_completion_tokens}
  drop_from_messages: *reasoning_fields

vllm:
  is_self_hosted: true
  developer_role: system
  copy_in_messages: {reasoning_content: reasoning}
  message_transforms: [merge_system_messages]
  lacks_tool_choices: [allowed_tools]

sglang:
  is_self_hosted: true
  # Chat templates silently omit a role that they do not know.
  developer_role: system
  message_transforms: [merge_system_messages]
  lacks_tool_choices: [allowed_tools]

lmstudio:
  is_self_hosted: true
  ports: [1234]
  base_path: /v1
  developer_role: system
  message_transforms: [merge_system_messages]
  lacks_tool_choices: [function, allowed_tools]
  lacks_formats: [json_object]

llama.cpp:
  is_self_hosted: true
  message_transforms: [merge_system_messages]
  # The server parses `tool_choice` as a string, and treats an object as "auto".
  lacks_tool_choices: [function, allowed_tools]

ollama:
  is_self_hosted: true
  hosts: [ollama.com]
  ports: [11434]
  base_path: /v1
  rename: {max_completion_tokens: max_tokens}
  developer_role: system
  copy_in_messages: {reasoning_content: reasoning}
  message_transforms: [repeat_question]
  lacks_tool_choices: [auto, none, required, function, allowed_tools]

anthropic:
  price_provider: anthropic
  hosts: [api.anthropic.com]
  base_path: /v1
  drop: [seed, logprobs, top_logprobs]
  lacks_tool_choices: [allowed_tools]
  lacks_formats: [json_object, json_schema]

gemini:
  price_provider: google
  hosts: [generativelanguage.googleapis.com]
  base_path: /v1beta/openai
  only:
    - model
    - messages
    - stream
    - stream_options
    - temperature
    - top_p
    - max_tokens
    - max_completion_tokens
    - stop
    - tools
    - tool_choice
    - response_format
    - reasoning_effort
    - service_tier
    - extra_body
    # These change the kind of response, so let the backend reject them instead of dropping them.
    - functions
    - function_call
    - modalities
    - audio
    - web_search_options
  only_in_messages: [role, content, name, tool_calls, tool_call_id, function_call, extra_content]
  message_transforms: [add_thought_signatures]
  lacks_tool_choices: [allowed_tools]

vertex:
  price_provider: google
  hosts: [aiplatform.googleapis.com, "*-aiplatform.googleapis.com"]
  message_transforms: [add_thought_signatures]
  lacks_tool_choices: [allowed_tools]

deepseek:
  price_provider: deepseek
  hosts: [api.deepseek.com]
  rename: {max_completion_tokens: max_tokens}
  developer_role: system
  assistant_defaults: {reasoning_content: ""}
  # Thinking mode, which is on by default, does not support a forced tool call.
  lacks_tool_choices: [required, function, allowed_tools]
  lacks_formats: [json_schema]

groq:
  price_provider: groq
  hosts: [api.groq.com]
  base_path: /openai/v1
  drop:
    - logprobs
    - top_logprobs
    - logit_bias
    - store
    - metadata
    - prediction
    - verbosity
    - safety_identifier
    - prompt_cache_key
    - prompt_cache_options
    - prompt_cache_retention
  developer_role: system
  only_in_messages: [role, content, tool_calls, tool_call_id, function_call]
  lacks_tool_choices: [allowed_tools]

openrouter:
  price_provider: openrouter
  reports_cost: true
  hosts: [openrouter.ai]
  base_path: /api/v1
  lacks_tool_choices: [allowed_tools]

mistral:
  price_provider: mistral
  hosts: [api.mistral.ai, codestral.mistral.ai]
  base_path: /v1
  stream_usage: false
  only:
    - model
    - messages
    - stream
    - temperature
    - top_p
    - max_tokens
    - max_completion_tokens
    - stop
    - seed
    - random_seed
    - presence_penalty
    - frequency_penalty
    - tools
    - tool_choice
    - parallel_tool_calls
    - response_format
    - prediction
    - reasoning_effort
    - prompt_cache_key
    - prompt_mode
    - safe_prompt
    # These change the kind of response, so let the backend reject them instead of dropping them.
    - functions
    - function_call
    - modalities
    - audio
    - web_search_options
  rename: {max_completion_tokens: max_tokens, seed: random_seed}
  developer_role: system
  only_in_messages: [role, content, tool_calls, tool_call_id]
  message_transforms:
    [merge_system_messages, acknowledge_tool_results, shorten_tool_call_ids, mark_prefill]
  lacks_tool_choices: [allowed_tools]

xai:
  price_provider: x-ai
  reports_cost: true
  hosts: [api.x.ai]
  base_path: /v1
  # Reasoning models also reject `stop`, but omitting it would change the response.
  drop: [presence_penalty, frequency_penalty]
  lacks_tool_choices: [allowed_tools]

together:
  price_provider: together
  hosts: [api.together.ai, api.together.xyz]
  base_path: /v1
  rename: {max_completion_tokens: max_tokens}
  lacks_tool_choices: [allowed_tools]

bedrock:
  price_provider: aws
  hosts: ["bedrock-runtime.*.amazonaws.com", "bedrock-mantle.*.api.aws"]
  base_path: /openai/v1
  message_transforms: [inline_tool_history]
  lacks_tool_choices: [allowed_tools]

dashscope:
  hosts: ["dashscope*.aliyuncs.com"]
  base_path: /compatible-mode/v1
  streams_only: true
  developer_role: system
  # Thinking mode does not support a forced tool call.
  lacks_tool_choices: [required, function, allowed_tools]
