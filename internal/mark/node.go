package mark

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Stage says how far a node has come, so that the next run can finish the job.
type Stage string

// The stages of a node.
const (
	// Cloned: the VM exists and has never booted. It holds nothing that could be lost.
	Cloned Stage = "cloned"
	// Swapping: the node is down and its boot disk is being replaced.
	Swapping Stage = "swapping"
	// Made: its disks and seed are in place, and it has not yet been seen ready.
	Made Stage = "made"
	// Rolled: it was restarted or replaced, and has not yet been seen ready and healthy.
	Rolled Stage = "rolled"
	// Done: creation finished.
	Done Stage = "done"
	// Holder: the node was removed, and the stopped VM only holds its kept disks.
	Holder Stage = "holder"
)

// Node is the mark of a VM that belongs to a deployment.
type Node struct {
	V int `json:"v"`
	// ID is the VM's own id. A VM whose mark names another is a copy.
	ID         string `json:"id"`
	Deployment string `json:"deployment"`
	Set        string `json:"set"`
	Name       string `json:"node"`
	Stage      Stage  `json:"stage"`
	// Template is the name of the template that the boot disk came from, and Build its build, if
	// Drover made it. An adopted VM has neither.
	Template string `json:"template,omitempty"`
	Build    string `json:"build,omitempty"`
	spec.Allocation
	// User and FQDN are the guest's login and full name, so that an inventory needs nothing but marks.
	User string `json:"user,omitempty"`
	FQDN string `json:"fqdn,omitempty"`
	// Digest covers the node's own cloud-init inputs, salted with Salt.
	Salt   string `json:"salt,omitempty"`
	Digest string `json:"digest,omitempty"`
	// After lists the sets that this one depends on, for a removal whose input no longer says.
	After []string `json:"after,omitempty"`
	// Platform is the back end's own record, such as which slot holds which disk.
	Platform json.RawMessage `json:"platform,omitempty"`
}

// Describe is notes with this mark in place of any that they held.
func (m Node) Describe(notes string) string {
	m.V = Version
	return describe(notes, line(nodePrefix, m))
}

// ReadNode finds the node mark in a description. With no mark it returns nil and no error.
// With an error it returns the names that can still be made out, so that work on that node stops.
func ReadNode(description string) (*Node, error) {
	body, found, err := find(description, nodePrefix)
	if !found {
		return nil, nil
	}
	m := &Node{}
	if err == nil {
		err = decode(body, m)
	}
	known := slices.Contains([]Stage{Cloned, Swapping, Made, Rolled, Done, Holder}, m.Stage)
	if err == nil && (!known || slices.Contains([]string{m.ID, m.Deployment, m.Set, m.Name}, "")) {
		err = fmt.Errorf("%w: it lacks its id, deployment, set, node or stage", ErrDamaged)
	}
	if err != nil {
		return salvage(body), err
	}
	return m, nil
}

var (
	namePattern    = regexp.MustCompile(`"(deployment|set|node)"\s*:\s*"([\w.-]+)"`)
	addressPattern = regexp.MustCompile(`[0-9a-f.:]+/[0-9]+`)
)

// salvage picks the names and addresses out of an unusable mark, so that neither is given out again.
func salvage(body string) *Node {
	names := map[string]string{}
	for _, pair := range slices.Backward(namePattern.FindAllStringSubmatch(body, -1)) {
		names[pair[1]] = pair[2]
	}
	var nic spec.NIC
	for _, text := range addressPattern.FindAllString(body, -1) {
		if p, err := netip.ParsePrefix(text); err == nil {
			nic.Addresses = append(nic.Addresses, p)
		}
	}
	return &Node{Deployment: names["deployment"], Set: names["set"], Name: names["node"], Allocation: spec.Allocation{NICs: []spec.NIC{nic}}}
}
