# For ansible-builder, which adds Drover to a base image from a registry. Run `make dist` first, and put
# a Linux packer binary into dist/. `make ee` needs neither ansible-builder nor a registry.
version: 3

images:
  base_image:
    name: fedora:latest

dependencies:
  python_interpreter:
    package_system: python3
    python_path: /usr/bin/python3
  ansible_core:
    package_pip: ansible-core
  ansible_runner:
    package_pip: ansible-runner
  system:
    - openssh-clients

additional_build_files:
  - src: ../../dist/drover-infra-*.tar.gz
    dest: drover
  - src: ../../dist/packer
    dest: drover

additional_build_steps:
  append_final:
    - COPY _build/drover /tmp/drover
    - ENV PACKER_PLUGIN_PATH=/usr/share/packer/plugins CHECKPOINT_DISABLE=1
    - >-
      RUN install /tmp/drover/packer /usr/local/bin/packer
      && ansible-galaxy collection install -p /usr/share/ansible/collections /tmp/drover/drover-infra-*.tar.gz
      && packer plugins install --path /usr/share/ansible/collections/*/drover/infra/bin/drover_linux_amd64
      github.com/drover-infra/drover
