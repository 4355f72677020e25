package spec

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// Secret is text that must reach no log, diff, result or mark. Convert it to a string to use it.
type Secret string

func (Secret) String() string { return "[secret]" }

// GoString hides the secret from %#v too.
func (s Secret) GoString() string { return s.String() }

// MiB is a size in bytes whose bare numbers are MiB.
type MiB int64

// GiB is a size in bytes whose bare numbers are GiB.
type GiB int64

// UnmarshalText reads "2048" or "2GiB".
func (m *MiB) UnmarshalText(text []byte) error {
	n, err := parseSize(string(text), "MiB")
	*m = MiB(n)
	return err
}

// UnmarshalText reads "50" or "50GiB".
func (g *GiB) UnmarshalText(text []byte) error {
	n, err := parseSize(string(text), "GiB")
	*g = GiB(n)
	return err
}

// parseSize reads every unit as binary, as hypervisors do: 8G, 8GB and 8GiB are one size.
func parseSize(text, bare string) (int64, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += bare
	}
	n, err := units.RAMInBytes(text)
	if err != nil || n < 0 || n > units.PiB {
		return 0, fmt.Errorf("write a size such as 8GiB or 512MiB; a bare number is %s", bare)
	}
	return (n + units.MiB - 1) / units.MiB * units.MiB, nil
}

// Size writes a number of bytes for people.
func Size[T ~int64](bytes T) string { return units.BytesSize(float64(bytes)) }

// Duration is a length of time whose bare numbers are seconds.
type Duration time.Duration

// UnmarshalText reads "90" or "1m30s".
func (d *Duration) UnmarshalText(text []byte) error {
	var delay Delay
	if err := delay.UnmarshalText(text); err != nil || delay == 0 {
		return errNotATime
	}
	*d = Duration(delay)
	return nil
}

// Or is d, or fallback when d was not declared.
func (d Duration) Or(fallback time.Duration) time.Duration {
	if d == 0 {
		return fallback
	}
	return time.Duration(d)
}

var errNotATime = errors.New("write a time such as 90s, 10m or 1h30m")

// Delay is a Duration that may be zero.
type Delay time.Duration

// UnmarshalText reads "0", "90" or "1m30s".
func (d *Delay) UnmarshalText(text []byte) error {
	s := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		s += "s"
	}
	v, err := time.ParseDuration(s)
	if err != nil || v < 0 {
		return errNotATime
	}
	*d = Delay(v)
	return nil
}

// Mode is a file mode in octal, such as "0644".
type Mode string

// decodeValue reads text as octal. A number is what YAML made of an unquoted 0644, so one that
// reads as well in decimal is refused.
func (m *Mode) decodeValue(v any) error {
	text, _ := scalarText(v)
	_, isText := v.(string)
	base := 10
	most := uint64(0o777)
	if isText {
		base = 8
		most = 0o7777
		text = strings.TrimPrefix(text, "0o")
	}
	n, err := strconv.ParseUint(text, base, 32)
	ambiguous := !isText && slices.Contains([]uint64{400, 440, 444, 500}, n)
	if err != nil || n > most || ambiguous {
		return errors.New(`write the mode in octal and in quotes, such as "0644"`)
	}
	*m = Mode(fmt.Sprintf("%04o", n))
	return nil
}

// scalarText is the text of a string, number or flag.
func scalarText(v any) (string, bool) {
	switch v := v.(type) {
	case map[string]any, []any, nil:
		return "", false
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	default:
		return fmt.Sprint(v), true
	}
}

// asBool takes the spellings that Ansible takes.
func asBool(v any) (value, ok bool) {
	text, _ := scalarText(v)
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "y", "t", "1":
		return true, true
	case "false", "no", "off", "n", "f", "0":
		return false, true
	}
	return false, false
}

func asInt(v any) (int64, bool) {
	text, _ := scalarText(v)
	f, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
}

// asList takes a lone value as a list of one. With words, "a,b" and "a b" are lists of two.
func asList(v any, words bool) []any {
	if list, ok := v.([]any); ok {
		return list
	}
	text, ok := v.(string)
	if !ok || !words {
		return []any{v}
	}
	list := []any{}
	for _, word := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		list = append(list, word)
	}
	return list
}
