package api

import (
	"context"
	"net/http"

	proxmox "github.com/luthermonson/go-proxmox"
)

// SendKey presses and releases one chord on a VM's keyboard, such as shift-a.
func (c *Client) SendKey(ctx context.Context, vm VM, chord string) error {
	return c.Library(ctx, http.MethodPut, vm.Path("sendkey"), func(ctx context.Context, px *proxmox.Client) error {
		return px.NodeRef(vm.Host).VirtualMachineRef(vm.ID).SendKey(ctx, chord)
	})
}
