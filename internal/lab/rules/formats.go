package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// format accepts what the pattern matches. A %s in the complaint is the value.
func format(pattern, complaint string) Rule {
	re := whole(pattern)
	return Rule{Type: "string", Format: func(value string) error {
		if re.MatchString(value) {
			return nil
		}
		return errors.New(strings.ReplaceAll(complaint, "%s", value))
	}}
}

// ListOf applies a rule's format to each item of a list.
func ListOf(item Rule) Rule {
	return Rule{Type: "string", Format: func(value string) error {
		for _, word := range List(value) {
			if err := item.Format(word); err != nil {
				return err
			}
		}
		return nil
	}}
}

// ArrayOf applies a rule to each item of an array.
func ArrayOf(item Rule) Rule {
	return Rule{Type: "array", Format: func(value string) error {
		for text := range strings.SplitSeq(value, "\x00") {
			if err := item.check("item", text, 9); err != nil {
				return err
			}
		}
		return nil
	}}
}

// ip accepts an address of one family, with or without a prefix length, or one of some words.
func ip(family int, prefixed bool, what string, words ...string) Rule {
	return Rule{Type: "string", Format: func(value string) error {
		addr, err := netip.ParseAddr(value)
		if prefixed {
			var prefix netip.Prefix
			prefix, err = netip.ParsePrefix(value)
			addr = prefix.Addr()
		}
		ofTheFamily := err == nil && addr.Is4() == (family == 4)
		if ofTheFamily || slices.Contains(words, value) {
			return nil
		}
		return fmt.Errorf("value does not look like a valid %s", what)
	}}
}

const (
	label     = `[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?`
	storageID = `(?i)[a-z][a-z0-9_.-]*[a-z0-9]`
)

// Proxmox's named formats.
var (
	DNSName  = format(label+`(\.`+label+`)*`, "value does not look like a valid DNS name")
	Node     = format(label, "value does not look like a valid node name")
	Storage  = format(storageID, "storage ID '%s' contains illegal characters")
	Pool     = format(`[\w.-]+(/[\w.-]+){0,2}`, "pool name '%s' contains invalid characters")
	ConfigID = format(`(?i)[a-z][a-z0-9_-]+`, "invalid configuration ID '%s'")
	Content  = format(`images|rootdir|vztmpl|iso|backup|snippets|import|none`, "invalid content type '%s'")
	HAID     = format(`((vm|ct):)?[1-9]\d{2,8}`, "value does not look like a valid ha resource id")
	VMID     = Rule{Type: "integer", Format: format(`[1-9]\d{2,8}`, "value does not look like a valid VM ID").Format}.In(100, 999999999)

	volumeID   = format(storageID+`:.+`, "unable to parse volume ID '%s'")
	volume     = format(`none|cdrom|/.*|`+storageID+`:.+`, "unable to parse volume ID '%s'")
	diskSize   = format(`\d+(\.\d+)?[KMGT]?(iB)?`, "value does not look like a valid disk size")
	urlencoded = format(`[-%a-zA-Z0-9_.!~*'()]*`, "invalid urlencoded string: %s")
	tag        = format(`(?i)[a-z0-9_][a-z0-9_+.-]*`, "invalid characters in tag")
	bridge     = format(`[-_.\w]+`, "invalid bridge id '%s'")
	address    = format(`[0-9a-fA-F:.]+|`+label+`(\.`+label+`)*`, "value does not look like a valid address: %s")
	bootDevice = format(`(ide|sata|scsi|virtio|net|usb|hostpci)\d+`, "invalid boot device '%s'")
	macAddress = format(`(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}`, "value does not look like a valid unicast MAC address")
)

// Bytes reads a size such as 512M.
func Bytes(size string) int64 {
	size = strings.TrimSuffix(size, "iB")
	digits := strings.TrimRight(size, "KMGT")
	n, _ := strconv.ParseFloat(digits, 64)
	if digits != size {
		n *= float64(int64(1) << (10 * (1 + strings.IndexByte("KMGT", size[len(digits)]))))
	}
	return int64(n)
}

// Size writes bytes in the largest unit that divides them.
func Size(bytes int64) string {
	unit := ""
	for _, next := range []string{"K", "M", "G", "T"} {
		if bytes == 0 || bytes%1024 != 0 {
			break
		}
		bytes, unit = bytes/1024, next
	}
	return strconv.FormatInt(bytes, 10) + unit
}
