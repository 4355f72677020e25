package builder

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func shopOn(t *testing.T, layout string, hosts int) *shop {
	return &shop{Lab: labtest.Start(t, lab.Options{Hosts: hosts, Storage: layout}).CheckSchemas(), t: t, image: labtest.TinyImage(t)}
}

func TestBuildsOnEachStorageLayoutLeaveNoVolume(t *testing.T) {
	layouts := map[string]string{}
	for _, layout := range labtest.Layouts {
		layouts[layout] = layout
	}
	sideBySide(t, layouts, func(t *testing.T, layout string) {
		s := shopOn(t, layout, 3)
		s.Token = s.GuideToken()
		s.SetBodyLimit(1 << 20)
		// The size is one that thin and thick LVM round up.
		base := s.build(options{"storage": s.DiskStorage, "firmware": "uefi", "disk": "1025MiB"})
		layer := s.build(options{"storage": s.DiskStorage, "image": "", "source_template": "base", "disk": "1025MiB", "keep": 1})
		s.holds(layer)
		copies := map[string]int{"lvm": 1, "ceph": 1, "lvmthin": 3, "zfs": 3, "dir": 3}[layout]
		if len(s.VMs()) != copies || len(s.Volumes()) != 2*copies {
			t.Errorf("after %s and its layer there is %s", base.Id(), s.contents())
		}
		must(t, layer.Destroy())
		if left := s.contents(); left != "" {
			t.Errorf("left %s", left)
		}
	})
}

func TestTheInstallersOwnStorageIsTheDefault(t *testing.T) {
	t.Parallel()
	s := shopOn(t, "zfs", 1)
	s.imported(nil)
	if !strings.Contains(s.contents(), "local-zfs:base-") {
		t.Errorf("made %s", s.contents())
	}
}

func TestAStorageThatIsDownStopsNoRemoval(t *testing.T) {
	t.Parallel()
	s := newShop(t, 1)
	s.imported(nil)
	s.SetStorageOffline("shared", true)
	s.holds(s.build(options{"keep": 1}))
	if len(s.VMs()) != 1 {
		t.Errorf("left %s", s.contents())
	}
}

func TestALinkedVolumeHoldsItsBuild(t *testing.T) {
	sideBySide(t, map[string]string{"zfs": "zfs", "ceph": "ceph", "dir": "dir"}, func(t *testing.T, layout string) {
		s := shopOn(t, layout, 1)
		on := options{"storage": s.DiskStorage, "firmware": "uefi", "keep": 1}
		old := s.imported(on)
		// Only the clone's EFI disk stays linked, and its notes do not tell.
		s.Do("POST", s.pathOf(old)+"/clone", labtest.Params{"newid": 100, "description": "mine"})
		s.Do("PUT", "/nodes/pve1/qemu/100/config", labtest.Params{"delete": "scsi0"})
		s.Do("PUT", "/nodes/pve1/qemu/100/config", labtest.Params{"delete": "unused0"})
		s.holds(s.imported(on), old)
		if want := fmt.Sprintf("Keeping %s: it is used by VM 100", old.Id()); !strings.Contains(s.said.tail(5), want) {
			t.Errorf("want %q in\n%s", want, s.said.tail(5))
		}
	})
}
