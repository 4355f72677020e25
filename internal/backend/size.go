package backend

import (
	"fmt"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// extent is the most by which a storage rounds a volume up.
const extent = 4 * units.MiB

// CannotShrink is the remedy for a size below that of a disk, or of what the disk is made from.
const CannotShrink = "a disk cannot shrink; raise the size"

// Shrinks reports whether a declared size is below that of a disk, by more than its storage may have rounded it up.
// A size of 0 is not declared.
func Shrinks(have, want int64) bool { return want != 0 && have-want >= extent }

// CheckSize refuses the size at a path if it is too small for what the disk is made from, such as "the template".
func CheckSize(path string, want int64, source string, sourceSize int64) spec.Faults {
	if !Shrinks(sourceSize, want) {
		return nil
	}
	problem := fmt.Sprintf("%s is less than %s's %s", spec.Size(want), source, spec.Size(sourceSize))
	return spec.Faults{{Path: path, Problem: problem, Remedy: CannotShrink}}
}
