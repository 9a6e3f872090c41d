"""A fault for each clause of promises 12, 14 and 15, and for each rule of the evidence."""

import copy
import time
from dataclasses import replace
from typing import NamedTuple

from agent.core import turns
from agent.core.orders import ROLL
from agent.core.rolls import Roll
from agent.core.turn_state import TurnOutcome
from tests.unit.cluster_simulation import workloads
from tests.unit.cluster_simulation.draws import PUBLISHES_UNREADY
from tests.unit.simulation.scenario import NEVER
from tests.unit.simulation.setup import FULL, NONE

PLANNED = "agent.daemon.planned"
RULES, SURVEY = f"{PLANNED}.survey.nodes_in_the_way", f"{PLANNED}.survey.Survey"


class Fault(NamedTuple):
    checks: tuple  # any of them may catch it
    patches: dict
    could_show_it: object = bool  # the other seeds are passed over, to save time


def fault(checks, target, replacement, could_show_it=bool, **more):
    return Fault(tuple(checks.split()), {target: replacement, **more}, could_show_it)


async def _nothing(*_, **__):
    return []


async def _yes(*_):
    return True


def _returning(value):
    return lambda *_, **__: copy.copy(value)  # a caller may add to a list


def _judging(**changes):
    """The rules, as if every node had these properties."""

    def judge(own, rivals, others, *rest):
        rivals = {name: replace(slot, **changes) for name, slot in rivals.items()}
        others = {name: replace(node, control_plane=False) for name, node in others.items()}
        return turns.nodes_in_the_way(replace(own, **changes), rivals, others, *rest)

    return judge


def _has(wanted):
    return lambda plan: plan.level == FULL and any(map(wanted, plan.nodes))


def _in_a_roll(wanted):
    return lambda plan: plan.roll and wanted(plan)


def _has_set(wanted):
    return lambda plan: any(map(wanted, plan.sets))


def _several(plan):
    return plan.most > 1 and plan.level == FULL


def _no_set_up(plan):
    return plan.level == NONE


def _never_expiring(roll, lock, _at, stop_in=Roll.stop_in):
    return stop_in(roll, lock, roll.terms.started)


def _any_boot_is_a_success(turn):
    state = turn.state
    return (state.outcome, state.reason) if hasattr(state, "outcome") else None


def _as_the_endpoints_say(member, endpoint=workloads._endpoint):
    found = endpoint(member)
    return found | {"conditions": {"serving": found["conditions"]["ready"]}}


_dead_network = _has(lambda node: node.network_ready_in == NEVER)
_never_returns = _has(lambda node: node.boots_in == NEVER)
_is_cancelled = _in_a_roll(lambda plan: plan.roll.cancelled_at < NEVER)

