#!/bin/sh
# Runs a command in network, mount, process and cgroup namespaces of its own, where an LXD daemon
# reaches nothing and leaves nothing behind. It needs root.
set -eu

if [ "$1" != --inside ]; then
	# The containers' cgroups go below one that can be removed afterwards.
	cgroup=$(findmnt -n -t cgroup2 -o TARGET | head -n 1)$(sed -n 's/^0:://p' /proc/self/cgroup)/drover-lxd-$$
	mkdir "$cgroup"
	trap 'find "$cgroup" -depth -type d -delete' EXIT
	# shellcheck disable=SC2016 # the inner shell expands these
	setpriv --pdeathsig KILL sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$cgroup" \
		unshare --net --mount --pid --cgroup --fork --mount-proc --kill-child sh "$0" --inside "$@"
	exit
fi

shift
[ $$ = 1 ]
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /run
# The ids that the package would have given to containers.
echo root:1000000:1000000000 >/run/subids
mount --bind /run/subids /etc/subuid
mount --bind /run/subids /etc/subgid
ip link set lo up
ip link add br0 type bridge
ip address add 192.0.2.1/24 dev br0
ip link set br0 up
# Not exec: as process 1, this shell collects the orphans.
"$@"
exit
