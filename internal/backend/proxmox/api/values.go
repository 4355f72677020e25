package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Proxmox does not check its replies against its schema: one field may come as a number, a
// string or not at all. These three types take each form.
type (
	// String is a reply's text, number or flag, as text.
	String string
	// Int is a reply's whole number.
	Int int64
	// Bool is a reply's flag.
	Bool bool
)

// UnmarshalJSON keeps anything but a string as it was written.
func (s *String) UnmarshalJSON(b []byte) error {
	if bytes.HasPrefix(b, []byte(`"`)) || string(b) == "null" {
		return json.Unmarshal(b, (*string)(s))
	}
	*s = String(b)
	return nil
}

// UnmarshalJSON reads 5, 5.0 and "5".
func (n *Int) UnmarshalJSON(b []byte) error {
	var f float64
	if s := bytes.Trim(b, `"`); len(s) > 0 {
		if err := json.Unmarshal(s, &f); err != nil {
			return err
		}
	}
	*n = Int(f)
	return nil
}

// UnmarshalJSON reads 1, "1" and true.
func (v *Bool) UnmarshalJSON(b []byte) error {
	*v = Bool(IsTrue(strings.Trim(string(b), `"`)))
	return nil
}

// IsTrue reads a flag in any of Proxmox's spellings.
func IsTrue(s string) bool {
	return slices.Contains([]string{"1", "true", "on", "yes"}, strings.ToLower(s))
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?)([KMGT]?)$`)

// ParseSize reads a disk's size property, such as 368K or 10G, as bytes.
func ParseSize(s string) (int64, error) {
	if m := sizeForm.FindStringSubmatch(s); m != nil {
		n, err := strconv.ParseFloat(m[1], 64)
		if m[2] != "" {
			n = math.Ldexp(n, 10*(1+strings.Index("KMGT", m[2])))
		}
		if err == nil && n < math.MaxInt64 {
			return int64(n), nil
		}
	}
	return 0, fmt.Errorf("%q is not a Proxmox disk size", s)
}

// FormatSize writes bytes for a resize call, rounded up to whole KiB.
func FormatSize(bytes int64) string {
	n, unit := (bytes+1023)/1024, 0
	for ; n > 0 && n%1024 == 0 && unit < 3; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%d%c", n, "KMGT"[unit])
}

// SplitList reads a list, such as that of a VM's tags, with each separator that Proxmox takes.
func SplitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(";, ", r) })
}
