# Lifts our cordon and starts the kubelet, if a drain is in force: nothing else ever would.
undo_drain() {
    timeout --kill-after=5 60 nodegrace resume --direct || true
}
