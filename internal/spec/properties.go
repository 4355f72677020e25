package spec

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Properties are further options of a disk or a NIC. No key or value holds a character that could
// end it inside a Proxmox property string. A flag is "1" or "0", as Proxmox writes it.
type Properties map[string]string

var (
	propertyKey   = pattern(`[a-z][a-z0-9_-]{0,63}`, "use small letters, digits, '_' and '-'")
	propertyValue = pattern(`[A-Za-z0-9_.:;/@%+-]{1,255}`, "use letters, digits and _ . : ; / @ % + -, and give each option a key of its own")
)

func (p *Properties) decodeValue(v any) error {
	entries, ok := v.(map[string]any)
	if !ok {
		return errors.New("write a map of names to values")
	}
	*p = Properties{}
	for _, given := range slices.Sorted(maps.Keys(entries)) {
		key, err := propertyKey(given)
		if err != nil {
			return fmt.Errorf("in the key %.60q, %w", given, err)
		}
		if unset(entries[given]) {
			continue
		}
		value, err := propertyValue(propertyText(entries[given]))
		if err != nil {
			return fmt.Errorf("in the value of %s, %w", key, err)
		}
		(*p)[key] = value
	}
	return nil
}

func propertyText(v any) string {
	text, _ := scalarText(v)
	switch text {
	case "true", "True":
		return "1"
	case "false", "False":
		return "0"
	}
	return text
}
