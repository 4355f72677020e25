package api

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// Params are the parameters of a call. Booleans are sent as 0 and 1.
type Params map[string]any

func (p Params) wire() Params {
	out := make(Params, len(p))
	for k, v := range p {
		switch v {
		case true:
			v = 1
		case false:
			v = 0
		}
		out[k] = v
	}
	return out
}

func (p Params) query() string {
	if len(p) == 0 {
		return ""
	}
	q := url.Values{}
	for k, v := range p.wire() {
		q.Set(k, fmt.Sprint(v))
	}
	return "?" + q.Encode()
}

// Path joins segments into an API path, escaping each: Path("nodes", host, "storage", name).
func Path(segments ...any) string {
	var b strings.Builder
	for _, s := range segments {
		b.WriteString("/" + url.PathEscape(fmt.Sprint(s)))
	}
	return b.String()
}

// VM locates a virtual machine.
type VM struct {
	Host string
	ID   int
}

// Locate is the VM with an id in the form that marks have.
func Locate(host, id string) VM {
	number, _ := strconv.Atoi(id) // it was made from a number
	return VM{Host: host, ID: number}
}

// Path is the VM's API path, with segments appended: vm.Path("status", "start").
func (vm VM) Path(segments ...any) string {
	return Path("nodes", vm.Host, "qemu", vm.ID) + Path(segments...)
}

func (vm VM) String() string { return fmt.Sprintf("VM %d on %s", vm.ID, vm.Host) }

// hostOf is the host that serves path, or "" for a cluster-wide one.
func hostOf(path string) string {
	rest, ok := strings.CutPrefix(path, "/nodes/")
	if !ok {
		return ""
	}
	host, _, _ := strings.Cut(rest, "/")
	return host
}
