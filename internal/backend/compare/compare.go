// Package compare finds where a VM differs from its node. It holds the rules of comparing, which are
// the same everywhere. A back end says what the VM has, what a change takes, and how to make it.
package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Comparison collects differences, each with the edit that ends it. D is the back end's draft of a write.
type Comparison[D any] struct {
	*backend.Target
	// VM is the reading that the node is compared with. For a node that has no VM yet, it is the template.
	VM *backend.Machine
	// Found, if set, is called with each edit as it is found, for a draft whose later parts depend on earlier ones.
	Found func(backend.Diff, func(D))

	diffs    []backend.Diff
	edits    []func(D)
	compared []string
}

// New starts a comparison.
func New[D any](t *backend.Target, vm *backend.Machine) *Comparison[D] {
	return &Comparison[D]{Target: t, VM: vm}
}

// Change is a platform's way to end a difference. With the zero Change, the difference does not count there.
type Change[D any] struct {
	Class backend.Class
	// Why explains a refusal, or what else the user should know.
	Why  string
	Edit func(D)
}

// Live is a change that a running VM takes.
func Live[D any](edit func(D)) Change[D] { return Change[D]{Class: backend.Live, Edit: edit} }

// Restart is a change that is made while the VM is down.
func Restart[D any](edit func(D)) Change[D] { return Change[D]{Class: backend.Restart, Edit: edit} }

// Refusal is a change that cannot be made. why tells the user what to do.
func Refusal[D any](why string) Change[D] { return Change[D]{Class: backend.Refused, Why: why} }

// Value compares a field whose empty value counts like any other.
func (c *Comparison[D]) Value(field, have, want string, change Change[D]) {
	c.compared = append(c.compared, field)
	if have != want {
		c.add(backend.Diff{Field: field, Old: have, New: want}, change)
	}
}

// Text compares a field that is not declared while it is "".
func (c *Comparison[D]) Text(field, have, want string, change Change[D]) {
	c.Value(field, have, cmp.Or(want, have), change)
}

// Number compares a field that is not declared while it is 0.
func (c *Comparison[D]) Number(field string, have, want int, change Change[D]) {
	c.Value(field, strconv.Itoa(have), strconv.Itoa(cmp.Or(want, have)), change)
}

// Size compares a number of bytes that is not declared while it is 0.
func (c *Comparison[D]) Size(field string, have, want int64, change Change[D]) {
	c.Value(field, Bytes(have), Bytes(cmp.Or(want, have)), change)
}

// Flag compares a field that is not declared while it is nil.
func (c *Comparison[D]) Flag(field string, have bool, want *bool, change Change[D]) {
	c.Value(field, strconv.FormatBool(have), strconv.FormatBool(*cmp.Or(want, &have)), change)
}

// Hidden compares a field whose values are too long or too private to show.
func (c *Comparison[D]) Hidden(field, have, want string, change Change[D]) {
	c.compared = append(c.compared, field)
	if have != want {
		change.Why = cmp.Or(change.Why, "changed")
		c.add(backend.Diff{Field: field}, change)
	}
}

// Seed compares the way in which the seed reaches the guest. Another way takes a replacement.
func (c *Comparison[D]) Seed(field, have, want string) {
	c.Text(field, cmp.Or(have, want), want, Change[D]{Class: backend.Replace})
}

// Notes compares `notes`. Left out, notes written by hand stay.
func (c *Comparison[D]) Notes(have string, set func(d D, notes string)) {
	clean := func(notes string) string { return mark.Notes(strings.ReplaceAll(notes, "\r\n", "\n")) }
	want := cmp.Or(clean(c.Node.Notes), clean(have))
	c.Hidden("notes", strings.TrimSpace(clean(have)), strings.TrimSpace(want), Live(func(d D) { set(d, want) }))
}

// Tags compares `tags`. Those added by hand stay. recorded are the ones that an earlier input declared, which go
// once they are dropped.
func (c *Comparison[D]) Tags(have, recorded, declared []string, set func(d D, tags []string)) {
	byHand := slices.DeleteFunc(slices.Clone(have), func(tag string) bool { return slices.Contains(recorded, tag) })
	want := Sorted(byHand, declared)
	c.Value("tags", strings.Join(Sorted(have), ";"), strings.Join(want, ";"), Live(func(d D) { set(d, want) }))
}

