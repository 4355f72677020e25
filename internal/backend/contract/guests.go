package contract

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// tradedNetworks puts `networks` in another order. The guest keeps its addresses until it is replaced,
// so its NICs must stay plugged in where they are.
func tradedNetworks(s Site, p Platform) {
	if p.TwoNetworks == [2]string{} {
		s.T.Skip("this platform's test has only one network")
	}
	const edge = `{wait: none, sets: {edge: {count: 1, networks: [{%s}, {%s}]}}}`
	front := p.TwoNetworks[0] + ", subnet: 198.51.100.0/24"
	back := p.TwoNetworks[1] + ", subnet: 203.0.113.0/24"
	s.Expect("create edge-0", fmt.Sprintf(edge, front, back))
	links := s.Machine("edge-0").Hardware.Links
	if len(links) != 2 || reflect.DeepEqual(links[0], links[1]) {
		s.T.Fatalf("want NICs on two networks, got %+v", links)
	}
	p.harmless(s, func() {
		s.Expect("pending update edge-0, pending replace edge-0", fmt.Sprintf(edge, back, front))
	})
	if now := s.Machine("edge-0").Hardware.Links; !reflect.DeepEqual(links, now) {
		s.T.Errorf("its NICs were on %+v, and are on %+v", links, now)
	}
	s.Expect("remove edge-0", absent)
}

// rudeGuests is a platform whose guests all give the same answer.
type rudeGuests struct {
	backend.Backend
	answer backend.Guest
}

func (r rudeGuests) Probe(context.Context, *backend.Machine) (backend.Guest, error) {
	return r.answer, nil
}

func guestText(s Site, p Platform) {
	answer := backend.Guest{
		Addresses: []netip.Addr{netip.MustParseAddr("2001:db8::1%{{ 6*7 }}\n*,x"), netip.MustParseAddr("198.51.100.7")},
		Warnings:  []string{"\x1b[2Jrude" + strings.Repeat("!", 1<<20)},
	}
	s.Open = func(ctx context.Context, d *spec.Deployment) (backend.Backend, error) {
		b, err := p.Open(ctx, d)
		return rudeGuests{b, answer}, err
	}
	const leased = `{wait: cloud-init, sets: {edge: {count: 1, networks: [{subnet: null, offset: null, gateway: null, dhcp: true}]}}}`
	result := s.succeeded("the creation", s.Try(context.Background(), apply.Options{}, leased))
	if got := ByName(result)["edge-0"].Addresses; !slices.Equal(got, []string{"198.51.100.7"}) {
		s.T.Errorf("its addresses are %q", got)
	}
	Warns(s.T, result, "rude")
	if warnings := strings.Join(result.Warnings, ""); strings.Contains(warnings, "\x1b") || len(warnings) > 5000 {
		s.T.Errorf("the warnings have %d bytes: %.100q", len(warnings), warnings)
	}
	s.Open = p.Open
	s.Expect("remove edge-0", absent)
}
