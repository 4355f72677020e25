name: alpine
extends: linux
site: https://dl-cdn.alpinelinux.org/alpine
releases: ["3.24", "3.23", "3.22", "3.21"]
quirks: {doas: true, unlock: true, resolv_conf: true, shell: /bin/sh, user: alpine}
agents:
  vmware: {program: vmtoolsd, packages: [open-vm-tools, open-vm-tools-guestinfo], service: open-vm-tools}

# Alpine has no name for a branch's newest image, so it is picked from the folder's listing.
# The newer names have no prefix, and from 3.24.2 no firmware.
images:
  - folder: v{release}/releases/cloud
    pattern: '(?:generic_|nocloud_)?alpine-({release}\.\d+)-{arch}-(?:{firmware}-)?cloudinit-r(\d+)\.qcow2'
    checksum: sha512:{file}.sha512

steps:
  proxy: |
    # apk takes its proxy from the environment: that of logins, and that of cloud-init's packages.
    printf "export http_proxy='%s' https_proxy='%s' no_proxy='%s'\n" "$PROXY" "$PROXY" "$NO_PROXY" >/etc/profile.d/proxy.sh
    mkdir -p /etc/conf.d
    grep -qs profile.d/proxy.sh /etc/conf.d/cloud-final || echo '. /etc/profile.d/proxy.sh' >>/etc/conf.d/cloud-final
  mirror: sed -i -E "s#https?://dl-cdn\.alpinelinux\.org/alpine#$MIRROR#" /etc/apk/repositories
  repository: |
    grep -qsxF "$REPO_URL" /etc/apk/repositories || printf '\n%s\n' "$REPO_URL" >>/etc/apk/repositories
    # apk finds a key by the file name in the index's signature.
    [ -z "$REPO_KEY" ] || write_key "/etc/apk/keys/${REPO_KEY_NAME:-$REPO_NAME.rsa.pub}"
    [ -z "$REPO_TRUSTED" ] || untrusted=--allow-untrusted
  apk: apk ${untrusted:+"$untrusted"} "$@"
  refresh: step_apk update
  upgrade: step_apk upgrade --available
  install: step_apk add "$@"
  installed: apk info --installed "$1"
  start_agent: |
    rc-update add "$AGENT_SERVICE" default
    rc-service "$AGENT_SERVICE" status >/dev/null 2>&1 || rc-service "$AGENT_SERVICE" start
  configure: |
    rc-update add cloud-init-local boot
    for service in cloud-init cloud-config cloud-final; do
      rc-update add $service default
    done
    # BusyBox's mount tries only the types listed here, and the seed is ISO 9660.
    grep -qsx iso9660 /etc/filesystems || echo iso9660 >>/etc/filesystems
  # `zap` marks the service as stopped, so that it saves no seed at shutdown.
  quiesce: rc-service seedrng zap >/dev/null 2>&1 || true
  clean: |
    printf 'auto lo\niface lo inet loopback\n' >/etc/network/interfaces

# Without these the root file system cannot grow.
needs:
  growpart: cloud-utils-growpart
  resize2fs: e2fsprogs-extra

remove:
  - /etc/machine-id
  - /var/lib/dbus/machine-id
  - /var/lib/seedrng/*
  - /var/cache/apk/*
