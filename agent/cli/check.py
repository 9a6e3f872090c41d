"""nodegrace check"""

import argparse

from agent.checks.verdict import Status, fail, ok
from agent.cli.output import print_json, print_table
from agent.host.mounts import read_mounts
from agent.host.paths import Paths


def main(arguments: argparse.Namespace) -> int:
    table = read_mounts(arguments.mounts or Paths.from_environment().proc / "mounts")
    odd = [str(line.number) for line in table if len(line.fields) != 6]
    verdict = ok("every line has six fields")
    if odd:
        verdict = fail(f"line {', '.join(odd)} will stop the kubelet", "Unmount it.")
    row = ["mount-table", verdict.status, verdict.message, "\n".join(verdict.fix)]
    if arguments.output == "json":
        print_json({"checks": [dict(zip(("id", "status", "message", "fix"), row, strict=True))]})
    else:
        print_table(["CHECK", "STATUS", "MESSAGE", "FIX"], [row])
    return int(verdict.status is Status.FAIL)
