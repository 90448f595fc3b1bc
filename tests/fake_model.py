"""A local OpenAI-compatible endpoint with scripted replies."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def model_server(reply):
    """`reply(request)` gives text, or a tool's name and arguments. Yields the base URL and the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(request := json.loads(self.rfile.read(int(self.headers["content-length"]))))
            answer = reply(request)
            message, finish = {"role": "assistant", "content": answer}, "stop"
            if not isinstance(answer, str):
                function = {"name": answer[0], "arguments": json.dumps(answer[1])}
                call = {"index": 0, "id": f"call{len(requests)}", "type": "function", "function": function}
                message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
            streamed = request.get("stream")
            body = json.dumps(
                {
                    "id": "reply",
                    "object": "chat.completion.chunk" if streamed else "chat.completion",
                    "created": 1,
                    "model": request["model"],
                    "choices": [{"index": 0, "delta" if streamed else "message": message, "finish_reason": finish}],
                    "usage": {"prompt_tokens": 2, "completion_tokens": 1, "total_tokens": 3},
                }
            )
            self.send_response(200)
            self.send_header("content-type", "text/event-stream" if streamed else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streamed else body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()