FAULTS = {
    # Promise 12: no reboot begins while the cluster cannot spare the node.
    "slots are not counted": fault("no_more_go_than_may", RULES, _returning([])),
    "Nodes that are down are not counted": fault(
        "no_more_go_than_may",
        RULES,
        lambda own, rivals, _, *rest: turns.nodes_in_the_way(own, rivals, {}, *rest),
        _has(lambda node: node.fails_at < 60),
    ),
    "a Node that is going down with no slot is not counted": fault(
        "no_more_go_than_may",
        "agent.kube.nodes.going_down",
        _returning(""),
        lambda plan: plan.lock_erased[0] < NEVER or _has(lambda n: n.shuts_down_at < NEVER)(plan),
    ),
    "the control plane is not told apart": fault(
        "the_control_plane_goes_alone", RULES, _judging(control_plane=False), _several
    ),
    "zones are not told apart": fault("they_share_a_zone", RULES, _judging(zone=""), _several),
    "no lease is taken": fault(
        "etcd_can_spare_it", "agent.etcd.client.Etcd.take_lease", _yes, _no_set_up
    ),
    "the members are not asked": fault(
        "etcd_can_spare_it", "agent.etcd.client.Etcd._problem_of", _nothing, _no_set_up
    ),
    "hooks are not asked": fault(
        "hooks_and_holds_come_first", f"{SURVEY}._ask", _nothing, _has(lambda n: n.hook_until)
    ),
    "work is not waited for": fault(
        "work_is_finished",
        "agent.daemon.requests.obstacles.runs_once",
        _returning(False),
        _has(lambda node: node.job_until),
    ),
    "nodes that share a StatefulSet go together": fault(
        "no_set_loses_two",
        f"{PLANNED}.survey.workloads_in_the_way",
        _returning([]),
        lambda plan: _several(plan) and _has_set(lambda each: not each.has_budget)(plan),
    ),
    "a StatefulSet's evictions are not spaced": fault(
        "no_set_loses_two",
        "agent.drain.replacements.siblings._goes_alone",
        _returning(False),
        _has_set(lambda each: not (each.stays_apart or each.has_budget)),
    ),
    "pinned pods of one budget stop together": fault(
        "no_budget_is_broken",
        f"{PLANNED}.survey.workloads_in_the_way",
        _returning([]),
        lambda plan: _several(plan) and _has_set(lambda each: each.is_pinned)(plan),
    ),
    "it evicts while every other Node is cordoned": fault(
        "pods_have_somewhere_to_go",
        "agent.core.placement._grouped",
        _returning({}),
        _has(lambda node: node.cordoned[0] < NEVER),
    ),
    "the control plane does not wait for the workers": fault(
        "the_control_plane_goes_last",
        "agent.core.rolls.Roll.order_obstacles",
        _returning([]),
        _in_a_roll(lambda plan: plan.is_calm),
    ),
    "the canary does not go alone": fault(
        "a_canary_goes_alone",
        "agent.core.rolls.Roll.canary_obstacles",
        _returning([]),
        _in_a_roll(lambda plan: plan.is_calm and plan.most > 1),
    ),
    "a lone replica is evicted before its replacement is ready": fault(
        "a_lone_replica_is_replaced_first",
        "agent.drain.replacements.moving._SiblingSearch._shows_the_replacement",
        _returning(True),
        _has(lambda node: node.replacements_start_in > 5),
    ),
    "a move ignores a hard spread": fault(
        "a_hard_spread_is_kept",
        "agent.core.cover.HARD_SPREAD",
        "",
        _has(lambda node: node.replacements_start_in),
    ),
    # Promise 14: a turn ends on evidence, and a node that has not recovered stops the roll.
    "recovery waits for nothing": fault(
        "no_more_go_than_may the_soak_is_kept", f"{PLANNED}.recovery.Recovery.missing", _nothing
    ),
    "etcd is no part of the recovery": fault(
        "no_more_go_than_may the_soak_is_kept",
        f"{PLANNED}.recovery.Recovery._etcd",
        _nothing,
        _has(lambda node: node.has_etcd and node.etcd_starts_in > node.network_ready_in),
    ),
    "there is no soak": fault(
        "the_soak_is_kept", f"{PLANNED}.recovering.Recoverer._soak", property(_returning(0))
    ),
    "the cordon is lifted before the network is back": fault(
        "the_cordon_waits_for_the_network", f"{PLANNED}.recovering.keeps_the_cordon", _nothing
    ),
    "evicted workloads are not waited for": fault(
        "no_set_loses_two",
        f"{PLANNED}.recovery.unrecovered",
        _nothing,
        _has_set(lambda each: not each.has_budget),
    ),
    "what nothing shows is taken to be well": fault(
        "no_set_loses_two",
        "agent.core.workloads._unseen",
        _returning(None),
        _has_set(lambda each: not (each.has_budget or each.service)),
    ),
    "a Service that publishes unready addresses is believed": fault(
        "no_set_loses_two",
        "tests.unit.cluster_simulation.workloads._endpoint",
        _as_the_endpoints_say,
        _has_set(lambda each: each.service == PUBLISHES_UNREADY and not each.has_budget),
    ),
    "a pod that breaks after the boot is not noticed": fault(
        "an_unrecovered_node_stops_it no_broken_node_is_called_done",
        f"{PLANNED}.recovery.Relapses.look",
        _returning(""),
        _in_a_roll(_has(lambda node: node.storage_breaks_in < NEVER)),
    ),
    "a new boot alone is a success": fault(
        "no_broken_node_is_called_done",
        "agent.core.turn_state.Turn.result",
        property(_any_boot_is_a_success),
        _in_a_roll(_dead_network),
        **{"agent.plugin.progress._outcome": lambda node, *_: node.said.roll_outcome},
    ),
    "a second reboot takes a broken node for the norm": fault(
        "no_broken_node_is_called_done the_cordon_waits_for_the_network",
        "agent.core.baseline.Baseline.with_news",
        lambda _, newer: newer,
        _in_a_roll(lambda plan: plan.roll.again_at < NEVER and _dead_network(plan)),
        **{f"{PLANNED}.{module}.WATCHED_FOR": 0 for module in ("recovering", "baselines")},
    ),
    "nobody notices a node that is not back": fault(
        "an_unrecovered_node_stops_it somebody_is_told every_roll_ends",
        f"{PLANNED}.alarms.Alarms._declare",
        _nothing,
        _in_a_roll(_never_returns),
    ),
    "a node that gives up does not stop the roll": fault(
        "none_goes_after_one_gave_up",
        "agent.daemon.triggers.roll.STOPS_A_ROLL",
        {TurnOutcome.NOT_RECOVERED: "has not recovered"},
        _in_a_roll(_has(lambda node: node.job_until > 100 or node.resumes_at < NEVER)),
    ),
    "nobody is told that the roll has stopped": fault(
        "somebody_is_told",
        f"{PLANNED}.alarms.Alarms.roll_stopped",
        _returning(None),
        _in_a_roll(lambda plan: not plan.is_calm),
    ),
    "giving up is silent": fault(
        "giving_up_is_explained",
        "agent.daemon.node.inventory.Inventory.warn",
        _returning(None),
        lambda plan: not (plan.is_calm or plan.roll),
    ),
    # Promise 15: every wait ends, and no reboot begins outside its window or after its roll.
    "the slot is kept": fault("no_slot_leaks", f"{PLANNED}.slot.OwnSlot.end_turn", _nothing),
    "the lease is kept": fault(
        "no_lease_leaks",
        "agent.etcd.client.Etcd.give_back_lease",
        _nothing,
        lambda plan: plan.nodes[0].has_etcd,
    ),
    "a pod that was never ready counts": fault(
        "all_reboot_if_nothing_fails no_slot_leaks",
        "agent.core.baseline.Baseline.got_worse",
        lambda _, unready: list(unready),
        _has(lambda node: node.logs_are_broken),
    ),
    "a node with held sessions never cordons": fault(
        "all_reboot_if_nothing_fails",
        "agent.core.pods.Pod.keeps_running",
        property(lambda pod: not (pod.status.finished or pod.status.terminating)),
        lambda plan: plan.is_calm and _has(lambda node: node.has_sessions)(plan),
    ),
    "two drains that wait for each other's budgets both go on waiting": fault(
        "all_reboot_if_nothing_fails",
        f"{PLANNED}.draining.deadlocked_with",
        _returning(""),
        _has(lambda node: node.is_throttled_for),
    ),
    "a roll ignores a pause": fault(
        "none_begins_in_a_pause",
        "agent.core.orders.Orders.is_paused",
        property(_returning(False)),
        _in_a_roll(lambda plan: plan.roll.pause[0] < NEVER),
    ),
    "a roll ignores its window": fault(
        "none_begins_outside_its_window",
        "agent.core.window.Window.is_open",
        _returning(True),
        _in_a_roll(lambda plan: plan.roll.window),
    ),
    "a roll ignores a cancellation": fault(
        "none_goes_after_a_cancel",
        "agent.core.orders.Orders.roll",
        property(lambda orders: Roll.parse(orders.data.get(ROLL, ""))),
        _is_cancelled,
    ),
    "a cancelled roll that is restored runs again": fault(
        "none_goes_after_a_cancel",
        "agent.daemon.triggers.memory.Memory.change",
        lambda memory, new: setattr(
            memory,
            "now",
            replace(new, ended=(), part=replace(new.part, outcome=""))
            if new.part.outcome == TurnOutcome.CALLED_OFF or new.ended
            else new,
        ),
        _in_a_roll(lambda plan: plan.roll.restored_at < NEVER),
    ),
    "a roll never expires": fault(
        "none_goes_after_it_expired",
        "agent.core.rolls.Roll.stop_in",
        _never_expiring,
        _in_a_roll(lambda plan: plan.roll.expires < 100),
    ),
    "a roll in which no node has a turn never ends": fault(
        "none_goes_after_a_stall every_roll_ends",
        "agent.core.rolls.Roll.is_stalled",
        _returning(False),
        _in_a_roll(lambda plan: not plan.is_calm),
    ),
    "a Node that registers again takes its old place": fault(
        "a_node_that_registers_again_stays",
        "agent.kube.own_node.OwnNode.uid",
        property(lambda node: node._client.known_name),
        _in_a_roll(_has(lambda node: node.deregistered[0] < NEVER)),
    ),
    "a node goes by its own clock": fault(
        "a_calm_roll_finishes",
        "tests.unit.simulation.api.Api.server_time",
        lambda _: time.time(),
        _in_a_roll(lambda plan: plan.is_calm and _has(lambda node: node.clock_ahead > 0)(plan)),
    ),
}
