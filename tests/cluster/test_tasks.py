"""Rolls that run a task, with real agents. tests/node has the steps under a real systemd."""

import asyncio
import json
import shlex
import subprocess

import pytest

from tests.cluster.harness.site import ROLL, ended, kubectl_command
from tests.integration.harness.tasks import STEPS
from tests.integration.harness.waiting import until

extended = pytest.mark.extended
ALL = list(STEPS)
NASTY = "$HOME ${X} $$ %h %% 'a' \"b\" `id` \\n \\\nsecond line\t\x1b[2J é"


async def workers(site, *names, **scripts):
    machines = await site.workers(*names)
    for machine in machines:
        machine.tasks.install(**scripts)
    return machines


async def outcomes(site):
    [newest, *_] = json.loads(await site.plugin("history", "-ojson"))["rolls"]
    return [node["outcome"] for node in newest["nodes"]]


async def test_each_node_gets_what_it_needs_and_the_steps_come_in_their_places(site):
    plain, rebooting, current = machines = await workers(site, "plain", "rebooting", "current")
    plain.tasks.install(run='printf %s "$NODEGRACE_PARAM_MY_NOTE|$NODEGRACE_NODE" >$ROOT/test/got')
    rebooting.tasks.install(run="touch $ROOT/run/reboot-required")
    current.tasks.install(needed="exit 1")
    site.deploy("Deployment", "web", replicas=3)
    await site.has_ready(3)
    for step in STEPS[1:]:
        plain.tasks.hold(step)
    rebooting.tasks.hold("verify")
    command = site.begin("run", "patch", "--param", f"my-note={NASTY}", *(m.name for m in machines))

    seen = []
    for step in STEPS[1:]:
        await plain.tasks.reaches(step)
        await plain.publishes(phase=f"task-{step}")
        seen.append((bool(await plain.cluster.cordoned()), bool(plain.ready_pods("web"))))
        assert (site.holders(), (await plain.status())["taskStep"]) == ({plain.name}, step)
        plain.tasks.release(step)
    assert seen == [(False, True), (True, False), (True, False)]
    await rebooting.tasks.reaches("verify")
    assert (site.reboots(), await rebooting.cluster.cordoned()) == ([0, 1, 0], True)
    rebooting.tasks.release("verify")

    assert "1 done, 1 not required, 1 rebooted" in await ended(command, 0)
    assert [each.tasks.ran for each in machines] == [ALL, ALL, ["needed"]]
    assert plain.scratch("/test/got").read_text() == f"{NASTY}|{plain.name}"
    assert not any([await each.cluster.cordoned() for each in machines])
    assert await outcomes(site) == ["done", "rebooted", "not-required"]
    assert "patch on 3 nodes" in await site.plugin("history")
    assert not [e for e in await plain.cluster.events() if e["type"] == "Warning"]


async def test_a_failure_stops_the_roll_and_keeps_the_cordon_until_the_printed_command_works(site):
    first, second = await workers(site, "first", "second")
    first.tasks.install(run=r"printf 'Unpacking\nE: \033[31mno space left\n'; exit 100")
    flags = "--param", f"note={NASTY}", "--reboot=never"
    said = await site.plugin("run", "patch", first.name, second.name, *flags, status=1)

    assert "the step run of the task patch exited with status 100: Unpacking | E: " in said
    assert "no space left" in await first.warning_event("TaskFailed")
    await first.upgrade()
    await first.agent.shows("the cordon that stays since the task patch failed")
    shown = said + await site.plugin("status") + (await first.agent.command("status")).output
    assert (shown.count("no space left") >= 3, "\x1b" in shown) == (True, False)
    assert (await first.cluster.cordoned(), site.holders()) == (True, {first.name})
    assert (first.tasks.ran, "before-drain" in second.tasks.ran) == (ALL[:3], False)

    first.tasks.install(run='printf %s "$NODEGRACE_PARAM_NOTE" >$ROOT/test/got')
    pasted = said.partition("To go on, run: kubectl ")[2].strip()
    argv = ["bash", "-c", f"{shlex.join(kubectl_command(site.plane))} {pasted}"]
    done = await asyncio.to_thread(
        subprocess.run, argv, capture_output=True, text=True, timeout=150
    )
    assert (done.returncode, "2 done" in done.stdout) == (0, True), done
    assert first.scratch("/test/got").read_text() == NASTY
    assert (bool(await first.cluster.cordoned()), site.holders()) == (False, set())


