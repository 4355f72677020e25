"""Prints what real cloud-init would do with each seed in a JSON file, as a list of facts."""

import json
import logging
import sys
from typing import Any

from cloudinit import handlers, helpers, user_data, util
from cloudinit.distros import ug_util
from cloudinit.handlers import cloud_config, jinja_template

PATHS = helpers.Paths({})
INSTANCE_DATA = {"v1": {"local_hostname": "web-0", "distro": "debian"}}


class Image:
    """What the user normaliser asks of a distro."""

    def get_default_user(self) -> dict[str, Any]:
        return {"name": "debian"}


def merged(text: str) -> dict[str, Any]:
    handler = cloud_config.CloudConfigPartHandler(PATHS)
    handler.cloud_buf = {}

    def visit(_data: None, name: str, payload: str, headers: dict[str, str]) -> None:
        kind = headers["Content-Type"]
        if kind == "text/jinja2":
            payload = jinja_template.render_jinja_payload(payload, name, INSTANCE_DATA)
            kind = handlers.type_from_starts_with(payload)
        if kind == "text/cloud-config":
            handler.handle_part(None, kind, name, payload, None, headers)

    handlers.walk(user_data.UserDataProcessor(PATHS).process(text), visit, None)
    return dict(handler.cloud_buf)


def listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else list(value or [])


def facts(seed: dict[str, str]) -> list[str]:
    config = util.mergemanydict([merged(seed["User"]), merged(seed["Vendor"]), {"users": ["default"]}])
    found = [f"package {name}" for name in listed(config.get("packages"))]
    found += [f"command {line}" for line in listed(config.get("runcmd"))]
    found += [f"file {entry['path']}" for entry in listed(config.get("write_files"))]
    found += [f"ntp {server}" for server in (config.get("ntp") or {}).get("servers") or []]
    users, _groups = ug_util.normalize_users_groups(config, Image())
    for name, user in users.items():
        keys = listed(user.get("ssh_authorized_keys"))
        if user["default"]:
            keys += listed(config.get("ssh_authorized_keys"))
            found += [f"password {name}"] if config.get("password") else []
        found.append(f"default user {name}" if user["default"] else f"user {name}")
        found += [f"key {name} {key}" for key in keys]
        found += [f"group {name} {group.strip()}" for group in util.uniq_merge(user.get("groups", []))]
    return found


logging.disable(logging.CRITICAL)
with open(sys.argv[1], encoding="utf-8") as file:
    print(json.dumps([facts(seed) for seed in json.load(file)]))
