"""The time and memory that `plan --pods` takes to read a large dump, or to refuse one."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from agent.kube.dump import MAX_DUMP_BYTES
from tests.bench.native_node import print_table
from tests.bench.native_scaling import LINEAR
from tests.rig import host

SIZES = 2_500, 10_000
YAML_SIZES = 500, 2_000
CAP = 1 << 30  # on the address space
# With these, a pod takes 20 kB, as on a real cluster with --show-managed-fields.
MANAGED = [{"manager": "kubelet", "fieldsV1": {f"f:field{n}": {".": {}} for n in range(168)}}]


def dump(size):
    samples = json.loads((host.PROJECT / "examples/pods.json").read_text())["items"]
    pods = []
    for number in range(size):
        pod = samples[number % len(samples)]
        own = {"name": f"pod-{number}", "uid": f"uid-{number}", "managedFields": MANAGED}
        pods.append(pod | {"metadata": pod["metadata"] | own})
    return json.dumps({"apiVersion": "v1", "items": pods, "kind": "List"}, indent=4)


def yaml_dump(size):
    return yaml.dump(json.loads(dump(size)), Dumper=yaml.CSafeDumper)


def measure(program, text, status):
    """MiB of input, seconds, and MiB at the peak."""
    with tempfile.TemporaryDirectory() as folder:
        file, figures = Path(folder, "pods.json"), Path(folder, "figures")
        file.write_text(text)
        meter = ("prlimit", f"--as={CAP}", "time", "--quiet", "--format=%e %M", "-o", figures)
        argv = [*meter, *program, "plan", "--pods", file]
        environment = {"NODEGRACE_ROOT": folder, "PATH": "/usr/bin"}
        done = subprocess.run(argv, capture_output=True, env=environment, timeout=300, check=False)
        if done.returncode != status or b"Traceback" in done.stderr:
            raise RuntimeError(f"exit {done.returncode}: {done.stderr[-500:]}")
        seconds, peak = map(float, figures.read_text().split())
        return len(text) / 2**20, seconds, peak / 1024


def is_linear(small, large):
    return all(large[n] / large[0] <= LINEAR * small[n] / small[0] for n in (1, 2))


async def run(_, program):
    host.need("time")
    from_json = {f"JSON, {n:,} pods": measure(program, dump(n), 0) for n in SIZES}
    # One character beyond U+FFFF makes Python keep the whole text at four bytes a character.
    emoji = {"JSON, 2,500 pods and an emoji": measure(program, dump(2500).replace("List", "📦"), 0)}
    from_yaml = {f"YAML, {n:,} pods": measure(program, yaml_dump(n), 0) for n in YAML_SIZES}
    bad = {
        "too large": "[" + " " * 2 * MAX_DUMP_BYTES + "]",
        "JSON, `[],` throughout": '{"items": [' + "[]," * 11_000_000 + "[]]}",
        "a YAML flow list": "[" + "a," * 1_000_000 + "]",
    }
    refused = {f"Refused: {why}": measure(program, bad[why], os.EX_DATAERR) for why in bad}
    rows = from_json | emoji | from_yaml | refused
    print_table(
        ["Dump", "Size (MiB)", "Time (s)", "Peak (MiB)"],
        [[name, *(f"{each:.1f}" for each in row)] for name, row in rows.items()],
    )
    return {
        "JSON is read in linear time and memory": is_linear(*from_json.values()),
        "YAML is read in linear time and memory": is_linear(*from_yaml.values()),
        "a refusal within 2 s under a 1 GiB cap": all(row[1] <= 2 for row in refused.values()),
    }
