name: transactional
extends: suse
quirks: {transactional: true, grow: [/var]}

steps:
  # The daily update would open a transaction of its own. A drop-in outlasts the build's reboots,
  # and leaves the timer enabled or not, as the image and the provisioners have it.
  begin: |
    mkdir -p /etc/systemd/system/transactional-update.service.d
    printf '[Unit]\nConditionPathExists=!/\n' >/etc/systemd/system/transactional-update.service.d/drover-build.conf
    systemctl daemon-reload
    systemctl stop transactional-update.timer transactional-update.service
  # Without --continue a transaction starts from the running system, and drops those before it.
  transact: transactional-update --non-interactive --continue "$@"
  change: step_transact run "$@"
  # Each transaction refreshes for itself, with the keys of the one before it.
  refresh: step_import_keys
  upgrade: step_transact up
  install: step_transact pkg install --no-recommends "$@"
  needs_reboot: test -e /run/reboot-needed

remove:
  - /etc/systemd/system/transactional-update.service.d/drover-build.conf
  # Before transactional-update 5, each snapshot's /etc is a layer here.
  - /var/lib/overlay/*/etc/ssh/ssh_host_*
