//go:build e2e

package vsphere_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
)

var bootFile = regexp.MustCompile(`web-0-\w+\.vmdk`)

// Each change is cut off before and after each of its writes, from the same start. The same command
// must then end where an undisturbed one does.
func TestAKillAtAnyWriteLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	const node = `sets: {web: {count: 1, disk: 3GiB, disks: [{name: data, size: 1}]}}`
	const kept = `sets: {web: {disks: [{name: data, size: 1, keep: true}]}}`
	const linked = `sets: {web: {disk: null, vsphere: {clone: linked, seed: vapp}}}`
	for name, c := range map[string]struct{ from, to []string }{
		"create":         {[]string{absent}, []string{node}},
		"replace":        {[]string{node}, []string{node, edited, allow}},
		"replace linked": {[]string{node, linked}, []string{node, linked, edited, allow}},
		"go back":        {[]string{node}, []string{node, allow}},
		"restart":        {[]string{node}, []string{node, allow, `defaults: {cores: 4}`}},
		"remove":         {[]string{node}, []string{absent}},
		"keep":           {[]string{node, kept}, []string{absent}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 1)
			empty := fmt.Sprint(s.Inventory())
			state := func() string {
				text := bootFile.ReplaceAllString(strings.Join(s.Inventory(), "\n"), "BOOT")
				for _, n := range s.Nodes() {
					text += fmt.Sprint(n.ID, n.State, n.Addresses, n.MACs, len(s.VM(n.Name).Disks()))
				}
				return text
			}
			reset := func() {
				s.Try(ctx, apply.Options{}, absent)
				if name == "keep" && len(s.VMs()) > 1 {
					s.Wait(s.Handle("web-0").Destroy(ctx))
				}
				same(t, "what is left", fmt.Sprint(s.Inventory()), empty)
				s.Try(ctx, apply.Options{}, c.from...)
				if name == "go back" {
					s.Try(ctx, apply.Options{}, node, edited, allow, `defaults: {update: {keep_previous: true}}`)
				}
			}
			reset()
			s.Writes()
			s.Apply(c.to...)
			writes, want := len(s.Writes()), state()
			for cut := range 2 * writes {
				reset()
				dying, kill := context.WithCancel(ctx)
				restore := s.Cut(cut/2+1, cut%2 == 1, kill)
				s.Try(dying, apply.Options{}, c.to...)
				if !restore() {
					t.Fatalf("cut %d was not reached", cut)
				}
				kill()
				s.Apply(c.to...)
				same(t, fmt.Sprint("the state after cut ", cut), state(), want)
			}
			t.Logf("%d cuts", 2*writes)
		})
	}
}

func TestRemovalClearsAHalfDoneReplacement(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.Apply(one)
	dying, kill := context.WithCancel(ctx)
	defer kill()
	s.Writes()
	restore := s.Cut(2, true, kill)
	s.Try(dying, apply.Options{}, one, edited, allow)
	restore()
	has(t, fmt.Sprint(s.Writes()), "CopyVirtualDisk_Task]")
	s.Apply(absent)
	has(t, fmt.Sprint(s.Writes()), "DeleteVirtualDisk_Task Destroy_Task")
}

func TestContractWithLinkedClonesAndVApp(t *testing.T) { runContract(t, "{clone: linked, seed: vapp}") }
