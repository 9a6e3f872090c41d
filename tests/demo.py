"""Boot a throw-away node, install nodegrace, reboot the node, and show what happened."""

from agent.core.text import count
from tests.rig import deploy, host, traffic
from tests.rig.agent import DEB, Agent, built
from tests.rig.apps import MIXED
from tests.rig.node import Node
from tests.rig.peer import Peer


def show(node, command):
    print(f"\n$ {command}\n{node.run(command)}\n", flush=True)


def narrate_shutdown(node):
    told = set()

    def narrate():
        try:
            records = node.records()
        except host.RigError:
            return True  # the connection has gone down with the node
        for record in records:
            if record.event != "start" and record not in told:
                told.add(record)
                host.say(f"  {record.pod}/{record.container}: {record.event}")
        return False

    host.until("the node to go down", narrate, timeout=240, every=1)


def main():
    built(DEB)
    with Node() as node, Peer(node) as peer:
        agent = Agent(node)
        host.say(f"installing {DEB.name}")
        agent.install()
        host.say(f"starting pods: {', '.join(app.name for app in (*MIXED, *traffic.SERVERS))}")
        deploy.start(node, MIXED)
        with traffic.moves_allowed(node), traffic.serving(node, peer) as client:
            agent.await_pods(len(MIXED) + len(traffic.SERVERS))
            show(node, "nodegrace plan")
            host.say("systemctl reboot, under requests through Traefik; the containers report:")
            with client.counting() as answers:
                node.begin_shutdown()
                narrate_shutdown(node)
                node.await_power_off()
            host.say("the node is down; booting it again")
            node.boot()
        host.say("waiting for the pods to return")
        deploy.await_running(node, MIXED)

        show(node, "journalctl --unit nodegrace --boot -1 --output short-monotonic --no-hostname")
        show(node, "nodegrace report")
        cordon = "cordoned" if node.cluster.cordoned() else "schedulable"
        dead = len(node.cluster.dead_pods())
        print(f"All {len(MIXED)} pods run again. The node is {cordon}, with {dead} dead pods.")
        for server in traffic.SERVERS:
            for route in reversed(traffic.ROUTES):
                asked = answers[route, server.name]
                failed = f"{asked.count(None)} of {len(asked)} requests failed"
                print(f"{count(server.replicas, 'replica')}, through {route}: {failed}.")


if __name__ == "__main__":
    main()
