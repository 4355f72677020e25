ansible-navigator:
  mode: stdout
  playbook-artifact:
    enable: false
  execution-environment:
    image: localhost/drover-ee
    container-engine: podman
    pull:
      policy: never
    # The host's network reaches a lab on loopback, and lets Packer serve files to a guest.
    container-options: ["--network=host"]
    # Only the names: the values come from your shell, and are in no file.
    environment-variables:
      pass: [PROXMOX_URL, PROXMOX_TOKEN, PROXMOX_CA_FILE, SSH_PUBLIC_KEY]
