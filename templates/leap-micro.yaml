name: leap-micro
aliases: [opensuse-leap-micro]
extends: transactional
releases: ["6.2", "6.1"]
quirks: {shell: /bin/bash}

images:
  - folder: distribution/leap-micro/{release}/appliances
    file: openSUSE-Leap-Micro.{arch}-Default-qcow.qcow2
    checksum: sha256:{file}.sha256
