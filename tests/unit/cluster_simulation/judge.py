"""Judge promises 11, 12, 14 and 15 by what really happened, and not by what the agents believed."""

from collections import Counter

from agent.core.lock import Slot
from agent.system.waiting import now
from tests.unit.cluster_simulation.draws import BOOT_TIMEOUT, SOAK
from tests.unit.cluster_simulation.machine import BEGINS, GOES
from tests.unit.simulation.scenario import NEVER
from tests.unit.simulation.setup import FULL

NOTICES_A_RELAPSE_IN = 15
_DEATHS = ("crash", "lose the power")
CORDON_PATIENCE = 120  # where the node cannot see that its pods have another to go to


class Judge:
    def __init__(self, cluster):
        self._cluster, self._plan = cluster, cluster.plan
        self.judged, self.broken = Counter(), {}
        self._failed_at = -NEVER  # the last loss of a node that no turn led to
        self._left_at = {}  # by node: when a plain shutdown took its member of etcd away
        self._roll_of = {}  # by node, as its last slot said
        self._reboots = Counter()  # by node and roll
        self._stopped_at = {}  # by roll: when a node gave up
        self._busy_at = 0  # when a roll last had a turn, a pause or a closed window
        self._had_slots = False

    def require(self, check, holds, detail):
        self.judged[check] += 1
        if not holds:
            self.broken.setdefault(check, f"at {now():.2f}: {detail}")

    def note(self, machine, what, detail):
        slots = self._cluster.setup.slots
        if what.startswith("slots"):
            self._busy_at = now() if self._had_slots else self._busy_at
            self._had_slots = bool(slots)
        if what in ("lose the power", "plain shutdown"):
            self._failed_at = now()
        elif what == "power off" and not machine.is_rebooting:
            self._left_at[machine.name] = now()
        elif what == "run gave-up" and ("ran out" in detail or "resume" in detail):
            self._stopped_at.setdefault(self._roll_of.get(machine.name), now())
        elif what == "uncordon" and machine.went_down_at < NEVER:
            self._judge_an_uncordon(machine)
        elif what == GOES or (what == BEGINS and not machine.host.preparing):
            if machine.name in slots:
                self._roll_of[machine.name] = Slot.decode(slots[machine.name]).roll
            self._judge_a_turn(machine, what)

    def member_is_taken(self, member, machine):
        """No turn takes a member while another is out, if a turn or its budget could know that."""
        if not machine.is_in_a_turn or self._failed_at > -NEVER:
            return
        out = (m for m in self._cluster.workloads.siblings(member) if not m.is_up)
        out = [m.name for m in out if m.taken_by_turn and not self._has_left_no_trace(m.taken_from)]
        check = "no_budget_is_broken" if member.plan.has_budget else "no_set_loses_two"
        self.require(check, not out, f"{member.name} on {machine.name}, without {out}")

    def _has_left_no_trace(self, machine):
        """It is off, its Node has been deleted, and its slot has been erased."""
        is_erased = machine.went_down_at < self._cluster.administrator.erased_at < now()
        return is_erased and not (machine.is_on or machine.api.is_registered)

    def pod_is_touched(self, machine, what, pod):
        if pod.startswith("lone-") and what == "delete":
            is_replaced = any(
                each.what == "replace" and "lone" in each.detail for each in machine.world.diary
            )
            self.require("a_lone_replica_is_replaced_first", is_replaced, pod)
        elif pod.startswith("spread-") and what in ("take out", "delete"):
            self.require("a_hard_spread_is_kept", what == "delete", f"{pod} was moved")

    def pod_is_evicted(self, machine):
        others = [m for m in self._cluster.machines if m is not machine and m.api.is_registered]
        is_news = any(now() - m.plan.cordoned[0] < 5 or m.api.outage() for m in others)
        by_colleague = all(m.plan.cordoned[0] < now() < sum(m.plan.cordoned) for m in others)
        by_colleague &= all(m.api.is_cordoned for m in others)  # a Node that is new has none
        if self._plan.level == FULL and machine.is_in_a_turn and others and not is_news:
            self.require("pods_have_somewhere_to_go", not by_colleague, machine.name)

    def _looked_at(self, machine, what):
        """It cannot know of what has happened since it looked, which takes some dozen requests."""
        lost, at = machine.plan.api_lost, now() - 2 - 25 * self._plan.latency
        # It had its slot before it lost the API server, and cordons once that is back.
        return min(at, lost[0] - 1) if what == BEGINS and lost[0] < now() < sum(lost) + 5 else at

    def _judge_a_turn(self, machine, what):
        plan, said, looked_at = (
            machine.plan,
            f"{machine.name}: {what}",
            self._looked_at(machine, what),
        )
        work = [p.name for p in machine.api.pods.values() if p.held or p.controller == "Workflow"]
        work = [name for name in work if not machine.api.pods[name].status.finished]
        self.require(
            "hooks_and_holds_come_first", now() >= max(plan.hook_until, plan.held_until), said
        )
        self.require("work_is_finished", what == BEGINS or not work, f"{said}, beside {work}")
        if self._plan.level == FULL:
            self._judge_the_others(machine, said, looked_at)
        if plan.has_etcd and self._failed_at < looked_at:
            members = [m for m in self._cluster.machines if m.plan.has_etcd and m is not machine]
            gone = [
                m.name for m in members if m.name not in self._cluster.etcd.up or m.is_going_down
            ]
            if self._plan.level != FULL:  # only the member's own answer shows it going down
                gone = [name for name in gone if self._left_at.get(name, 0) < looked_at]
            self.require("etcd_can_spare_it", not gone, f"{said}, without {gone}")
        roll = self._roll_of.get(machine.name, "")
        if what == GOES:
            self._reboots[machine.name, roll] += 1
            self.require("none_reboots_twice", self._reboots[machine.name, roll] == 1, said)
        if started := self._cluster.administrator.rolls.get(roll):
            self._judge_the_roll(machine, what, started, looked_at)

    def _judge_the_others(self, machine, said, looked_at):
        others = [m for m in self._cluster.machines if m is not machine and m.api.is_registered]
        rebooting = [m for m in others if m.is_rebooting]
        unrecovered = [
            m for m in others if m in rebooting or m.broke_at < min(now(), m.well_at + SOAK)
        ]
        unrecovered = [m for m in unrecovered if m.went_down_at < NEVER]
        away = {m.name for m in others if m in unrecovered or m.seen_down_at < looked_at}
        self.require("no_more_go_than_may", len(away) < self._plan.most, f"{said}, beside {away}")
        soaking = {
            m.name for m in others if m.went_down_at < NEVER and now() < m.well_at + SOAK - 1
        }
        is_whole = self._cluster.administrator.erased_at > now()
        if self._plan.most == 1 and is_whole:
            self.require("the_soak_is_kept", not soaking, f"{said}, beside {soaking}")
        for other in rebooting:
            alone = not (machine.plan.control_plane or other.plan.control_plane)
            self.require("the_control_plane_goes_alone", alone, f"{said}, beside {other.name}")
            same = machine.plan.zone == other.plan.zone
            self.require("they_share_a_zone", same, f"{said}, beside {other.name}")

    def _judge_the_roll(self, machine, what, started, looked_at):
        plan, terms, said = self._plan.roll, started.roll.terms, f"{machine.name}: {what}"
        machines = self._cluster.machines
        self.require("none_goes_after_a_cancel", looked_at < started.cancelled_at, said)
        self.require("none_goes_after_it_expired", looked_at < started.at + terms.expires + 1, said)
        is_another = started.at < sum(machine.plan.deregistered) < now()
        self.require("a_node_that_registers_again_stays", not is_another, said)
        # A mark needs the API server and a running agent, which a node may lack for a while.
        hindered = 25 if any(m.plan.crashes_at or m.plan.api_lost[1] for m in machines) else 0
        if not terms.keep_going:
            heard_at = self._stopped_at.get(terms.id, NEVER) + hindered
            self.require("none_goes_after_one_gave_up", looked_at < heard_at, said)
        for other in (m for m in machines if m is not machine and self._reboots[m.name, terms.id]):
            told_at = self._told_at(other) + hindered
            self.require(
                "an_unrecovered_node_stops_it", looked_at < told_at, f"{said}, {other.name}"
            )
        if what == BEGINS:
            paused_at, until = plan.pause
            self.require(
                "none_begins_in_a_pause", not (paused_at < looked_at < now() < until), said
            )
            opens, closes = plan.window or (0, NEVER)
            self.require(
                "none_begins_outside_its_window", opens <= now() and looked_at < closes, said
            )
            since = max(started.at, self._busy_at, opens, until if paused_at < now() else 0)
            most = terms.deadline * (4 if terms.keep_going else 1) + 10 + hindered
            self.require("none_goes_after_a_stall", looked_at < since + most, said)
            self._judge_the_order(machine, started.roll)

    def _told_at(self, machine):
        """When a node that went down for a roll must have stopped it, if it is not well."""
        # A break before it goes down again is the last roll's, and has stopped that one.
        is_broken = machine.broke_at < NEVER and not machine.is_going_down
        if is_broken and machine.broke_at > machine.network_at:
            return machine.broke_at + NOTICES_A_RELAPSE_IN
        # Storage that fails before the network is up may only lack that, and gets the usual time.
        if (
            machine.well_at < NEVER and not is_broken
        ) or machine.went_down_at < self._cluster.administrator.erased_at < now():
            return NEVER  # with its slot erased it still counts as away, and the roll stalls
        booted_in = machine.plan.boots_in + 15 if machine.is_on else 0
        return machine.went_down_at + booted_in + BOOT_TIMEOUT + 10

    def _judge_the_order(self, machine, roll):
        named = [m for m in self._cluster.machines if roll.place_of(m.name) and m is not machine]
        if not self._plan.is_calm:
            return
        gone = [m for m in named if self._reboots[m.name, roll.id]]
        if machine.plan.control_plane:
            left = [m.name for m in named if not m.plan.control_plane and m not in gone]
            self.require("the_control_plane_goes_last", not left, f"{machine.name}, before {left}")
        if roll.terms.canary and not any(now() >= m.well_at for m in gone):
            busy = [m.name for m in named if m in gone or m.api.is_cordoned]
            self.require("a_canary_goes_alone", not busy, f"{machine.name}, beside {busy}")

    def _judge_an_uncordon(self, machine):
        is_excused = machine.plan.resumes_at <= now() or machine.has_lost_its_turn
        if self._plan.level != FULL:
            is_excused |= now() > machine.went_down_at + CORDON_PATIENCE
        if machine.is_on and not is_excused:
            self.require(
                "the_cordon_waits_for_the_network", now() >= machine.network_at, machine.name
            )

    def judge_the_end(self):
        cluster = self._cluster
        is_sound = all(each.is_up for each in cluster.workloads.members.values())
        for machine in cluster.machines:
            name = machine.name
            if machine.well_at < NEVER == machine.broke_at and machine.api.is_registered:
                may_keep_it = not is_sound or self._has_no_record_of_its_broken_pod(machine)
                self.require("no_slot_leaks", name not in cluster.setup.slots or may_keep_it, name)
                is_ours = machine.api.is_cordoned and sum(machine.plan.cordoned) < NEVER
                is_ours |= machine.api.is_cordoned and machine.plan.cordoned[0] == NEVER
                self.require("no_cordon_stays", not is_ours, name)
                is_unrecovered = may_keep_it and name in cluster.setup.slots
                if len(cluster.etcd.up) > 1 and is_sound and not is_unrecovered:
                    self.require("no_lease_leaks", name != cluster.etcd.holder, name)
            if machine.is_on and machine.api.is_registered and (said := machine.published):
                self.require("every_wait_ends", said.phase in ("idle", "recovering"), (name, said))
            has_gone = machine.world.has_noted(GOES)
            if self._plan.is_calm and (self._plan.roll or machine.answer == ""):
                self.require("all_reboot_if_nothing_fails", has_gone, name)
            if machine.answer == "" and not has_gone and machine.boots == 0:
                told = machine.warnings("DrainGaveUp") or machine.world.has_noted("crash")
                self.require("giving_up_is_explained", told, name)
        if self._plan.roll and (progress := cluster.administrator.progress()):
            self._judge_the_report(progress)

    def _has_no_record_of_its_broken_pod(self, machine):
        """What it cannot see is not taken to be well. It has to have said so."""
        has_no_baseline = machine.world.has_noted("lose the power") or machine.has_lost_its_turn
        has_told = any("kube-system/logs" in each for each in machine.warnings("NodeNotBack"))
        return machine.plan.logs_are_broken and has_no_baseline and has_told

    def _judge_the_report(self, progress):
        machines = {each.name: each for each in self._cluster.machines}
        self.require("every_roll_ends", not progress.is_under_way, progress.steps)
        if self._plan.is_calm:
            self.require("a_calm_roll_finishes", not progress.remaining, progress)
        for name, step in progress.steps.items():
            machine, is_erased = machines[name], self._cluster.administrator.erased_at < NEVER
            # The watch for a relapse is in the stored turn, and goes with it.
            watched_for = SOAK if machine.has_lost_its_turn else NEVER
            is_well = (
                machine.well_at < NEVER and not machine.broke_at < machine.well_at + watched_for
            )
            if (
                machine.went_down_at < NEVER
                and self._reboots[name, progress.roll.id]
                and not is_well
            ):
                is_lost = self._failed_at > machine.went_down_at or (
                    is_erased and step == "deleted"
                )
                says_well = step in ("rebooted", "deleted", "blocked") and not is_lost
                self.require("no_broken_node_is_called_done", not says_well, f"{name} is {step}")
        started = self._cluster.administrator.rolls[progress.roll.id]
        if progress.state == "stopped" and started.cancelled_at == NEVER:
            hooked = [m for m in machines.values() if m.world.has_noted("run roll-stopped")]
            # An Event that waits for the API server goes with the process.
            told = [m for m in hooked if m.warnings("RollStopped") or m.world.has_noted(*_DEATHS)]
            is_anyone_up = any(m.is_on and m.api.is_registered for m in machines.values())
            self.require("somebody_is_told", told or not is_anyone_up, progress.stop)
