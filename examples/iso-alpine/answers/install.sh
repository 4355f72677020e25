#!/bin/sh
# Runs in Alpine's live system. setup-disk copies that system's packages and /etc, so it is prepared first.
set -eu

setup-alpine -e -f "$(dirname "$0")/setup-alpine.conf"

apk add cloud-init e2fsprogs-extra mount doas qemu-guest-agent
setup-cloud-init
rc-update add qemu-guest-agent default

# root has no password on the ISO. Logins come from cloud-init.
passwd -l root

# Choose your partitions here. With no swap, the root partition is the last, and so can grow with a node's disk.
ERASE_DISKS=/dev/sda setup-disk -m sys -s 0 /dev/sda

# This ends the install, and the build goes on from the disk.
poweroff
