"""What the official SDKs make of a stream, and whether their types allow a request."""

import json
import types
import typing
from collections.abc import Iterable, Sequence

import anthropic
import openai
import typing_extensions
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from google import genai
from google.oauth2.credentials import Credentials
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

HELLO = [{"role": "user", "content": "Hello"}]


def openai_client(url):
    return openai.OpenAI(base_url=url, api_key="key")


def anthropic_client(url):
    return anthropic.Anthropic(base_url=url, api_key="key")


def google_client(url):
    return genai.Client(api_key="key", http_options={"base_url": url})


def _ask_claude(client, model):
    with client, client.messages.stream(model=model, messages=HELLO, max_tokens=9) as answer:
        answer.get_final_message()


def ask_azure(url, key):
    _ask_claude(anthropic.AnthropicFoundry(api_key=key, base_url=f"{url}/anthropic"), "m")


def ask_vertex(url, model, token):
    if model.startswith("claude"):
        sdk = anthropic.AnthropicVertex(region="europe-west1", project_id="shop", access_token=token, base_url=url)
        return _ask_claude(sdk, model)
    place = {"project": "shop", "location": "europe-west1", "credentials": Credentials(token)}
    with genai.Client(vertexai=True, **place, http_options={"base_url": url, "api_version": ""}) as sdk:
        return list(sdk.models.generate_content_stream(model=model, contents="Hello"))


def _completions(url):
    with openai_client(url) as client, client.chat.completions.stream(model="m", messages=HELLO) as stream:
        final = stream.get_final_completion()
    message, usage = final.choices[0].message, final.usage
    calls = [(call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    tokens = (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)
    return message.reasoning_content, message.content, calls, tokens


def _anthropic(url):
    with anthropic_client(url) as client, client.messages.stream(model="m", messages=HELLO, max_tokens=9) as stream:
        final = stream.get_final_message()
    (thought, text, *calls), usage = final.content, final.usage
    tokens = (usage.input_tokens + usage.cache_read_input_tokens, usage.cache_read_input_tokens, usage.output_tokens)
    return thought.thinking, text.text, [(call.id, call.name, call.input) for call in calls], tokens


def _responses(url):
    with openai_client(url) as client, client.responses.stream(model="m", input="Hello") as stream:
        final = stream.get_final_response()
    (thought, _, *calls), usage = final.output, final.usage
    tokens = (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
    calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]
    return thought.summary[0].text, final.output_text, calls, tokens


def _google(url):
    with google_client(url) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="Hello"))
    parts, usage = [part for chunk in chunks for part in chunk.parts], chunks[-1].usage_metadata
    thought, text = ("".join(part.text or "" for part in parts if part.thought is kind) for kind in (True, None))
    calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
    output = usage.candidates_token_count + usage.thoughts_token_count
    return thought, text, calls, (usage.prompt_token_count, usage.cached_content_token_count, output)


# Each gives the thinking, the text, the calls, and the tokens of prompt, cache and output.
READERS = {
    "openai-completions": _completions,
    "anthropic-messages": _anthropic,
    "openai-responses": _responses,
    "google-generative-ai": _google,
}
_PARAMETERS = {
    "openai-completions": CompletionCreateParamsStreaming,
    "anthropic-messages": MessageCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
}


class _GoogleBody(genai._common.BaseModel):
    contents: list[genai.types.Content]
    system_instruction: genai.types.Content | None = None
    tools: list[genai.types.Tool] | None = None
    generation_config: genai.types.GenerationConfig


def allowed(api, body):
    if api == "google-generative-ai":
        return bool(_GoogleBody.model_validate_json(body))
    return _fits(json.loads(body), _PARAMETERS[api])


def _fits(value, shape):
    """Stricter than pydantic, which would let unknown keys pass and never look inside an Iterable."""
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, choice) for choice in arguments)
    if origin in (typing.Literal, typing_extensions.Literal):
        return value in arguments
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    if typing_extensions.is_typeddict(shape):
        fields = typing_extensions.get_type_hints(shape, include_extras=True)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        if not isinstance(value, dict) or not required <= value.keys() <= fields.keys():
            return False
        return all(_fits(item, fields[name]) for name, item in value.items())
    return isinstance(value, origin or shape)
