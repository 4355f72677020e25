name: ubuntu
extends: debian
site: https://cloud-images.ubuntu.com
releases: ["24.04", "26.04", "22.04"]
codenames: {"26.04": resolute, "24.04": noble, "22.04": jammy}
quirks: {user: ubuntu}

images:
  - folder: releases/{codename}/release
    file: ubuntu-{release}-server-cloudimg-{arch}.img
    checksum: sha256:SHA256SUMS

steps:
  mirror: step_rewrite_sources "s#https?://([a-z0-9.-]*archive|security|ports)\.ubuntu\.com#$MIRROR#"
