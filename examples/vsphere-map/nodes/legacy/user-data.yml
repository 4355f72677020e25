#cloud-config
runcmd:
  - touch /etc/legacy-app
