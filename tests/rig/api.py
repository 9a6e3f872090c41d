"""A small synchronous Kubernetes client, independent of the agent's own."""

import contextlib
import http.client
import json
import ssl


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    def __init__(self, address, port, ca, identity, inside=contextlib.nullcontext):
        self._inside = inside
        self._endpoint = (address, port)
        self._tls = ssl.create_default_context(cafile=ca)
        self._tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        self._tls.load_cert_chain(identity.certificate, identity.key)

    def request(self, method, path, body=None, content_type="application/json"):
        connection = http.client.HTTPSConnection(*self._endpoint, timeout=30, context=self._tls)
        try:
            with self._inside():
                connection.connect()
            payload = None if body is None else json.dumps(body)
            connection.request(method, path, payload, {"Content-Type": content_type})
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {text}")
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def get(self, path):
        return self.request("GET", path)

    def find(self, path):
        """The object, or None if there is none."""
        return self._unless_missing("GET", path)

    def items(self, path):
        return self.get(path)["items"]

    def create(self, path, body):
        return self.request("POST", path, body)

    def patch(self, path, body, kind="merge"):
        """`kind` is merge, strategic-merge or json."""
        return self.request("PATCH", path, body, f"application/{kind}-patch+json")

    def delete(self, path, **options):
        """Delete an object or a collection, if it is there. `options` are DeleteOptions."""
        return self._unless_missing("DELETE", path, options or None)

    def _unless_missing(self, method, path, body=None):
        try:
            return self.request(method, path, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
