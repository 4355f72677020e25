package api

import (
	"context"
	"maps"
	"path"
	"slices"
)

// Permissions maps a path to the privileges held there, and each to whether it reaches the paths below.
type Permissions map[string]map[string]Bool

// Permissions reads the caller's effective privileges.
func (c *Client) Permissions(ctx context.Context) (Permissions, error) {
	return get[Permissions](ctx, c, "/access/permissions", nil)
}

// Has reports whether a privilege is held on a path, such as /vms/100. The nearest grant that
// reaches the path decides, as it replaces those above it.
func (p Permissions) Has(at, privilege string) bool {
	if held, listed := p[at]; listed {
		_, ok := held[privilege]
		return ok
	}
	at = path.Clean("/" + at)
	for at != "/" {
		at = path.Dir(at)
		for _, reaches := range p[at] {
			if reaches {
				return bool(p[at][privilege])
			}
		}
	}
	return false
}

// BridgePath is where SDN.Use is granted on a bridge or a VNet. A VNet's path holds its zone, which
// shows in a grant on it, or in the list of VNets if the caller has SDN.Audit. If neither shows the name,
// known is false, and the path is that of a plain bridge.
func (c *Client) BridgePath(ctx context.Context, held Permissions, name string) (at string, known bool, err error) {
	vnets, err := get[[]struct{ VNet, Zone string }](ctx, c, "/cluster/sdn/vnets", nil)
	if err != nil && !IsForbidden(err) {
		return "", false, err
	}
	for _, vnet := range vnets {
		if vnet.VNet == name {
			return path.Join("/sdn/zones", vnet.Zone, name), true, nil
		}
	}
	plain := path.Join("/sdn/zones/localnetwork", name)
	for _, granted := range slices.Sorted(maps.Keys(held)) {
		inAZone := path.Dir(path.Dir(granted)) == "/sdn/zones"
		if inAZone && path.Base(granted) == name && granted != plain {
			return granted, true, nil
		}
	}
	return plain, false, nil
}
