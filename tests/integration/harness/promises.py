"""What must be true of any drain, by the containers' own records."""


def assert_drained_in_order(node, containers):
    assert [each.name for each in containers if not each.stopped_gracefully] == []
    by_time = sorted(containers, key=lambda each: each.signalled_at)
    assert [each.name for each in by_time] == [each.name for each in containers]
    assert node.left_running == []


def assert_untouched(node, containers):
    assert [each.name for each in containers if each.signals or not each.running] == []
    assert node.kubelet.running
    assert node.journal.said("drain-started") == []
