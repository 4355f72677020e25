"""An inventory of one deployment, read from its VMs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable
from ansible.utils.unsafe_proxy import wrap_var

from ..plugin_utils import binary

DOCUMENTATION = r"""
name: nodesets
short_description: The nodes of a Drover deployment
description:
  - Makes a host of each node and a group of each set. It only reads.
  - The file's name must end in C(drover.yml) or C(drover.yaml).
  - Each host has C(ansible_host), C(ansible_user), and each field of the module's C(nodes) with C(drover_) before it,
    such as C(drover_id) and C(drover_ssh_host_keys).
author: The Drover authors
extends_documentation_fragment:
  - constructed
  - drover.infra.deployment
options:
  plugin:
    description: Marks the file as this plugin's.
    required: true
    choices: [drover.infra.nodesets]
"""

EXAMPLES = r"""
# prod.drover.yml
plugin: drover.infra.nodesets
name: prod
proxmox:
  url: https://pve.example.com:8006
  token: "{{ lookup('env', 'PROXMOX_TOKEN') }}"
keyed_groups:
  - key: drover_host
    prefix: hypervisor
"""

# The keys that Ansible reads. All others go to the binary, which refuses those that it does not know.
OWN_KEYS = ("plugin", "strict", "compose", "groups", "keyed_groups", "use_extra_vars", "leading_separator")

# Ansible reads a host's name as a pattern and as a template, so a name from an edited mark is left out.
PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


class InventoryModule(BaseInventoryPlugin, Constructable):
    NAME = "drover.infra.nodesets"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("drover.yml", "drover.yaml"))

    def set_options(self, task_keys: Any = None, var_options: Any = None, direct: Any = None) -> None:
        """Keep the binary's options from Ansible, which checks a type before it fills in a Jinja expression."""
        own = {key: value for key, value in (direct or {}).items() if key in OWN_KEYS or key == "name"}
        super().set_options(task_keys=task_keys, var_options=var_options, direct=own)

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        config = self._read_config_data(path)
        folder = Path(path).resolve().parent

        def read(name: str) -> bytes | None:
            file = folder / Path(name).expanduser()
            return loader._get_file_contents(str(file))[0] if file.is_file() else None

        self.templar.available_variables = self._vars
        options = self.templar.template({key: value for key, value in config.items() if key not in OWN_KEYS})
        request = binary.encode(binary.with_file_texts(options, read))
        result = binary.call(("module", "info"), request, str(folder), {}, self.display.vv)
        if result.get("failed"):
            raise AnsibleParserError(result["msg"])
        for warning in result.get("warnings") or []:
            self.display.warning(warning)
        for node in result["nodes"]:
            if not all(PLAIN_NAME.fullmatch(node[field]) for field in ("name", "set")):
                self.display.warning(f"VM {node['id']} is left out: its mark holds a name that Drover never gives")
            elif node["state"] not in ("holder", "planned"):
                self._add(node)

    def _add(self, node: dict[str, Any]) -> None:
        name = node["name"]
        self.inventory.add_host(name, self.inventory.add_group(self._sanitize_group_name(node["set"])))

        variables = {f"drover_{field}": value for field, value in node.items()}
        if node["addresses"]:
            variables["ansible_host"] = node["addresses"][0]
        if node.get("user"):
            variables["ansible_user"] = node["user"]
        variables = wrap_var(variables)  # some come from the guest, and none is a template
        for key, value in variables.items():
            self.inventory.set_variable(name, key, value)

        strict = self.get_option("strict")
        self._set_composite_vars(self.get_option("compose"), variables, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)
