package pve

import (
	"strings"
	"time"

	r "github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// Route is a call that the lab serves, with its parameter rules.
type Route struct {
	Method, Path string
	Params       r.Set
}

// Routes lists what the lab serves as the given version of Proxmox.
func Routes(version int) []Route {
	var all []Route
	for _, route := range routes {
		if route.only == 0 || route.only == version {
			all = append(all, route.Route)
		}
	}
	return all
}

type route struct {
	Route
	parts     []string
	handle    func(*call) (any, error)
	aclPath   string
	anyOf     []string
	protected bool // holds one of the host's workers
	isTask    bool
	only      int
	cost      time.Duration
}

var pathRules = r.Set{
	"node": r.Node, "vmid": r.VMID, "storage": r.Storage, "volume": r.Str, "upid": r.Str, "poolid": r.Pool,
	"pos": r.Int.From(0), "name": r.FirewallName, "cidr": r.Str, "id": r.ConfigID, "sid": r.HAID, "rule": r.ConfigID, "group": r.ConfigID, "snapname": r.ConfigID.Len(40),
}

func on(pattern string, handle func(*call) (any, error), params r.Set) route {
	method, path, _ := strings.Cut(pattern, " ")
	path = strings.NewReplacer("VM", "/nodes/{node}/qemu/{vmid}", "STORAGE", "/nodes/{node}/storage/{storage}").Replace(path)
	rt := route{Route: Route{method, path, params.Plus(nil)}, parts: strings.Split(path[1:], "/"), handle: handle, cost: costRead}
	for _, part := range rt.parts {
		if name := strings.Trim(part, "{}"); name != part {
			rt.Params[name] = pathRules[name].Must()
		}
	}
	if method != "GET" {
		rt.protected, rt.cost = true, costWrite
	}
	return rt
}

// needs asks for any one of some privileges on a path.
func (rt route) needs(path string, anyOf ...string) route {
	rt.aclPath, rt.anyOf = path, anyOf
	return rt
}
func (rt route) vm(anyOf ...string) route      { return rt.needs("/vms/{vmid}", anyOf...) }
func (rt route) storage(anyOf ...string) route { return rt.needs("/storage/{storage}", anyOf...) }
func (rt route) agent(privilege string) route {
	return rt.vm(privilege, "VM.GuestAgent.Unrestricted").worker().costs(costRead)
}
func (rt route) worker() route               { rt.protected = true; return rt }
func (rt route) task() route                 { rt.isTask = true; return rt.costs(costTaskReply) }
func (rt route) costs(d time.Duration) route { rt.cost = d; return rt }
func (rt route) version(v int) route         { rt.only = v; return rt }

func (rt *route) match(parts []string, params map[string]any) bool {
	last := len(rt.parts) - 1
	mayHoldSlashes := rt.parts[last] == "{volume}" || rt.parts[last] == "{cidr}"
	if mayHoldSlashes && len(parts) > last {
		parts = append(parts[:last:last], strings.Join(parts[last:], "/"))
	}
	if len(parts) != len(rt.parts) {
		return false
	}
	for i, part := range rt.parts {
		if part[0] != '{' && part != parts[i] {
			return false
		}
	}
	for i, part := range rt.parts {
		if part[0] == '{' {
			params[strings.Trim(part, "{}")] = parts[i]
		}
	}
	return true
}
