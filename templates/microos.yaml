name: microos
aliases: [opensuse-microos]
extends: transactional
releases: [current, container-host]
codenames: {current: OpenStack-Cloud, container-host: ContainerHost-OpenStack-Cloud}
quirks: {shell: /bin/bash, upgrade: dup}

# Only the OpenStack flavours have cloud-init.
images:
  - arch: x86_64
    folder: tumbleweed/appliances
    file: openSUSE-MicroOS.{arch}-{codename}.qcow2
    checksum: sha256:{file}.sha256
  - folder: ports/{arch}/tumbleweed/appliances
    file: openSUSE-MicroOS.{arch}-{codename}.qcow2
    checksum: sha256:{file}.sha256

steps:
  upgrade: step_transact dup
