package proxmox_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

var lossSeeds = flag.Int("loss-seeds", 5, "how many seeds TestNothingIsLostThatWasNotGivenUp takes")

func TestNothingIsLostThatWasNotGivenUp(t *testing.T) {
	t.Parallel()
	for seed := range *lossSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := layoutSite(t, labtest.Layouts[seed%len(labtest.Layouts)], 1)
			contract.Losses(s.Site, s.ground(), uint64(seed), 30) //nolint:gosec // not negative
		})
	}
}

func (s *site) ground() contract.Ground {
	// Proxmox refuses some of these at times, as it would a person.
	try := func(vm contract.VM, method, path string, params labtest.Params) {
		_, _ = s.lab.Call(method, labtest.Path(s.lab.VM(vm.Name))+path, params, nil)
	}
	freeSlot := func(vm contract.VM) string {
		config := s.lab.VM(vm.Name).Config
		slot := 0
		for config[fmt.Sprint("scsi", slot)] != "" {
			slot++
		}
		return fmt.Sprint("scsi", slot)
	}
	addDisk := func(vm contract.VM) {
		try(vm, "POST", "/config", labtest.Params{freeSlot(vm): fmt.Sprint(s.lab.DiskStorage, ":", contract.HandSize>>30)})
	}
	// takeSlot attaches a disk elsewhere, and puts a new one in its place.
	takeSlot := func(from, to string) func(contract.VM) {
		return func(vm contract.VM) {
			config := s.lab.VM(vm.Name).Config
			if vm.Protected || config[from] == "" || config[to] != "" {
				return
			}
			s.byHand(vm.Name, "POST", "/status/stop", nil)
			s.reattach(vm.Name, from, to)
			if strings.Contains(config["boot"], from) {
				s.configure(vm.Name, labtest.Params{"boot": "order=" + to})
			}
			addDisk(vm)
		}
	}
	tidyUp := func(vm contract.VM) {
		try(vm, "PUT", "/config", labtest.Params{"protection": 0})
		try(vm, "DELETE", "/snapshot/mine", nil)
	}
	return contract.Ground{
		VMs: s.vms,
		ByHand: []func(contract.VM){
			tidyUp, tidyUp, tidyUp, tidyUp, addDisk, takeSlot("scsi0", "virtio0"), takeSlot("scsi1", "sata1"),
			func(vm contract.VM) { try(vm, "PUT", "/config", labtest.Params{"protection": 1}) },
			func(vm contract.VM) { try(vm, "POST", "/snapshot", labtest.Params{"snapname": "mine"}) },
			func(vm contract.VM) { try(vm, "POST", "/status/start", nil) },
			func(vm contract.VM) { try(vm, "POST", "/status/stop", nil) },
		},
		Cut: func(n int, kill func()) func() bool { return s.lab.Cut(n, n%2 == 0, kill) },
	}
}

func (s *site) vms() []contract.VM {
	s.lab.Idle()
	volumes := s.lab.Volumes()
	var vms []contract.VM
	for _, vm := range s.lab.VMs() {
		seen := contract.VM{
			Name: vm.Name, Running: vm.Running, Protected: vm.Config["protection"] == "1", Snapshots: vm.Config["parent"] != "",
			Booted: !vm.StartedAt.IsZero() || vm.Template,
		}
		for key, value := range vm.Config {
			id, _, _ := strings.Cut(value, ",")
			if i := slices.IndexFunc(volumes, func(v labtest.Volume) bool { return v.ID == id }); i >= 0 {
				seen.Volumes = append(seen.Volumes, contract.Volume{ID: volumes[i].Path, Size: volumes[i].Size, Attached: !strings.HasPrefix(key, "unused")})
			}
		}
		for _, r := range s.lab.Writes() {
			if r.Path == labtest.Path(vm)+"/status/shutdown" {
				seen.Stops++
			}
		}
		vms = append(vms, seen)
	}
	return vms
}
