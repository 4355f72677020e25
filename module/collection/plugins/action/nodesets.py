"""The action of drover.infra.nodesets."""

from ..plugin_utils.action import DroverAction


class ActionModule(DroverAction):
    ARGUMENTS = ("module",)
