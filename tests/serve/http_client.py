"""A client of the management API, which hides no status."""

import base64
import http.client
import json
import urllib.parse
from typing import Any, NamedTuple

from store_tools import PATIENCE

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Any


def fetch(url, method="GET", body=None, headers=None):
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=PATIENCE)
    try:
        connection.request(method, f"{parts.path}?{parts.query}", body, headers or {})
        response = connection.getresponse()
        content = response.read()
    finally:
        connection.close()
    is_json = response.headers.get_content_type() == "application/json"
    return Answer(response.status, json.loads(content) if is_json else content, response.headers)


class Api:
    def __init__(self, server, user="guest", password="guest"):
        self._server = server
        self._login = base64.b64encode(f"{user}:{password}".encode()).decode()

    def ask(self, method, path, body=None, **headers):
        headers = {"Authorization": f"Basic {self._login}"} | headers
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        return fetch(f"{self._server.http_url}/api/{path}", method, content, headers)

    def _succeed(self, *request):
        answer = self.ask(*request)
        assert answer.status < 300, answer
        return answer.body

    def get(self, path):
        return self._succeed("GET", path)

    def put(self, path, body=None):
        return self._succeed("PUT", path, body)

    def post(self, path, body=None):
        return self._succeed("POST", path, body)

    def delete(self, path):
        return self._succeed("DELETE", path)

    def add_user(self, name, tags="", vhost="%2F", **permission):
        """Its password is its name. Returns a client that logs in as it."""
        self.put(f"users/{name}", {"password": name, "tags": tags})
        if permission:
            self.put(f"permissions/{vhost}/{name}", dict.fromkeys(EVERYTHING, "") | permission)
        return Api(self._server, name, name)

    def set_policy(self, name, pattern, definition, **more):
        self.put(f"policies/%2F/{name}", {"pattern": pattern, "definition": definition, **more})
