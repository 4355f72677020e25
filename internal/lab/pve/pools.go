package pve

import (
	"path"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

func (k *call) describePool(id string) object {
	o := object{"poolid": id}
	if comment := k.pools[id]; comment != "" {
		o["comment"] = comment
	}
	return o
}

func (k *call) listPools() (any, error) {
	if k.has("poolid") {
		pool, err := k.readPool()
		return []any{pool}, err
	}
	list := []object{}
	for _, id := range sortedKeys(k.pools) {
		if k.may("/pool/"+id, "Pool.Audit") {
			list = append(list, k.describePool(id))
		}
	}
	return list, nil
}

func (k *call) readPool() (any, error) {
	id := k.p["poolid"]
	if err := k.need("/pool/"+id, "Pool.Audit"); err != nil {
		return nil, err
	}
	if _, ok := k.pools[id]; !ok {
		return nil, fail("pool '%s' does not exist", id)
	}
	o := k.describePool(id)
	members := []object{}
	for _, v := range k.sortedVMs() {
		if v.pool == id && (!k.has("type") || k.p["type"] == "qemu") {
			members = append(members, k.listed(v))
		}
	}
	o["members"] = members
	return o, nil
}

func (k *call) createPool() (any, error) {
	id := k.p["poolid"]
	if _, ok := k.pools[id]; ok {
		return nil, fail("create pool failed: pool '%s' already exists", id)
	}
	if _, ok := k.pools[path.Dir(id)]; !ok && path.Dir(id) != "." {
		return nil, fail("create pool failed: parent '%s' of pool '%s' does not exist", path.Dir(id), id)
	}
	k.pools[id] = k.p["comment"]
	return nil, nil
}

func (k *call) updatePool() (any, error) {
	id := k.p["poolid"]
	if _, ok := k.pools[id]; !ok {
		return nil, fail("update pools failed: pool '%s' does not exist", id)
	}
	var members []*vm
	for _, vmid := range rules.List(k.p["vms"]) {
		if err := k.need("/vms/"+vmid, "Permissions.Modify", "VM.Allocate"); err != nil {
			return nil, err
		}
		v := k.vms[number(vmid, 0)]
		switch leaving := k.on("delete"); {
		case v == nil:
			return nil, fail("update pools failed: no such VMID '%s'", vmid)
		case leaving && v.pool != id:
			return nil, fail("update pools failed: VM %s is not a pool member", vmid)
		case !leaving && v.pool == id:
			return nil, fail("update pools failed: VM %s is already a pool member", vmid)
		case !leaving && v.pool != "" && !k.on("allow-move"):
			return nil, fail("update pools failed: VM %s belongs already to pool '%s' and 'allow-move' is not set", vmid, v.pool)
		}
		members = append(members, v)
	}
	for _, v := range members {
		v.pool = id
		if k.on("delete") {
			v.pool = ""
		}
	}
	if k.has("comment") {
		k.pools[id] = k.p["comment"]
	}
	return nil, nil
}

func (k *call) deletePool() (any, error) {
	id := k.p["poolid"]
	if _, ok := k.pools[id]; !ok {
		return nil, fail("delete pool failed: pool '%s' does not exist", id)
	}
	for _, v := range k.sortedVMs() {
		if v.pool == id {
			return nil, fail("delete pool failed: pool '%s' is not empty (contains VM %d)", id, v.id)
		}
	}
	delete(k.pools, id)
	return nil, nil
}
