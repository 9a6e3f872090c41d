"""The smallest load that still shows an order: one pod for each kind of step."""

from tests.rig.apps import NODE_CRITICAL, App

WEB = App("web")
LOGS = App("logs", "DaemonSet")
MONITOR = App("monitor", "DaemonSet", priority_class=NODE_CRITICAL)
TRIO = (WEB, LOGS, MONITOR)
TRIO_ORDER = ("web", "logs", "monitor")
