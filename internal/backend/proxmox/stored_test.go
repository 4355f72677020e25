package proxmox_test

import (
	"os"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// TestNodeOfAnEarlierReleaseIsUpToDate holds the stored input and mark of format 1 to each other.
// If it fails, an upgrade would offer to replace users' nodes: mend the code, never the files.
func TestNodeOfAnEarlierReleaseIsUpToDate(t *testing.T) {
	t.Parallel()
	read := func(name string) string {
		text, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	s := newSite(t, lab.Options{})
	s.byHand("base", "POST", "/clone", labtest.Params{"newid": 100, "name": "db-0", "description": read("v1-notes.txt")})
	s.byHand("db-0", "POST", "/config", labtest.Params{
		"delete": "ide2", "net0": "virtio=02:00:5E:10:00:01,bridge=vmbr0", "scsi1": "local-lvm:1,serial=data", "scsi13": "local-lvm:1,serial=drover-seed", "tags": "db",
	})
	s.byHand("db-0", "POST", "/status/start", nil)
	s.Expect("", read("v1-input.yml"), allowAll, "wait: running")
	if s.Expect("remove db-0", absent); s.lab.VM("db-0").Config["scsi1"] == "" {
		t.Error("the kept disk is gone")
	}
}
