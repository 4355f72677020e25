#cloud-config
packages: [postgresql]
fs_setup:
  - {label: data, filesystem: ext4, device: /dev/sdb}
mounts:
  - [LABEL=data, /var/lib/postgresql]
