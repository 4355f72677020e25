ansible-navigator:
  mode: stdout
  playbook-artifact:
    enable: false
  execution-environment:
    image: localhost/drover-ee
    container-engine: podman
    pull:
      policy: never
    container-options: ["--network=host"]
    # Only the names: the values come from your shell, so nothing has to be mounted.
    environment-variables:
      pass: [LXD_URL, LXD_FINGERPRINT, LXD_CLIENT_CERT, LXD_CLIENT_KEY, SSH_PUBLIC_KEY]
