// OpenAI's Node SDK, set up only by OPENAI_BASE_URL, OPENAI_API_KEY and MODEL.
import OpenAI from "openai";

const client = new OpenAI({ maxRetries: 0 });
const model = process.env.MODEL;
const question = "What is the weather in Oslo?";
const messages = [{ role: "user", content: question }];
const parameters = {
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
  additionalProperties: false,
};
const definition = { name: "get_weather", description: "Get the weather in a city.", parameters };
const cities = [];

function getWeather(text) {
  cities.push(JSON.parse(text).city);
  return "Sunny";
}

// A small model may call a tool on every turn, so the last turn offers none.
const runner = client.chat.completions.runTools(
  {
    model,
    messages,
    stream: true,
    tools: [{ type: "function", function: { ...definition, function: getWeather } }],
  },
  { maxChatCompletions: 2 },
);
await runner.done();
let chat = runner.messages.at(-1).content;
if (runner.messages.at(-1).role === "tool") {
  chat = await client.chat.completions.stream({ model, messages: runner.messages }).finalContent();
}

const tools = [{ type: "function", ...definition }];
const first = await client.responses.stream({ model, input: question, tools }).finalResponse();
const input = first.output
  .filter((item) => item.type === "function_call")
  .map((call) => ({
    type: "function_call_output",
    call_id: call.call_id,
    output: getWeather(call.arguments),
  }));
const second = await client.responses.create({ model, input, previous_response_id: first.id });

console.log(JSON.stringify({ cities, texts: [chat, second.output_text] }));
