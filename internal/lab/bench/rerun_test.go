//go:build e2e

package bench

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
)

// firstRelease is the commit of release 0.1.0.
const firstRelease = "24a7842"

// releasedBinary builds the first release from this repository's history.
func releasedBinary(b *testing.B) string {
	dir := b.TempDir()
	archive := filepath.Join(dir, "source.tar")
	if out, err := exec.CommandContext(b.Context(), "git", "-C", e2e.Path(), "archive", "-o", archive, firstRelease).CombinedOutput(); err != nil {
		b.Skipf("this clone does not have commit %s: %s", firstRelease, out)
	}
	for _, args := range [][]string{{"tar", "xf", archive}, {"go", "build", "-ldflags=-s -w", "-o", "drover", "."}} {
		command := exec.CommandContext(b.Context(), args[0], args[1:]...)
		command.Dir = dir
		if out, err := command.CombinedOutput(); err != nil {
			b.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	return filepath.Join(dir, "drover")
}

// rerun lets the two binaries take turns, so that the machine's other work falls on both alike.
func (r *results) rerun(b *testing.B) {
	deployed := func(binary string) (again func() run) {
		s := labSite(b, e2e.NewUser(b), "measured", 30)
		apply := func() float64 {
			s.User.Run(binary, "apply", "--yes", "deployment.yml")
			return 0
		}
		apply()
		return func() run { return measure(b, s.lab, apply) }
	}
	released, current := deployed(releasedBinary(b)), deployed(e2e.Binary(b))
	var before, now []run
	for range 9 {
		before = append(before, released())
		now = append(now, current())
	}
	old, ours := median(before), median(now)
	ratio := ours.seconds / old.seconds
	r.add("30 nodes, rerun", "a quarter less time than commit "+firstRelease, ratio <= 0.75,
		"%.3f s; that is %.2f times the %.3f s of commit %s", ours.seconds, ratio, old.seconds, firstRelease)
}
