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
	"unicode"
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

// Config is a VM's configuration, each value as text.
type Config map[string]string

// UnmarshalJSON turns numbers into text.
func (c *Config) UnmarshalJSON(b []byte) error {
	var raw map[string]String
	if err := json.Unmarshal(b, &raw); err != nil {
		return err
	}
	*c = make(Config, len(raw))
	for k, v := range raw {
		(*c)[k] = string(v)
	}
	return nil
}

// Bool reads a flag; an absent one is false.
func (c Config) Bool(key string) bool { return IsTrue(c[key]) }

// Int reads a number, or gives fallback if there is none.
func (c Config) Int(key string, fallback int) int {
	if n, err := strconv.Atoi(c[key]); err == nil {
		return n
	}
	return fallback
}

// Props parses the property string under key.
func (c Config) Props(key string) Props { return ParseProps(c[key]) }

var driveKey = regexp.MustCompile(`^(ide|sata|scsi|virtio)\d+$`)

// Drives lists the keys of the disks and CD drives, sorted.
func (c Config) Drives() []string {
	var keys []string
	for k := range c {
		if driveKey.MatchString(k) {
			keys = append(keys, k)
		}
	}
	slices.Sort(keys)
	return keys
}

// Volume is the volume id in a drive's property string.
func (c Config) Volume(drive string) string {
	p := c.Props(drive)
	return p.Get("") + p.Get("file") + p.Get("volume") // three spellings of one field
}

// BootDisk is the key of the disk that the VM boots from, or "" if it has none.
func (c Config) BootDisk() string {
	order := append(strings.Split(c.Props("boot").Get("order"), ";"), c["bootdisk"])
	for _, k := range append(order, c.Drives()...) {
		if driveKey.MatchString(k) && c[k] != "" && c.Props(k).Get("media") != "cdrom" {
			return k
		}
	}
	return ""
}

// StorageOf is the storage in a volume id such as local:import/a.raw.
func StorageOf(volume string) string {
	storage, _, _ := strings.Cut(volume, ":")
	return storage
}

// Prop is one part of a property string. The part without a key has Key "".
type Prop struct{ Key, Value string }

// Props is a property string, such as "local:8,discard=on", in its order.
type Props []Prop

// ParseProps splits a property string.
func ParseProps(s string) Props {
	var props Props
	for part := range strings.SplitSeq(s, ",") {
		part = strings.TrimSpace(part)
		if part == "" {
			continue
		}
		key, value, keyed := strings.Cut(part, "=")
		if !keyed {
			key, value = "", key
		}
		props = append(props, Prop{key, value})
	}
	return props
}

// Get is the value under key, or "".
func (p Props) Get(key string) string {
	if i := p.index(key); i >= 0 {
		return p[i].Value
	}
	return ""
}

func (p Props) index(key string) int {
	return slices.IndexFunc(p, func(x Prop) bool { return x.Key == key })
}

// With returns a copy in which key has value; an empty value removes the key.
func (p Props) With(key, value string) Props {
	p = slices.Clone(p)
	switch i := p.index(key); {
	case i < 0 && value != "":
		return append(p, Prop{key, value})
	case i >= 0 && value == "":
		return slices.Delete(p, i, i+1)
	case i >= 0:
		p[i].Value = value
	}
	return p
}

var propKey = regexp.MustCompile(`^[A-Za-z0-9_.-]*$`)

// Format joins the parts, leaving out those with no value. The syntax has no escapes, so a value
// that would be read as further properties is refused.
func (p Props) Format() (string, error) {
	parts := make([]string, 0, len(p))
	for _, x := range p {
		switch {
		case x.Value == "":
		case !propKey.MatchString(x.Key):
			return "", fmt.Errorf("%q cannot be the name of a Proxmox property", x.Key)
		case strings.Contains(x.Value, ","), strings.ContainsFunc(x.Value, unicode.IsControl), x.Value != strings.TrimSpace(x.Value),
			x.Key == "" && strings.Contains(x.Value, "="):
			return "", fmt.Errorf("%q cannot be the value of a Proxmox property: remove its commas, equals signs, line breaks and outer spaces", x.Value)
		case x.Key == "":
			parts = append(parts, x.Value)
		default:
			parts = append(parts, x.Key+"="+x.Value)
		}
	}
	return strings.Join(parts, ","), nil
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
