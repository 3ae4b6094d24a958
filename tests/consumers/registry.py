"""As much of Confluent's Schema Registry API as its client needs, on loopback."""

import base64
import contextlib
import http.server
import json
import threading
import urllib.parse

LOGIN = "ocmo:not-a-secret"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        match self._path():
            case ["schemas", "ids", id] if 0 < int(id) <= len(registry.schemas):
                self._answer(200, registry.schemas[int(id) - 1])
            case ["subjects", subject, "versions", _] if subject in registry.ids:
                self._answer(200, self._entry(subject))
            case _:
                self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        registry = self.server
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if schema not in registry.schemas:
            registry.schemas.append(schema)
        subject = self._path()[1]
        registry.ids[subject] = registry.schemas.index(schema) + 1
        self._answer(200, self._entry(subject))

    def _path(self):
        return [urllib.parse.unquote(part) for part in self.path.partition("?")[0].split("/") if part]

    def _entry(self, subject):
        id = self.server.ids[subject]
        return self.server.schemas[id - 1] | {"id": id, "subject": subject, "version": 1}

    def _answer(self, status, content):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            status, content = 401, {"error_code": 401, "message": "Unauthorized"}
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """It stays out of the tests' output."""


@contextlib.contextmanager
def running_registry():
    """Gives the settings that reach it."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.schemas, server.ids = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield {"url": f"http://127.0.0.1:{server.server_port}", "basic.auth.user.info": LOGIN}
        finally:
            server.shutdown()
