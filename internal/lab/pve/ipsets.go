package pve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

func (*call) listIPSets(f *firewall) (any, error) {
	list := []object{}
	for _, name := range sortedKeys(f.ipsets) {
		o := object{"name": name}
		if comment := f.ipsets[name].comment; comment != "" {
			o["comment"] = comment
		}
		list = append(list, o)
	}
	return withDigest(list), nil
}

func (k *call) createIPSet(f *firewall) (any, error) {
	name := strings.ToLower(k.p["name"]) // as the file's parser reads it back
	if f.ipsets[name] != nil {
		return nil, badParam("name", "IPSet '%s' already exists", name)
	}
	f.ipsets[name] = &ipset{comment: k.p["comment"]}
	return nil, nil
}

func (k *call) findIPSet(f *firewall) (*ipset, error) {
	if set := f.ipsets[k.p["name"]]; set != nil {
		return set, nil
	}
	return nil, fail("no such IPSet '%s'", k.p["name"])
}

func (k *call) readIPSet(f *firewall) (any, error) {
	set, err := k.findIPSet(f)
	if err != nil {
		return nil, err
	}
	return withDigest(set.entries), nil
}

func (k *call) deleteIPSet(f *firewall) (any, error) {
	set, err := k.findIPSet(f)
	if err != nil {
		return nil, err
	}
	if len(set.entries) > 0 && !k.on("force") {
		return nil, fail("IPSet '%s' is not empty", k.p["name"])
	}
	delete(f.ipsets, k.p["name"])
	return nil, nil
}

// addToIPSet stores a single address without its prefix length.
func (k *call) addToIPSet(f *firewall) (any, error) {
	set, err := k.findIPSet(f)
	if err != nil {
		return nil, err
	}
	network, ok := parseNetwork(k.p["cidr"])
	cidr := network.String()
	if network.IsSingleIP() {
		cidr = network.Addr().String()
	}
	switch {
	case !ok:
		return nil, badParam("cidr", "invalid format - value does not look like a valid IP address or CIDR network")
	case network.Bits() == 0:
		return nil, badParam("cidr", "a zero prefix is not allowed in ipset entries")
	case slices.ContainsFunc(set.entries, func(entry object) bool { return entry["cidr"] == cidr }):
		return nil, badParam("cidr", "address '%s' already exists", cidr)
	}
	entry := object{"cidr": cidr}
	k.update(entry, rules.Set{"comment": rules.Str, "nomatch": rules.Bool})
	set.entries = append(set.entries, entry)
	slices.SortFunc(set.entries, func(a, b object) int { return cmp.Compare(fmt.Sprint(a["cidr"]), fmt.Sprint(b["cidr"])) })
	return nil, nil
}

// removeFromIPSet goes by the entry's text, and is content if there is no such entry.
func (k *call) removeFromIPSet(f *firewall) (any, error) {
	set, err := k.findIPSet(f)
	if err != nil {
		return nil, err
	}
	if err := k.checkDigest(set.entries); err != nil {
		return nil, err
	}
	set.entries = slices.DeleteFunc(set.entries, func(entry object) bool { return entry["cidr"] == k.p["cidr"] })
	return nil, nil
}
