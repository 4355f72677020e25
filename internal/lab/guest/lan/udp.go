package lan

import (
	"context"
	"net"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/dns/dnsmessage"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

// answerUDP serves DHCP, and DNS at whichever address a guest asks. It reports whether the frame was for either.
func (n *Network) answerUDP(frame header.Ethernet) bool {
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	if frame.Type() != header.IPv4ProtocolNumber || !ip.IsValid(len(ip)) ||
		ip.TransportProtocol() != header.UDPProtocolNumber || len(ip.Payload()) < header.UDPMinimumSize {
		return false
	}
	udp := header.UDP(ip.Payload())
	reply := func(from, to tcpip.Address, payload []byte) {
		if payload != nil {
			n.deliver(nil, udpFrame(frame.SourceAddress(),
				tcpip.FullAddress{Addr: from, Port: udp.DestinationPort()}, tcpip.FullAddress{Addr: to, Port: udp.SourcePort()}, payload))
		}
	}
	switch udp.DestinationPort() {
	case dhcpv4.ServerPort:
		reply(tcpip.AddrFrom4(guest.DHCPRouter.Addr().As4()), header.IPv4Broadcast, n.lease(udp.Payload()))
	case 53:
		go func() { reply(ip.DestinationAddress(), ip.SourceAddress(), n.resolve(udp.Payload())) }()
	default:
		return false
	}
	return true
}

func udpFrame(mac tcpip.LinkAddress, from, to tcpip.FullAddress, payload []byte) []byte {
	frame := append(make([]byte, header.EthernetMinimumSize+header.IPv4MinimumSize+header.UDPMinimumSize), payload...)
	header.Ethernet(frame).Encode(&header.EthernetFields{SrcAddr: routerMAC, DstAddr: mac, Type: header.IPv4ProtocolNumber})
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	ip.Encode(&header.IPv4Fields{TotalLength: uint16(len(ip)), TTL: 64, Protocol: uint8(header.UDPProtocolNumber), SrcAddr: from.Addr, DstAddr: to.Addr})
	ip.SetChecksum(^ip.CalculateChecksum())
	header.UDP(ip.Payload()).Encode(&header.UDPFields{SrcPort: from.Port, DstPort: to.Port, Length: uint16(len(ip.Payload()))})
	return frame
}

func (n *Network) lease(message []byte) []byte {
	request, err := dhcpv4.FromBytes(message)
	if err != nil {
		return nil
	}
	router := net.IP(guest.DHCPRouter.Addr().AsSlice())
	address := net.IP(n.leases.For(request.ClientHWAddr.String()).AsSlice())
	kind := dhcpv4.MessageTypeAck
	switch wanted := request.RequestedIPAddress(); {
	case request.MessageType() == dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case request.MessageType() != dhcpv4.MessageTypeRequest:
		return nil
	case wanted != nil && !wanted.Equal(address):
		kind = dhcpv4.MessageTypeNak
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(address),
		dhcpv4.WithNetmask(net.CIDRMask(guest.DHCPRouter.Bits(), 32)), dhcpv4.WithRouter(router), dhcpv4.WithDNS(router),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router)), dhcpv4.WithLeaseTime(24*60*60))
	if err != nil {
		return nil
	}
	return reply.ToBytes()
}

// resolve knows IPv4 addresses only. Without the internet no name exists, and a guest is told so at once.
func (n *Network) resolve(query []byte) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	m.Response = true
	m.RecursionAvailable = true
	m.RCode = dnsmessage.RCodeNameError
	m.Additionals = nil
	if n.options.Internet {
		question := m.Questions[0]
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", question.Name.String())
		for _, addr := range found[:min(len(found), 8)] {
			m.RCode = dnsmessage.RCodeSuccess
			if question.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 60}, Body: &dnsmessage.AResource{A: addr.As4()},
				})
			}
		}
	}
	answer, _ := m.Pack()
	return answer
}
