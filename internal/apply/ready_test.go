package apply_test

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
)

func addresses(texts ...string) []netip.Addr {
	var all []netip.Addr
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func TestAGuestsTextStaysText(t *testing.T) {
	s := newSite(t)
	s.cloud.Templates["base"].Guest = backend.Guest{
		Addresses: addresses("2001:db8::1%{{ 6*7 }}\n*,x", "fe80::1", "198.51.100.7"),
		Warnings:  slices.Repeat([]string{"\x1b]0;owned\a\u202e" + strings.Repeat("x", 1<<16)}, 100),
	}
	result := s.Apply(`{defaults: {networks: [{bridge: lan}]}, sets: {web: {count: 1}}}`)
	text, _ := json.Marshal(result)
	if got := result.Nodes[0].Addresses; !slices.Equal(got, []string{"198.51.100.7"}) {
		t.Errorf("the addresses are %q", got)
	}
	if len(text) > 1<<14 || strings.ContainsAny(strings.Join(result.Warnings, ""), "\x1b\a\u202e") {
		t.Errorf("the result has %d bytes: %.300q", len(text), result.Warnings)
	}
}

func TestANodeIsReadyOnlyWithEachKindOfAddress(t *testing.T) {
	const both = `{timeout: 1s, defaults: {networks: [{bridge: lan, ipv6: slaac}]}, sets: {web: {count: 1}}}`
	for waitsFor, reported := range map[string][]netip.Addr{
		"an IPv4 address by DHCP":          addresses("2001:db8::7"),
		"an IPv6 address from the network": addresses("198.51.100.7"),
	} {
		t.Run(waitsFor, func(t *testing.T) {
			s := newSite(t)
			s.cloud.Templates["base"].Guest = backend.Guest{Addresses: reported}
			s.Fails([]string{"timed out", waitsFor}, both)
		})
	}
}

func TestWaitRunningReportsASLAACAddress(t *testing.T) {
	const slaac = `{wait: running, sets: {web: {count: 1, networks: [{ipv6: slaac}]}}}`
	s := newSite(t)
	s.cloud.Templates["base"].Guest = backend.Guest{Addresses: addresses("2001:db8::7")}
	s.Apply(slaac)
	if got := contract.ByName(s.Apply(slaac))["web-0"].Addresses; !slices.Equal(got, []string{"192.0.2.10", "2001:db8::7"}) {
		t.Errorf("the addresses are %q", got)
	}
}

func TestASetHasItsOwnWait(t *testing.T) {
	s := newSite(t)
	s.cloud.Templates["base"].Guest = backend.Guest{Waiting: "an agent that it does not have"}
	s.Apply(`sets: {talos: {count: 1, wait: running}}`)
	s.Fails([]string{"timed out after 1s", "an agent that it does not have"}, `sets: {web: {count: 1, timeout: 1s}}`)
}