@extended
@pytest.mark.parametrize(
    ("step", "is_cordoned"), [("needed", False), ("before-drain", False), ("verify", True)]
)
async def test_any_step_that_fails_stops_even_a_roll_that_keeps_going(site, step, is_cordoned):
    first, second = await workers(site, "first", "second")
    first.tasks.install(**{step.replace("-", "_"): "echo broken; exit 2"})
    said = await site.plugin("run", "patch", first.name, second.name, "--keep-going", status=1)

    assert f"the step {step} of the task patch exited with status 2: broken" in said
    assert (first.tasks.ran[-1], "before-drain" in second.tasks.ran) == (step, False)
    assert bool(await first.cluster.cordoned()) is is_cordoned
    assert ("back in service" in await site.plugin("resume", first.name)) is is_cordoned
    await site.slots_are_free()
    assert (await outcomes(site))[0] == "task-failed"


@extended
async def test_a_node_that_lacks_the_task_or_has_an_unsafe_one_is_named_first(site):
    good, bare, unsafe, current = await site.workers("good", "bare", "unsafe", "current")
    good.tasks.install()
    unsafe.tasks.install()
    unsafe.scratch("/etc/nodegrace/tasks/patch/verify").chmod(0o757)
    current.tasks.install(needed="exit 1")

    said = await site.plugin("run", "patch", "--all", status=1)
    assert f"on {bare.name}, the task patch is not installed" in said
    assert (f"on {unsafe.name}, " in said, "writable by root alone" in said) == (True, True)
    assert (good.tasks.ran, "roll" in (site.api.get(ROLL).get("data") or {})) == ([], False)

    done = await site.kubectl("nodegrace", "run", "patch", "--all", "--dry-run", "-ojson")
    verdicts = {n["name"].partition("-")[0]: n["verdict"] for n in json.loads(done.stdout)["nodes"]}
    expected = {"good": "clear", "bare": "blocked", "unsafe": "blocked", "current": "not-required"}
    assert (done.returncode, verdicts, good.tasks.ran) == (1, expected, ["needed"])

    said = await site.plugin("run", "patch", "--all", "--keep-going", status=1)
    assert f"the roll left out {bare.name}, {unsafe.name}" in said
    assert (good.tasks.ran, unsafe.tasks.ran) == (["needed", *ALL], [])


@extended
@pytest.mark.parametrize("step", STEPS[1:])
async def test_a_power_cut_in_a_step_is_a_failure_and_it_is_not_begun_again(site, step):
    first, second = await workers(site, "first", "second")
    first.tasks.hold(step)
    command = site.begin("run", "patch", first.name, second.name)
    await first.tasks.reaches(step)
    await first.lose_power()
    first.tasks.release(step)
    await first.boot()

    said = await ended(command, 1)
    assert f"the step {step} of the task patch was cut short when the host went down" in said
    assert first.tasks.ran == ALL[: ALL.index(step) + 1]
    assert "before-drain" not in second.tasks.ran
    if step != "before-drain":
        await first.agent.shows("the cordon that stays")
        assert await first.cluster.cordoned() is True
        if step == "run":
            assert (await first.agent.command("resume")).status == 0
        else:
            await site.kubectl("uncordon", first.name)
    await site.slots_are_free()
    assert not await first.cluster.cordoned()


@extended
async def test_a_shutdown_in_a_step_is_still_drained(site):
    [node, _] = await workers(site, "node", "other")
    site.deploy("DaemonSet", "logs", service=None)
    await site.has_ready(2)
    node.tasks.hold("run")
    command = site.begin("run", "patch", node.name)
    await node.tasks.reaches("run")
    await node.switch_off()
    assert any("logs-" in each for each in node.journal.said("pod-exited"))
    await node.boot()
    assert "cut short" in await ended(command, 1)
    assert await node.cluster.cordoned() is True


@extended
async def test_a_step_that_outlasts_its_deadline_is_ended(site):
    [node] = await workers(site, "node", run="echo stuck; sleep 600")
    said = await site.plugin("run", "patch", node.name, "--step-timeout=2s", status=1)
    assert "the step run of the task patch did not end within 2s: stuck" in said
    assert await node.cluster.cordoned() is True


