package api

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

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

// Card reads a NIC's model and MAC, from "virtio=MAC" or "model=virtio,macaddr=MAC".
func (p Props) Card() (model, mac string) {
	for _, prop := range p {
		if _, err := net.ParseMAC(prop.Value); err == nil && prop.Key != "macaddr" {
			return prop.Key, prop.Value
		}
	}
	return p.Get("model") + p.Get(""), p.Get("macaddr")
}
