package lxd_test

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
)

// The instances in testdata/format1.json are what commit 24a7842 left on LXD 5.0.2, most of them when it was killed.
func TestMarksOfTheFirstReleasePlanAsTheyDidOrMoreSafely(t *testing.T) {
	const (
		input = `
name: stored
state: present
wait: none
defaults: {template: tiny, networks: [{subnet: 198.18.30.0/24, offset: 10}], disks: [{name: data, size: 1, keep: true}]}
sets: {vm: null, web: {count: 1}}`
		edited = `defaults: {cloud_init: {commands: ["true"]}}`
	)
	text, err := os.ReadFile("testdata/format1.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ name, stored, edit, want string }{
		{"cloned", "cloned", "", "resume web-0"},
		{"made", "made", "", "resume web-0"},
		{"done", "done", "", ""},
		{"holder", "holder", "", "create web-0"},
		{"rolled", "rolled", edited, "resume web-0"},
		{"successor waiting", "successor waiting", edited, "start web-0, pending replace web-0"},
		{"successor alone", "successor alone", edited, "resume web-0"},
		{"successor renamed", "successor renamed", edited, "resume web-0"},
		{"rebuilding in place", "done", "", "pending replace web-0"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var stored map[string][]*api.Instance
			if err := json.Unmarshal(text, &stored); err != nil {
				t.Fatal(err)
			}
			c, site := newCluster(t)
			var mac string
			for _, inst := range stored[test.stored] {
				if test.name == "rebuilding in place" { // a server with that extension got only this change to the mark
					inst.Config[api.MarkKey] = strings.Replace(inst.Config[api.MarkKey], `"done"`, `"swapping"`, 1)
				}
				inst.Location, inst.ExpandedConfig, inst.ExpandedDevices = "one", inst.Config, inst.Devices
				c.instances[inst.Name] = inst
				mac = site.Nodes(input)["web-0"].MACs[0]
			}
			node := site.Expect(test.want, input, test.edit).Nodes[0]
			equal(t, node.Addresses[0], "198.18.30.10")
			equal(t, strings.Join(slices.Collect(maps.Keys(c.instances)), " "), "web-0")
			devices := c.instances["web-0"].Devices
			equal(t, devices["eth0"]["hwaddr"], mac)
			equal(t, strings.HasPrefix(devices["disk-data"]["source"], "web-0-data-"), true)
		})
	}
}
