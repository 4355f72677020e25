"""Runs the binary from a Python module, for the tasks whose input Ansible cannot pipe."""

import subprocess
import sys

from ansible.module_utils.basic import AnsibleModule


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "command": {"type": "list", "elements": "str", "required": True},
            "request": {"type": "str", "required": True, "no_log": True},
        },
        supports_check_mode=True,
    )
    request = module.params["request"].encode()
    done = subprocess.run(module.params["command"], input=request, stderr=subprocess.PIPE, check=False)
    if done.returncode not in (0, 1):  # otherwise it has printed its result, and the rest is progress
        sys.stderr.buffer.write(done.stderr)
    sys.exit(done.returncode)