// Protection compares `protection`, which is only ever turned on.
func (c *Comparison[D]) Protection(protect func(D)) {
	c.Flag("protection", c.VM.Protected, new(c.VM.Protected || spec.On(c.Node.Protection)), Live(protect))
}

// Firmware compares `firmware` and `secure_boot`, which implies UEFI.
func (c *Comparison[D]) Firmware(set func(d D, uefi, secureBoot bool)) {
	have := c.VM.Hardware
	want := cmp.Or(c.Node.Firmware, have.Firmware)
	if spec.On(c.Node.SecureBoot) {
		want = "uefi"
	}
	secureBoot := want == "uefi" && *cmp.Or(c.Node.SecureBoot, &have.SecureBoot)
	change := Restart(func(d D) { set(d, want == "uefi", secureBoot) })
	c.Value("firmware", have.Firmware, want, change)
	c.Flag("secure_boot", have.SecureBoot, c.Node.SecureBoot, change)
}

// FirmwareName is the input's word for a firmware.
func FirmwareName(uefi bool) string {
	if uefi {
		return "uefi"
	}
	return "bios"
}

func (c *Comparison[D]) add(diff backend.Diff, change Change[D]) {
	if change.Class == "" {
		return
	}
	diff.Class, diff.Why = change.Class, change.Why
	if diff.Class == backend.Replace {
		diff.Cause = spec.CauseCloudInit
	}
	c.diffs = append(c.diffs, diff)
	c.edits = append(c.edits, change.Edit)
	if c.Found != nil && change.Edit != nil {
		c.Found(diff, change.Edit)
	}
}

// Diffs lists the differences in the order that they were found.
func (c *Comparison[D]) Diffs() []backend.Diff { return c.diffs }

// Apply edits a draft so that the planned differences end. Those that have appeared since the plan stay.
func (c *Comparison[D]) Apply(draft D, planned []backend.Diff) error {
	return c.ApplyWhere(draft, func(field string) bool {
		return slices.ContainsFunc(planned, func(diff backend.Diff) bool { return diff.Field == field })
	})
}

// ApplyAfterSwap is Apply for a VM whose boot disk has just been swapped. That disk gets its declared size
// and options, whatever was planned for the old one; if it is larger than declared, it stays so.
func (c *Comparison[D]) ApplyAfterSwap(draft D, planned []backend.Diff) error {
	var chosen []backend.Diff
	for _, diff := range c.diffs {
		ofBootDisk := spec.Within(diff.Field, "disk", "boot_disk")
		isPlanned := slices.ContainsFunc(planned, func(other backend.Diff) bool { return other.Field == diff.Field })
		if (ofBootDisk && diff.Class != backend.Refused) || (!ofBootDisk && isPlanned) {
			chosen = append(chosen, diff)
		}
	}
	return c.Apply(draft, chosen)
}

// ApplyAll edits a draft so that every difference ends.
func (c *Comparison[D]) ApplyAll(draft D) error {
	return c.ApplyWhere(draft, func(string) bool { return true })
}

// ApplyWhere edits a draft so that the differences in the chosen fields end.
func (c *Comparison[D]) ApplyWhere(draft D, chosen func(field string) bool) error {
	for i, diff := range c.diffs {
		switch {
		case !chosen(diff.Field):
		case diff.Class == backend.Refused:
			return Fault(c.Node, diff)
		case c.edits[i] != nil:
			c.edits[i](draft)
		}
	}
	return nil
}

// Fault words a refused difference.
func Fault(n *spec.Node, diff backend.Diff) spec.Fault {
	problem := fmt.Sprintf("%s cannot go from %s to %s", n.Name, cmp.Or(diff.Old, "none"), cmp.Or(diff.New, "none"))
	return spec.Fault{Path: n.Path(diff.Field), Problem: problem, Remedy: diff.Why}
}

// Bytes shows a size without rounding, so that sizes that differ never look alike.
func Bytes(size int64) string {
	if size%units.GiB == 0 {
		return strconv.FormatInt(size/units.GiB, 10) + "GiB"
	}
	return strconv.FormatFloat(float64(size)/units.MiB, 'f', -1, 64) + "MiB"
}

// Sorted joins lists of names, with each name once.
func Sorted(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
