"""Reach the cluster through kubectl, so that every kubeconfig works as it does there."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any

from agent.core.errors import ApiError, HostError
from agent.core.turns import NAMESPACE

TIMEOUT = 120.0  # a credential plugin may wait for a person to sign in


class Kubectl:
    def __init__(self, flags: Sequence[str]) -> None:
        self._flags = [*flags, f"--namespace={NAMESPACE}"]

    def run(self, *arguments: str, given: str | None = None) -> str:
        """Return what it prints. `given` is its standard input."""
        argv = ["kubectl", *self._flags, *arguments]
        try:
            done = subprocess.run(
                argv,
                input=given,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT,
                check=False,
            )
        except OSError as error:
            raise HostError(f"cannot run kubectl: {error.strerror}", "Put it on PATH.") from error
        except subprocess.TimeoutExpired as error:
            raise ApiError(f"kubectl {arguments[0]} did not end in {TIMEOUT:g}s") from error
        if done.returncode:
            said = done.stderr.strip().rpartition("\n")[2].removeprefix("error: ").rstrip(".")
            hint = (
                "It takes a cluster's administrator." if "forbidden" in done.stderr.lower() else ""
            )
            raise ApiError(f"kubectl {arguments[0]} failed: {said}", hint)
        return done.stdout

    def config_map(self, name: str) -> Any:
        """None if there is no such ConfigMap."""
        found = self.run("get", "configmap", name, "--ignore-not-found", "--output=json")
        return json.loads(found) if found.strip() else None
