"""Reboot one node under each contender in turn, and print medians and ratios."""

import argparse
import os
import shutil
import time

from tests.bench import chart, contenders, idle, reboot, results
from tests.bench.contenders import CONTENDERS
from tests.bench.loads import LOADS
from tests.rig import agent, deploy, host, storage
from tests.rig.node import Node


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--runs", type=int, default=3, help="for each contender (default: 3)")
    parser.add_argument("--no-idle", action="store_true", help="skip the agent's idle minute")
    parser.add_argument("--table", action="store_true", help="run nothing; show all saved runs")
    parser.add_argument("--chart", action="store_true", help="also write docs/benchmark.svg")
    return parser.parse_args()


def one_run(node, name, contender, with_idle):
    load = LOADS[name]
    contenders.appoint(node, contender, load)
    deploy.await_running(node, load.apps, load.patience)
    reboot.await_quiet(node)
    run = {
        "load": name,
        "contender": contender,
        "at": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "emulated": node.machine.emulated,
    }
    if with_idle:
        host.say("watching the idle agent")
        run |= idle.measure(node)
    host.say(f"load {name}: rebooting under {contender}")
    run["host_load"] = os.getloadavg()[0]  # other work on the host slows an emulated guest
    run |= reboot.go_down(node, load)
    host.say(f"down in {run['power_off']:.1f} s")
    try:
        if not load.saved:
            run |= reboot.come_back(node, load)
            if contender == "nodegrace":
                run["lock"] = agent.Agent(node).seconds_to_lock()
    finally:
        results.append(run)  # the shutdown's figures stand even if the pods never return
    return run


def start_pods(node, load, running=()):
    host.say(f"starting {load.pods} pods")
    names = {app.name for app in running}
    for app in load.apps:
        if app.name in names and app not in running:
            path = f"/apis/apps/v1/namespaces/default/deployments/{app.name}"
            node.plane.api.patch(path, {"spec": {"replicas": app.replicas}})
    if load.claims:
        deploy.create(node, *storage.install(node, *load.claims))
    with storage.attacher(node):
        deploy.start(node, [app for app in load.apps if app.name not in names], load.patience)
        deploy.await_running(node, load.apps, load.patience)


def saved_node(name):
    """Starting the pods takes far longer than stopping them, so it is done once a day."""
    load, folder = LOADS[name], host.BUILD / "saved" / name
    base = load.made_from and saved_node(load.made_from)
    finished = folder / "port"
    # A copy shares its base's disk, so it must be the newer of the two.
    oldest = (base / "port").stat().st_mtime if base else time.time() - 86400
    if not finished.exists() or finished.stat().st_mtime < oldest:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with Node(saved=base) as node:
            start_pods(node, load, LOADS[load.made_from].apps if base else ())
            reboot.await_quiet(node)
            node.save(folder)
    return folder


def race(name, options):
    load = LOADS[name]
    turns = [
        (contender, contender == "nodegrace" and turn == 0 and not options.no_idle)
        for turn in range(options.runs)
        for contender in options.contenders
    ]
    if load.saved:
        for turn in turns:
            with Node(saved=saved_node(name)) as node:
                yield one_run(node, name, *turn)
        return
    with Node() as node:
        contenders.appoint(node, options.contenders[0], load)
        start_pods(node, load)
        for turn in turns:
            yield one_run(node, name, *turn)


def main():
    options = parse_arguments()
    if options.table:
        runs = results.read()
    else:
        if "nodegrace" in options.contenders:
            agent.built(agent.DEB)
        runs = [run for name in options.loads for run in race(name, options)]
    if not runs:
        raise SystemExit(f"no runs in {results.FILE}")
    print(results.table(runs))
    if options.chart:
        chart.FILE.parent.mkdir(exist_ok=True)
        chart.FILE.write_text(chart.svg(runs))


if __name__ == "__main__":
    main()
