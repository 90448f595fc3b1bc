"""A local model with scripted replies. It speaks OpenAI's two protocols, Anthropic's and Google's."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _chat(request, answer, call_id):
    message, finish = {"role": "assistant", "content": answer}, "stop"
    if not isinstance(answer, str):
        function = {"name": answer[0], "arguments": json.dumps(answer[1])}
        call = {"index": 0, "id": call_id, "type": "function", "function": function}
        message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    streamed = request.get("stream")
    body = {
        "id": "reply",
        "object": "chat.completion.chunk" if streamed else "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "delta" if streamed else "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 2, "completion_tokens": 1, "total_tokens": 3},
    }
    return [body, "[DONE]"] if streamed else body


def _responses(request, answer, call_id):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]}
    if not isinstance(answer, str):
        item = {"type": "function_call", "call_id": call_id, "name": answer[0], "arguments": json.dumps(answer[1])}
    usage = {"input_tokens": 2, "output_tokens": 1, "total_tokens": 3}
    return [
        {"type": "response.created", "response": {"id": call_id}},
        {"type": "response.output_item.done", "item": item | {"id": f"item-{call_id}"}},
        {"type": "response.completed", "response": {"id": call_id, "usage": usage}},
    ]


def _messages(request, answer, call_id):
    block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}, "end_turn"
    if not isinstance(answer, str):
        block, stop = {"type": "tool_use", "id": call_id, "name": answer[0], "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer[1])}
    usage = {"input_tokens": 2, "output_tokens": 1}
    message = {"id": call_id, "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    if not request.get("stream"):
        return message | {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _gemini(request, answer, call_id):
    part = {"text": answer} if isinstance(answer, str) else {"functionCall": {"name": answer[0], "args": answer[1]}}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 2, "candidatesTokenCount": 1, "totalTokenCount": 3},
    }


_PROTOCOLS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/messages": _messages,
    ":generateContent": _gemini,
    ":streamGenerateContent": lambda *asked: [_gemini(*asked)],
}


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {data if isinstance(data, str) else json.dumps(data)}\n\n"


@contextmanager
def model_server(reply):
    """`reply(request)` gives text, or a tool's name and arguments. Yields the base URL and the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request, path = (
                json.loads(self.rfile.read(int(self.headers["content-length"]))),
                self.path.partition("?")[0],
            )
            if not (protocol := next((one for end, one in _PROTOCOLS.items() if path.endswith(end)), None)):
                return self.send_error(404)
            requests.append(request)
            body = protocol(request, reply(request), f"call{len(requests)}")
            self.send_response(200)
            self.send_header("content-type", "text/event-stream" if isinstance(body, list) else "application/json")
            self.end_headers()
            self.wfile.write(("".join(map(_event, body)) if isinstance(body, list) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()
