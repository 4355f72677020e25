"""Prints what each of cloud-init's renderers writes for each network-config in a JSON file."""

import json
import logging
import pathlib
import sys
import tempfile
from unittest import mock

from cloudinit import distros, util
from cloudinit.net import eni, netplan, network_manager, network_state, networkd, sysconfig

RENDERERS = {
    "eni": (eni, "alpine"),
    "netplan": (netplan, "ubuntu"),
    "networkd": (networkd, "debian"),
    "network-manager": (network_manager, "rocky"),
    "sysconfig": (sysconfig, "rocky"),
}


def convert(text: str, name: str) -> str:
    module, distro = RENDERERS[name]
    config = dict(distros.fetch(distro)(distro, {}, None).renderer_configs.get(name, {}))
    config.update(postcmds=False, netplan_path="etc/netplan/50.yaml", features=["dhcp-use-domains", "ipv6-mtu"])
    renderer = module.Renderer(config)
    state = network_state.parse_net_config_data(util.load_yaml(text), renderer=renderer)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(util, "chownbyname"):
        renderer.render_network_state(network_state=state, target=folder)
        return "".join(file.read_text() for file in sorted(pathlib.Path(folder).rglob("*")) if file.is_file())


logging.disable(logging.CRITICAL)
with open(sys.argv[1], encoding="utf-8") as file:
    print(json.dumps([{name: convert(text, name) for name in RENDERERS} for text in json.load(file)]))
