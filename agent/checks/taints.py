"""Find the alpha taint keys, which Kubernetes 1.9 renamed without updating any object."""

import json
import shlex
from collections.abc import Iterator

from agent.checks.facts import Facts
from agent.checks.verdict import Verdict, known, listed, ok, warn
from agent.kube.inspection import PodDetails, Toleration

UNREACHABLE = "node.kubernetes.io/unreachable"
RENAMED = {
    "node.alpha.kubernetes.io/unreachable": UNREACHABLE,
    "node.alpha.kubernetes.io/notReady": "node.kubernetes.io/not-ready",
}
_EVICTS = "NoExecute"
_ADMISSION_SECONDS = 300  # in the toleration that the API server adds to a pod with none


def old_tolerations(facts: Facts) -> Verdict:
    stale = [(each, old) for each in known(facts.pods) for old in _without_current_key(each)]
    if not stale:
        return ok("no pod relies on a toleration of an alpha taint")
    names = listed(dict.fromkeys(each.pod.ref for each, _ in stale))
    return warn(
        f"only the alpha taint keys, which nothing sets any more, are tolerated by {names}",
        *dict.fromkeys(_fix_for(each, old) for each, old in stale),
    )


def old_taints(facts: Facts) -> Verdict:
    node = known(facts.node)
    if not (left := [f"{key}:{effect}" for key, effect in node.taints if key in RENAMED]):
        return ok("the Node has no alpha taint")
    return warn(
        f"nothing will ever lift {listed(left)} from the Node",
        shlex.join(["kubectl", "taint", "node", node.name, *(f"{taint}-" for taint in left)]),
    )


def toleration_of(details: PodDetails, key: str) -> Toleration | None:
    """Return the first matching toleration, which decides when this taint evicts the pod."""
    matching = (t for t in details.tolerations if t.key in ("", key) and t.effect in ("", _EVICTS))
    return next(matching, None)


def _without_current_key(details: PodDetails) -> Iterator[Toleration]:
    for old in details.tolerations:
        if old.key in RENAMED and old.effect in ("", _EVICTS):
            new = toleration_of(details, RENAMED[old.key])
            if not new or new.seconds == _ADMISSION_SECONDS != old.seconds:
                yield old


def _fix_for(details: PodDetails, old: Toleration) -> str:
    pod, key = details.pod, RENAMED[old.key]
    kubectl = ["kubectl", "-n", pod.namespace]
    if pod.static:
        return f"In the manifest of {pod.ref}, change {old.key} to {key}."
    if details.template:
        get = shlex.join([*kubectl, "get", details.template, "-o", "json"])
        rename = shlex.quote("; ".join(f"s#{was}#{now}#" for was, now in RENAMED.items()))
        return f"{get} | sed {rename} | kubectl replace -f -"
    # A pod's tolerations can only be added to, or have their time changed.
    if present := toleration_of(details, key):
        path = f"{details.tolerations.index(present)}/tolerationSeconds"
        value: object = old.seconds
    else:
        path = "-"
        value = {
            "key": key,
            "operator": "Exists",
            "effect": _EVICTS,
            "tolerationSeconds": old.seconds,
        }
    patch = json.dumps([{"op": "add", "path": f"/spec/tolerations/{path}", "value": value}])
    return shlex.join([*kubectl, "patch", "pod", pod.name, "--type=json", "-p", patch])
