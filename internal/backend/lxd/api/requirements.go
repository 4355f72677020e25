package api

import (
	"strconv"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// NeedsSecureBoot is the image property that is false if the image cannot boot with Secure Boot.
const NeedsSecureBoot = "requirements.secureboot"

// SecureBoot reads it from a VM's expanded options. It is on unless they turn it off.
func SecureBoot(config map[string]string) bool {
	if mode := config["boot.mode"]; mode != "" {
		return mode == "uefi-secureboot"
	}
	return !False(config["security.secureboot"])
}

// SetSecureBoot sets the option that this server has for it.
func (c *Client) SetSecureBoot(config map[string]string, on bool) {
	switch {
	case !c.Has("instance_boot_mode"):
		config["security.secureboot"] = strconv.FormatBool(on)
	case on:
		config["boot.mode"] = "uefi-secureboot"
	default:
		config["boot.mode"] = "uefi-nosecureboot"
	}
}

// MeetRequirements gives a VM what its image cannot start without. The server copies an image's properties to each
// instance of it, so this works for an image that it has only just downloaded. A container's requirements,
// such as nesting, weaken its confinement, and are left to the user.
func (c *Client) MeetRequirements(inst *Instance) {
	if inst.Type != spec.LXDMachine {
		return
	}
	if False(inst.Config["image."+NeedsSecureBoot]) && SecureBoot(inst.ExpandedConfig) {
		c.SetSecureBoot(inst.Config, false)
	}
	for _, drive := range []struct{ property, name, source string }{
		{"image.requirements.cdrom_agent", "agent", "agent:config"},
		{"image.requirements.cdrom_cloud_init", "cloud-init", "cloud-init:config"},
	} {
		// Only Incus has these drives' requirements, and LXD no drive for the agent.
		isNeeded := True(inst.Config[drive.property]) && c.Server.Environment.Product == "incus"
		if isNeeded && !inst.ExpandedDevices.Has("source", drive.source) && inst.Devices[drive.name] == nil {
			inst.Devices[drive.name] = map[string]string{"type": "disk", "source": drive.source}
		}
	}
}
