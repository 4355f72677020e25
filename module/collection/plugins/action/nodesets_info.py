"""The action of drover.infra.nodesets_info."""

from ..plugin_utils.action import DroverAction


class ActionModule(DroverAction):
    ARGUMENTS = ("module", "info")