@extended
async def test_a_step_outlives_the_agent_and_the_deadline_and_nothing_puts_the_node_back(site):
    [node, _] = await workers(site, "node", "other")
    node.tasks.hold("run")
    command = site.begin("run", "patch", node.name, "--deadline=15s", "--reboot=always")
    await node.tasks.reaches("run")
    await node.upgrade()
    for request in (["resume"], ["drain"], ["reboot", "--skip-check"], ["task", "patch"]):
        done = await node.agent.command(*request)
        assert (done.status, "run of the task patch is running" in done.output) == (1, True), done

    async def is_past_the_deadline():
        return not (await node.status())["secondsLeft"]

    await until("the deadline", is_past_the_deadline, every=1)
    node.tasks.release("run")
    assert "1 rebooted" in await ended(command, 0)
    assert [step for step in node.tasks.ran if step != "needed"] == ALL[1:]


@extended
@pytest.mark.parametrize("step", ["before-drain", "run"])
async def test_a_cancelled_roll_lets_the_step_end_with_the_slot_and_reboots_nothing(site, step):
    [node, _] = await workers(site, "node", "other")
    node.tasks.hold(step)
    await site.plugin("run", "patch", node.name, "--reboot=always", "--wait=false")
    await node.tasks.reaches(step)
    if step == "run":
        await node.publishes(phase="task-run")
        assert "too late to skip" in await site.plugin("skip", node.name, status=1)
    await site.plugin("cancel")
    rolls = node.scratch("/var/lib/nodegrace/rolls.json")
    await until("the news", lambda: json.loads(rolls.read_text())["rolls"]["ended"])
    assert (site.holders(), (await node.status())["taskStep"]) == ({node.name}, step)
    node.tasks.release(step)
    await site.slots_are_free()
    assert (node.tasks.ran, site.reboots()) == (ALL if step == "run" else ALL[:2], [0, 0])
    assert not await node.cluster.cordoned()


@extended
async def test_a_reboot_in_the_queue_does_not_count_as_the_task(site):
    [node, _] = await workers(site, "node", "other")
    node.close_gate()
    command = site.begin("run", "patch", node.name)
    await node.publishes(phase="queued")
    await node.switch_off()
    await node.boot()
    node.open_gate()
    assert "1 done" in await ended(command, 0)
    assert node.tasks.ran == ALL


@extended
@pytest.mark.parametrize("file", ["turn.json", "task.json"])
async def test_a_damaged_file_begins_no_step_again(site, file):
    [node, _] = await workers(site, "node", "other")
    node.tasks.hold("run")
    command = site.begin("run", "patch", node.name)
    await node.tasks.reaches("run")
    await node.agent.stop()
    node.scratch.write(f"/var/lib/nodegrace/{file}", "{")
    await node.agent.start()
    await node.journal.awaits("degraded", file)
    node.tasks.release("run")
    await node.tasks.reaches("verify")
    assert "1 done" in await ended(command, 0)
    assert node.tasks.ran == ALL


@extended
async def test_a_shutdown_before_roots_task_has_run_is_no_success(site):
    [node, _] = await workers(site, "node", "other")
    node.close_gate()
    command = node.agent.begin("task", "patch", "--reboot=never")
    await node.agent.shows("the hook gate")
    site.deploy("DaemonSet", "logs", service=None)
    await site.has_ready(2)
    await node.switch_off()
    assert "a shutdown has taken over" in await ended(command, 1)
    assert node.tasks.ran == ["needed"]


@extended
async def test_root_runs_a_task_on_the_node(site):
    [node, _] = await workers(site, "node", "other")

    async def task(*flags):
        done = await node.agent.command("task", "patch", "-ojson", *flags)
        return done.status, done.json()["result"]

    assert (await task("--dry-run"), node.tasks.ran) == ((0, "dry-run"), ["needed"])
    node.tasks.install(run='echo "no $NODEGRACE_PARAM_WHAT"; exit 3')
    done = await node.agent.command("task", "patch", "--param=what=luck")
    assert (done.status, "no luck" in done.output, "kubectl uncordon" in done.output) == (1, 1, 1)
    assert await node.cluster.cordoned() is True
    node.tasks.install()
    assert await task() == (0, "done")
    assert (node.tasks.ran[-4:], bool(await node.cluster.cordoned())) == (ALL, False)
    await site.slots_are_free()
    assert await task("--reboot=always") == (0, "shutting-down")
    await node.back()
    assert ((await node.agent.command("wait")).status, node.tasks.ran[-4:]) == (0, ALL)
    node.tasks.install(needed="exit 1")
    assert await task() == (0, "not-required")
