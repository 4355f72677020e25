name: ubuntu
extends: debian
site: https://cloud-images.ubuntu.com
releases: ["24.04", "26.04", "22.04"]
codenames: {"26.04": resolute, "24.04": noble, "22.04": jammy}
min_disk: 4GiB
quirks: {user: ubuntu}

images:
  - folder: releases/{codename}/release
    file: ubuntu-{release}-server-cloudimg-{arch}.img
    checksum: sha256:SHA256SUMS

signing:
  signatures:
    - {file: SHA256SUMS.gpg, signs: SHA256SUMS}
  keys:
    - fingerprint: D2EB44626FDDC30B513D5BB71A5D6C4C7DB87C81
      url: https://keyserver.ubuntu.com/pks/lookup?op=get&options=mr&search=0xD2EB44626FDDC30B513D5BB71A5D6C4C7DB87C81

steps:
  mirror: step_rewrite_sources "s#https?://([a-z0-9.-]*archive|security|ports)\.ubuntu\.com#$MIRROR#"
