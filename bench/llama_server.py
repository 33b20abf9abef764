"""A client for llama-server's HTTP API, and a mock server that responds immediately."""

import json
import math
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

YES_TOKEN = {"token": "Yes", "logprob": math.log(0.99)}
LAST_CHUNK = {
    "content": "Yes",
    "stop": True,
    "completion_probabilities": [{**YES_TOKEN, "top_logprobs": [YES_TOKEN]}],
}
MOCK_RESPONSES = {
    "/props": json.dumps({"default_generation_settings": {"n_ctx": 8192}}),
    "/apply-template": json.dumps({"prompt": "@kova@0@kova@\n@kova@1@kova@\n"}),
    "/tokenize": json.dumps({"tokens": list(range(1000))}),
    "/completion": f"data: {json.dumps(LAST_CHUNK)}\n\n",
}


class MockHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = MOCK_RESPONSES[self.path]
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())

    def do_POST(self) -> None:
        self.do_GET()


def start_mock_server() -> str:
    """Serves `MOCK_RESPONSES` on a free loopback port until this process exits. Returns the URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def request_json(url: str, body: dict[str, Any] | None = None) -> Any:
    """Sends a GET request, or a POST request if `body` is given, without a proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, None if body is None else json.dumps(body).encode()) as response:
        return json.load(response)
