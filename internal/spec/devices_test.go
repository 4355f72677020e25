package spec

import (
	"fmt"
	"strings"
	"testing"
)

func decodeDevices(t *testing.T, settings string) (*Node, error) {
	t.Helper()
	tree, err := ParseYAML([]byte("{name: prod, sets: {web: {template: base, count: 1, " + settings + "}}}"))
	if err != nil {
		t.Fatal(err)
	}
	d, err := Decode(tree)
	if err != nil {
		return nil, err
	}
	return d.Nodes()[0], nil
}

func TestDeviceOptionsAreReadAsPeopleTypeThem(t *testing.T) {
	n, err := decodeDevices(t, `disks: [{name: a, size: 1, mount: /srv//data/, filesystem: XFS, options: {ro: true, mbps_rd: 12.5, wwn: }}],
  networks: [{rate: "12.50", trunks: "10;20-29, 030", search: example.com., address: 203.0.113.5/32, gateway: 198.51.100.1,
    routes: [{to: 10.0.0.7}, {to: Default, via: 198.51.100.2, metric: "7"}]}]`)
	if err != nil {
		t.Fatal(err)
	}
	disk, nic := n.Disks[0], n.Networks[0]
	got := fmt.Sprintln(disk.Mount, disk.Filesystem, disk.Options, nic.Rate, nic.Trunks, nic.Search, nic.Routes[0].Prefix(), nic.Routes[1].Prefix())
	if want := "/srv/data xfs map[mbps_rd:12.5 ro:1] 12.5 [10;20-29 30] [example.com] 10.0.0.7/32 0.0.0.0/0\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestBadDeviceOptionsAreNamed(t *testing.T) {
	for settings, want := range map[string]string{
		`boot_disk: {options: {ro: "1,file=other"}}`:                                "boot_disk.options: a map is not valid here; in the value of ro",
		`networks: [{options: {"tag=1,x": 2}}]`:                                     `in the key "tag=1,x"`,
		`networks: [{options: {a: "b\nnet1: c"}}]`:                                  "in the value of a",
		`networks: [{options: {a: [b]}}]`:                                           "in the value of a",
		`networks: [{rate: NaN}]`:                                                   "rate: \"NaN\" is not valid",
		`networks: [{trunks: [20-10]}]`:                                             "trunks[0]",
		`networks: [{trunks: [4095]}]`:                                              "trunks[0]",
		`networks: [{model: e1000, queues: 4}]`:                                     "queues: only a virtio NIC",
		`networks: [{subnet: 192.0.2.0/24, metric: 5}]`:                             "metric: the NIC has no default route",
		`networks: [{subnet: 192.0.2.0/24, gateway: "2001:db8::1"}]`:                "gateway: 2001:db8::1 and 192.0.2.0/24 are of different",
		`networks: [{subnet: 192.0.2.0/24, gateway: 0.0.0.0}]`:                      "cannot be a router's address",
		`networks: [{routes: [{to: 10.0.0.1/8}]}]`:                                  "write the subnet 10.0.0.0/8",
		`networks: [{routes: [{via: 10.0.0.1}]}]`:                                   "routes[0].to: it is required",
		`networks: [{routes: [{to: 10.0.0.0/8, via: "fe80::1"}]}]`:                  "routes[0].via",
		`networks: [{routes: [{to: "2001:db8::/32"}]}]`:                             "the NIC has no address of the family",
		`networks: [{routes: [{to: 10.0.0.0/8}, {to: 10.0.0.0/8, via: 10.0.0.1}]}]`: "routes[1].to: the NIC has a route to 10.0.0.0/8 already",
		`disks: [{name: a, size: 1, mount: /.}]`:                                    "the boot disk is mounted there",
		`disks: [{name: a, size: 1, mount: data}]`:                                  "write an absolute path",
	} {
		if _, err := decodeDevices(t, settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
