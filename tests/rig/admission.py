"""Makes the real API server deny or change requests, as an operator's webhook would."""

import asyncio
import base64
import contextlib
import json
import ssl
import uuid

from aiohttp import web

from tests.rig import host

DENIAL = "this pod must not be evicted"


def deny_eviction(pod, namespace="default"):
    """A policy, and the binding that puts it in force."""
    name = f"{namespace}-{pod}"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    allowed = f"request.namespace != '{namespace}' || request.name != '{pod}'"
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": allowed, "message": DENIAL}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def trial_eviction(pod, namespace="default"):
    """The path and the body of a dry run, which shows whether the policy applies yet."""
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    body["deleteOptions"] = {"dryRun": ["All"]}
    return f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction", body


@contextlib.asynccontextmanager
async def annotating_webhook(plane, namespace):
    """It stamps each pod of the namespace whenever the pod is changed."""

    async def stamp(request):
        review = await request.json()
        change = [{"op": "add", "path": "/metadata/annotations/stamp", "value": uuid.uuid4().hex}]
        patch = {"patchType": "JSONPatch", "patch": _base64(json.dumps(change).encode())}
        answer = {"uid": review.pop("request")["uid"], "allowed": True, **patch}
        return web.json_response(review | {"response": answer})

    identity = plane.pki.issue("webhook", "/CN=webhook", address="127.0.0.1")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(identity.certificate, identity.key)
    (app := web.Application()).router.add_post("/", stamp)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    authority = _base64(plane.pki.ca.certificate.read_bytes())
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["pods"],
    }
    hook = {
        "name": "stamp.test.invalid",
        "clientConfig": {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
            "caBundle": authority,
        },
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    try:
        plane.api.create(path, {"metadata": {"name": "stamp"}, "webhooks": [hook]})
        pods = f"/api/v1/namespaces/{namespace}/pods"
        trial = f"{pods}/{plane.api.items(pods)[0]['metadata']['name']}?dryRun=All"

        def applies():
            return "stamp" in plane.api.patch(trial, {})["metadata"]["annotations"]

        await asyncio.to_thread(host.until, "the webhook", applies)
        yield
    finally:
        plane.api.delete(f"{path}/stamp")
        await runner.cleanup()


def _base64(data):
    return base64.b64encode(data).decode()
