name: tumbleweed
aliases: [opensuse-tumbleweed]
extends: suse
releases: [current]
quirks: {shell: /bin/bash, user: opensuse}

images:
  - arch: x86_64
    folder: tumbleweed/appliances
    file: openSUSE-Tumbleweed-Minimal-VM.{arch}-Cloud.qcow2
    checksum: sha256:{file}.sha256
  - folder: ports/{arch}/tumbleweed/appliances
    file: openSUSE-Tumbleweed-Minimal-VM.{arch}-Cloud.qcow2
    checksum: sha256:{file}.sha256

steps:
  upgrade: step_zyp dist-upgrade --auto-agree-with-licenses
