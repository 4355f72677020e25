package proxmox

import (
	"maps"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func (c *cluster) heldSomewhere(privilege string) bool {
	for _, held := range c.permissions {
		if _, ok := held[privilege]; ok {
			return true
		}
	}
	return false
}

// needAt notes a privilege that the token lacks on a path.
func (c *checker) needAt(path, privilege string) {
	if !c.cluster.permissions.Has(path, privilege) {
		c.lack(path, privilege)
	}
}

func (c *checker) lack(path, privilege string) {
	if !slices.Contains(c.lacking[path], privilege) {
		c.lacking[path] = append(c.lacking[path], privilege)
	}
}

// need notes a privilege that a VM gets neither by its own path nor from its pool.
func (c *checker) need(id, pool, privilege string) {
	if !c.holds(id, pool, privilege) {
		c.lack("/vms", privilege)
	}
}

func (c *checker) holds(id, pool, privilege string) bool {
	return c.cluster.permissions.Has("/vms/"+id, privilege) || pool != "" && c.cluster.permissions.Has("/pool/"+pool, privilege)
}

func poolOf(w *backend.Work) string {
	if w.Machine != nil {
		return stateOf(w.Machine).pool
	}
	return w.Node.Proxmox.Pool
}

// access checks the privileges of the steps themselves: only those of this run, by this release's names.
func (c *checker) access(w *backend.Work) {
	id, pool, version := w.Mark.ID, poolOf(w), c.api.Version()
	when := func(needed bool, privileges ...string) {
		for _, privilege := range privileges {
			if needed {
				c.need(id, pool, privilege)
			}
		}
	}
	when(w.Create && w.Machine == nil || w.Remove, "VM.Allocate")
	when(w.Create, "VM.Audit", "VM.Config.Disk")
	when(w.Create || w.Replace || w.Update || w.Finish || w.Release, "VM.Config.Options")
	when(w.Start || w.Stop, "VM.PowerMgmt")
	when(w.Health != "", version.AgentPrivilege("Unrestricted"))
	waits := w.Node != nil && w.Node.State != spec.Stopped && !spec.Off(w.Node.Agent) && c.d.Wait == spec.WaitCloudInit
	when(waits && !c.holds(id, pool, version.AgentPrivilege("Unrestricted")), version.AgentPrivilege("Audit"), version.AgentPrivilege("FileRead"))
	if w.Remove {
		for _, volume := range c.seedFiles(stateOf(w.Machine).config) {
			c.needAt("/storage/"+api.StorageOf(volume), "Datastore.Allocate")
		}
	}
	if w.Machine != nil && w.Writes() && stateOf(w.Machine).config["lock"] == "backup" {
		c.faults.Add("sets."+w.Mark.Set, "node "+w.Mark.Name+" is locked by a backup", "run again when it has ended")
	}
}

// draft checks the privileges and the space that a draft needs.
func (c *checker) draft(w *backend.Work, d *draft) {
	if d.err != nil {
		c.faults.Add("sets."+w.Mark.Set, d.err.Error(), "")
	}
	need := func(privilege string) { c.need(w.Mark.ID, poolOf(w), privilege) }
	for _, key := range slices.Concat(slices.Collect(maps.Keys(d.changes())), d.removed()) {
		for _, config := range []api.Config{d.base, d.config} {
			switch privilege := optionPrivileges[busOf(key)]; {
			case config[key] == "" || privilege == "":
			case busSlots[busOf(key)] > 0 && isCloudInit(config, key):
				need("VM.Config.Cloudinit")
				need("VM.Config.CDROM")
			case config.Props(key).Get("media") == "cdrom":
				need("VM.Config.CDROM")
			case busOf(key) == "net" || privilege != "VM.Config.Network" || !c.holds(w.Mark.ID, poolOf(w), "VM.Config.Cloudinit"):
				need(privilege)
			}
		}
		if key == "startup" {
			c.needAt("/", "Sys.Modify")
		}
	}
	for _, j := range slices.Concat(d.before, d.after) {
		if j.path == "" {
			need(j.privilege)
		} else {
			c.needAt(j.path, j.privilege)
		}
	}
	for storage, bytes := range d.allocates {
		c.needAt("/storage/"+storage, "Datastore.AllocateSpace")
		c.take(w.Host, storage, bytes)
	}
}
