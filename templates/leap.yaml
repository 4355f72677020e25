name: leap
aliases: [opensuse, opensuse-leap]
extends: suse
releases: ["16.0", "16.1", "15.6"]
quirks: {shell: /bin/bash, user: opensuse}

images:
  - releases: ["15.6"]
    folder: distribution/leap/{release}/appliances
    file: openSUSE-Leap-{release}-Minimal-VM.{arch}-Cloud.qcow2
    checksum: sha256:{file}.sha256
  - folder: distribution/leap/{release}/appliances
    file: Leap-{release}-Minimal-VM.{arch}-Cloud.qcow2
    checksum: sha256:{file}.sha256

steps:
  # Nodes are said to have this user, whatever a release's own default is.
  configure: |
    echo 'system_info: {default_user: {name: opensuse}}' >/etc/cloud/cloud.cfg.d/99_drover_user.cfg
