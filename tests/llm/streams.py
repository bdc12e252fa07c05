"""One reply, as each wire API streams it: thinking, then text, then calls.

Each counts 100 tokens of prompt, 60 of them read from the cache, and 20 of output.
"""

import json

SIGNATURE = "c2lnbmVkIQ=="
DONE = b"data: [DONE]\n\n"


def halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def chunk(delta=None, finish=None, **fields):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return {"id": "r1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices} | fields


def completions(words=("Hi",), thoughts=(), calls=(), cut_short=False):
    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"reasoning_content": thought}) for thought in thoughts)
    yield from (chunk({"content": word}) for word in words)
    for index, arguments in enumerate(calls):
        head = {"index": index, "id": f"call_{index}", "type": "function", "function": {"name": "read"}}
        yield chunk({"tool_calls": [head]})
        for half in halves(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    yield chunk(finish="length" if cut_short else "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    yield chunk(choices=[], usage=usage | {"prompt_tokens_details": {"cached_tokens": 60}})
    yield DONE


def anthropic(words=("Hi",), thoughts=(), calls=(), cut_short=False, reason=None):
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
    message = {"id": "r1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    blocks = []
    if thoughts:
        deltas = [{"type": "thinking_delta", "thinking": thought} for thought in thoughts]
        signature = {"type": "signature_delta", "signature": SIGNATURE}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]))
    if words:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": word} for word in words]))
    for index, arguments in enumerate(calls):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(arguments)]
        blocks.append(({"type": "tool_use", "id": f"call_{index}", "name": "read", "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = reason or ("max_tokens" if cut_short else "tool_use" if calls else "end_turn")
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}


def _items(words, thoughts, calls):
    """Each item when whole, what it lacks when it begins, and the events between."""
    if thoughts:
        summary = [{"type": "summary_text", "text": "".join(thoughts)}]
        deltas = [{"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": t} for t in thoughts]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE}
        yield item, {"summary": [], "encrypted_content": None}, deltas
    if words:
        part = {"type": "output_text", "text": "".join(words), "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
        added = {"type": "response.content_part.added", "content_index": 0, "part": part | {"text": ""}}
        deltas = [{"type": "response.output_text.delta", "content_index": 0, "delta": w, "logprobs": []} for w in words]
        yield item | {"phase": "commentary"}, {"content": []}, [added, *deltas]
    for index, arguments in enumerate(calls):
        item = {"type": "function_call", "id": f"fc_{index}", "call_id": f"call_{index}", "name": "read"}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": half} for half in halves(arguments)]
        yield item | {"arguments": json.dumps(arguments)}, {"arguments": ""}, deltas


def responses(words=("Hi",), thoughts=(), calls=(), cut_short=False):
    response = {"id": "r1", "object": "response", "created_at": 1, "model": "m", "output": []}
    events, output = [{"type": "response.created", "response": response}], []
    for index, (item, unfinished, deltas) in enumerate(_items(words, thoughts, calls)):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | unfinished})
        events += [delta | {"output_index": index, "item_id": item["id"]} for delta in deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        output.append(item)
    usage = {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 60}}
    details = {"reason": "max_output_tokens"} if cut_short else None
    response = response | {"output": output, "usage": usage, "incomplete_details": details}
    events.append({"type": "response.incomplete" if cut_short else "response.completed", "response": response})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}} | fields], "responseId": "r1"}


def google(words=("Hi",), thoughts=(), calls=(), cut_short=False):
    yield from (candidate({"text": thought, "thought": True}) for thought in thoughts)
    yield from (candidate({"text": word}) for word in words)
    for index, arguments in enumerate(calls):
        signed = {} if index else {"thoughtSignature": SIGNATURE}
        yield candidate({"functionCall": {"id": f"call_{index}", "name": "read", "args": arguments}} | signed)
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 60,
        "candidatesTokenCount": 15,
        "thoughtsTokenCount": 5,
    }
    yield candidate({"text": ""}, finishReason="MAX_TOKENS" if cut_short else "STOP") | {"usageMetadata": usage}


STREAMS = {
    "openai-completions": completions,
    "anthropic-messages": anthropic,
    "openai-responses": responses,
    "google-generative-ai": google,
}
