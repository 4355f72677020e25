//go:build e2e

package lab_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kdomanski/iso9660"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestASeedInsideAQcow2IsRead(t *testing.T) {
	if _, err := exec.LookPath("qemu-img"); err != nil {
		labtest.Missing(t, "qemu-img is not installed: run .ci/tools demo")
	}
	userData := "#cloud-config\n" + strings.Repeat("# This spans several clusters.\n", 5000)
	writer, err := iso9660.NewWriter()
	check(t, err)
	defer func() { _ = writer.Cleanup() }()
	var iso bytes.Buffer
	check(t, writer.AddFile(strings.NewReader(userData), "user-data"))
	check(t, writer.AddFile(strings.NewReader("instance-id: a\n"), "meta-data"))
	check(t, writer.WriteTo(&iso, "cidata"))
	raw := filepath.Join(t.TempDir(), "seed.raw")
	check(t, os.WriteFile(raw, iso.Bytes(), 0o600))
	check(t, exec.CommandContext(t.Context(), "qemu-img", "convert", "-O", "qcow2", "-o", "cluster_size=4096", raw, raw+".qcow2").Run())
	image, err := os.ReadFile(raw + ".qcow2")
	check(t, err)

	for _, guests := range []string{"instant", "qemu"} {
		l := labtest.Start(t, lab.Options{Guests: guests})
		upload := l.Upload("pve1", "local", "import", "seed.qcow2", image)
		l.Do("POST", "/nodes/pve1/qemu", params{"vmid": 100, "name": "a", "scsi1": "local-lvm:0,import-from=" + upload})
		equal(t, guests+": the user-data is whole", l.Seed(l.VM("a"))["user-data"] == userData, true)
	}
}
