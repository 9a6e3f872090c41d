#!/bin/sh
# A container that writes down what happens to it. It forks little: the CPU may be emulated.
#
#   recorder run SECONDS   exit that long after SIGTERM
#   recorder run never     ignore SIGTERM, and from then on leave a pulse until killed
#   recorder once          finish at once
#   recorder hook SECONDS  be a preStop hook of that length

read -r boot </proc/sys/kernel/random/boot_id

note() {
    read -r now _ </proc/uptime
    echo "$boot $now $APP $POD $CONTAINER $1" >>/records/log
}

# `wait` returns early at each signal.
outwait() {
    sleep "$1" &
    while kill -0 $! 2>/dev/null; do wait $!; done
}

case $1 in
once)
    note start
    note exit
    ;;
hook)
    note prestop
    sleep "$2"
    note prestop-done
    ;;
run)
    trap 'note term; signalled=1' TERM
    [ -d /data ] && exec 4>>/data/written && echo "$boot" >&4
    note start
    while [ -z "$signalled" ]; do
        sleep 1000000 &
        wait $!
    done
    if [ "$2" = never ]; then
        mkfifo /dev/shm/"$CONTAINER"
        while :; do
            note pulse
            read -r -t 0.2 _ <>/dev/shm/"$CONTAINER"
        done
    fi
    outwait "$2"
    note exit
    ;;
esac
