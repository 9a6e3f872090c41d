import json

import pytest

from tests.unit.cli.command import EXAMPLE

TABLE = """\
STEP AND POD                            METHOD  GRACE        AT LEAST  WHY THIS ROLE
1 replaceable workloads
  shop/postgres-0                       evict   77s of 300s  77s       owned by StatefulSet
  shop/web-7d4b9c6f58-2xlqp             evict   30s          30s       owned by ReplicaSet
2 other workloads
  default/toolbox                       stop    30s          10s       owned by nothing
3 regular service pods
  logging/fluent-bit-h2v9s              stop    30s          3s        owned by DaemonSet
4 critical workloads
  kube-system/coredns-66bc5c9577-m4qzt  evict   30s          17s       owned by ReplicaSet
5 critical storage pods
  kube-system/csi-disk-node-9fw6d       stop    30s          10s       a CSI plugin
6 critical network pods
  kube-system/calico-node-x7k2p         stop    5s           3s        its label k8s-app=calico-node
  kube-system/kube-proxy-r8n5c          stop    30s          3s        its label k8s-app=kube-proxy

GRACE: if earlier steps end at once. 'of' shows that the pod asks for more.
AT LEAST: if they take all their time.
8 pods in 6 steps. The host is held for at most 135s.
A shutdown would cut the grace of shop/postgres-0.
For a planned reboot use 'nodegrace reboot', which waits for them.
"""


def dump(nodegrace, *names):
    items = [{"metadata": {"name": name}, "spec": {"nodeName": "n1"}} for name in names]
    return nodegrace.write("pods.json", json.dumps({"items": items}))


def test_the_table(nodegrace):
    done = nodegrace("plan", "--pods", EXAMPLE)
    assert (done.status, done.out, done.err) == (0, TABLE, "")


def test_the_json(nodegrace):
    plan = nodegrace("plan", "--pods", EXAMPLE, "-o", "json").json
    assert (plan["totalSeconds"], plan["availableSeconds"], len(plan["steps"])) == (120, 135, 6)
    assert plan["steps"][2] == {
        "title": "regular service pods",
        "critical": False,
        "band": 0,
        "guaranteedSeconds": 3,
        "pods": [
            {
                "namespace": "logging",
                "name": "fluent-bit-h2v9s",
                "role": "service",
                "roleReason": "owned by DaemonSet",
                "method": "stop",
                "priority": 0,
                "ownGraceSeconds": 30,
                "graceSeconds": 30,
                "guaranteedSeconds": 3,
                "servesUntilReplaced": [],
                "cover": None,
                "coverReason": "",
            }
        ],
    }


def test_it_writes_nothing(nodegrace):
    assert nodegrace("plan", "--pods", EXAMPLE).status == 0
    assert list(nodegrace.root.iterdir()) == []


def test_colour_is_for_a_terminal_only(nodegrace, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[33m77s of 300s" in nodegrace("plan", "--pods", EXAMPLE, terminal=True).out
    assert nodegrace("plan", "--pods", EXAMPLE).out == TABLE


def test_no_color_is_obeyed(nodegrace, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("NO_COLOR", "1")
    out = nodegrace("plan", "--pods", EXAMPLE, terminal=True).out
    assert "77s of 300s" in out
    assert "\x1b[33m" not in out


@pytest.mark.parametrize("terminal", [False, True])
def test_markup_and_control_characters_in_a_name_stay_text(nodegrace, terminal):
    pods = dump(nodegrace, "[red]a[/b]:smile:\x1b[2J\n")
    out = nodegrace("plan", "--pods", pods, terminal=terminal).out
    assert r"default/[red]a[/b]:smile:\x1b[2J\n" in out


def test_in_a_pipe_a_long_name_stays_on_its_line(nodegrace):
    assert "x" * 253 in nodegrace("plan", "--pods", dump(nodegrace, "x" * 253)).out


def test_on_a_terminal_a_long_name_is_folded_and_not_cut(nodegrace):
    out = nodegrace("plan", "--pods", dump(nodegrace, "x" * 253), terminal=True).out
    assert (out.count("x"), "x" * 81 in out) == (253, False)


def test_no_pods(nodegrace):
    assert nodegrace("plan", "--pods", dump(nodegrace)).out.startswith("0 pods in 0 steps.")


def test_the_settings_apply(nodegrace):
    nodegrace.write("etc/nodegrace/config.yaml", "shutdownGracePeriod: 7m")
    postgres = nodegrace("plan", "--pods", EXAMPLE, "-o", "json").json["steps"][0]["pods"][0]
    assert postgres["graceSeconds"] == 300


def test_it_says_when_draining_is_off(nodegrace):
    off = ("--pods", EXAMPLE, "--config", nodegrace.write("off.yaml", "shutdownGracePeriod: 0s"))
    assert nodegrace("plan", *off).out.startswith("Draining is off")
    nothing = {"totalSeconds": 0, "availableSeconds": 0, "steps": []}
    assert nodegrace("plan", *off, "-o", "json").json == nothing


def test_bad_settings_exit_78(nodegrace):
    done = nodegrace("plan", "--pods", EXAMPLE, "--config", nodegrace.write("bad.yaml", "a: 1"))
    assert (done.status, done.out) == (78, "")
    assert "bad.yaml: unknown key 'a'" in done.err


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--pods", "/dev/null"], "/dev/null: it is empty"),
        (["--pods", "/dev/zero"], "larger than 256 MiB"),
        (["--pods", EXAMPLE.parent], "Is a directory"),
        (["--pods", ""], "Is a directory"),
        (["--pods", EXAMPLE, "--node", "n9"], "no pod of n9, only those of worker-1"),
        (["--node", "n9"], "Give one with --pods"),
    ],
)
def test_a_bad_dump_exits_65(nodegrace, arguments, told):
    done = nodegrace("plan", *arguments)
    assert (done.status, done.out) == (65, "")
    assert told in done.err


def test_on_a_host_that_is_no_node_it_says_why_there_is_no_plan(nodegrace):
    done = nodegrace("plan")
    assert (done.status, done.out) == (1, "")
    assert "cannot list the pods" in done.err
    assert "--pods" in done.err


def test_without_the_api_server_it_plans_from_the_saved_list_and_says_so(nodegrace):
    saved = {"version": 1, "pods": [{"namespace": "shop", "name": "web", "uid": "1"}]}
    nodegrace.write("var/lib/nodegrace/pods.json", json.dumps(saved))
    done = nodegrace("plan")
    assert "shop/web" in done.out
    assert "using the saved list" in done.err


def test_a_dump_with_services_shows_which_pods_serve_until_replaced(nodegrace):
    owner = {"kind": "ReplicaSet", "controller": True}
    pod = {
        "metadata": {"name": "web-1", "labels": {"app": "web"}, "ownerReferences": [owner]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }
    services = [
        {
            "kind": "Service",
            "metadata": {"name": name},
            "spec": {"selector": {"app": "web"}, **more},
        }
        for name, more in (("front", {}), ("headless", {"clusterIP": "None"}))
    ]
    file = nodegrace.write("all.json", json.dumps({"items": [pod, *services]}))
    told = "web-1, for front: kept running, for kube-proxy's clients only (no Deployment owns it)\n"
    assert told in nodegrace("plan", "--pods", file).out
