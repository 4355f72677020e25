package api

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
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

// Grantees are those to whom a privilege must be granted for the login to hold it. A token
// without privilege separation has its user's privileges, and one with it needs them on both.
//
// No call tells a token which kind it is. But it may see the grants on the storages that it
// uploads to: if its user has some there and it has none, it cannot be separated.
func (c *Client) Grantees(ctx context.Context) ([]string, error) {
	user, _, isToken := strings.Cut(c.Identity(), "!")
	if !isToken {
		return []string{user}, nil
	}
	if user == "root@pam" { // who lacks nothing
		return []string{c.Identity()}, nil
	}
	grants, err := get[[]struct{ UGID string }](ctx, c, "/access/acl", nil)
	if err != nil && !IsForbidden(err) {
		return nil, err
	}
	granted := map[string]bool{}
	for _, grant := range grants {
		granted[grant.UGID] = true
	}
	if granted[user] && !granted[c.Identity()] {
		return []string{user}, nil
	}
	return []string{c.Identity(), user}, nil
}
