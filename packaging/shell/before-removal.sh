# Lifts our cordon and starts the kubelet, if a drain is in force: nothing else ever would.
undo_drain() {
    timeout --kill-after=5 60 nodegrace resume --direct || true
}

stop_reboots() {
    timeout 60 systemctl stop nodegrace-reboot.timer nodegrace-reboot.service || true
}
