"""A mock of three clouds' metadata services. It needs nothing but Python, so a guest can run it.

POST /mock with a JSON object changes its state. `python3 clouds.py PORT` serves on loopback.
"""

import email.utils
import http.server
import json
import secrets
import sys
import threading
import time
from urllib.parse import parse_qs, urlsplit

MACHINE = "scaleset_3"


class Clouds(http.server.ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.changed = threading.Condition()
        self.tokens, self.seen, self.approved = set(), [], []
        self.state = {
            "failing": 0,  # an HTTP status for every request
            "garbled": False,
            "spot": None,  # each time is in seconds since the epoch
            "scheduled": [],  # code, state and time
            "target-lifecycle-state": None,  # as on an instance in no Auto Scaling group
            "machine-type": "projects/1/machineTypes/n2-standard-4",
            "preempted": "FALSE",
            "maintenance-event": "NONE",
            "events": [],  # type, machines, and time or None once it has started
            "source": "Platform",  # of each of those
        }

    def set(self, **state):
        with self.changed:
            self.state |= {key.replace("_", "-"): value for key, value in state.items()}
            self.changed.notify_all()

    def handle_error(self, *_):
        """A client hangs up on a long poll when it stops."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/metadata/scheduledevents?api-version="):
            self._approve([each["EventId"] for each in body["StartRequests"]])
        else:
            self.server.set(**body)
            self._send(200)

    def _approve(self, ids):
        events = {
            f"{kind}-{names}": (kind, names, at) for kind, names, at in self.server.state["events"]
        }
        if self.headers.get("Metadata") != "true" or not events.keys() >= set(ids):
            self._send(400)
            return
        self.server.approved += ids
        started = {key: (*events[key][:2], None) for key in ids}
        self.server.set(events=list((events | started).values()))
        self._send(200)

    def do_PUT(self):
        lifetime = self.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
        if self.path != "/latest/api/token" or not 0 < int(lifetime or 0) <= 21600:
            self._send(400)
            return
        self.server.tokens.add(token := secrets.token_hex(8))
        self._send(200, token)

    def do_GET(self):
        url, state = urlsplit(self.path), self.server.state
        self.server.seen.append(self.path)
        cloud = {"latest": self._aws, "computeMetadata": self._gce, "metadata": self._azure}
        if state["failing"]:
            self._send(state["failing"], **{"Retry-After": "1"})
        elif state["garbled"]:
            self._send(200, "<html>")
        else:
            query = {key: values[0] for key, values in parse_qs(url.query).items()}
            cloud[url.path.split("/")[1]](url.path.rpartition("/")[2], query, state)

    def _aws(self, name, _query, state):
        if self.headers.get("X-aws-ec2-metadata-token") not in self.server.tokens:
            self._send(401)
        elif name == "scheduled":
            form = "%-d %b %Y %H:%M:%S GMT"
            events = [
                {"Code": code, "State": how, "NotBefore": time.strftime(form, time.gmtime(at))}
                for code, how, at in state["scheduled"]
            ]
            self._send(200, json.dumps(events))
        elif name == "instance-action" and state["spot"]:
            due = time.strftime("%FT%TZ", time.gmtime(state["spot"]))
            self._send(200, json.dumps({"action": "terminate", "time": due}))
        elif name == "target-lifecycle-state" and state[name]:
            self._send(200, state[name])
        else:
            self._send(404)

    def _gce(self, name, query, state):
        if self.headers.get("Metadata-Flavor") != "Google":
            self._send(403)
            return
        with self.server.changed:
            if query.get("wait_for_change") == "true":
                last, most = query.get("last_etag", state[name]), int(query.get("timeout_sec", 600))
                self.server.changed.wait_for(lambda: state[name] != last, most)
        self._send(200, state[name], ETag=state[name])

    def _azure(self, name, query, state):
        if self.headers.get("Metadata") != "true" or "api-version" not in query:
            self._send(400)
        elif name == "name":
            self._send(200, MACHINE)
        else:
            events = [
                {
                    "EventId": f"{kind}-{machine}",
                    "EventType": kind,
                    "Resources": machine.split(),
                    "EventSource": state["source"],
                    "EventStatus": "Scheduled" if at else "Started",
                    "NotBefore": email.utils.formatdate(at, usegmt=True) if at else "",
                }
                for kind, machine, at in state["events"]
            ]
            self._send(200, json.dumps({"DocumentIncarnation": 1, "Events": events}))

    def _send(self, status, body="", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    Clouds(int(sys.argv[1])).serve_forever()
