package lan

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

const (
	routerMAC = tcpip.LinkAddress("\x02\x00\x00\x00\x00\x01")
	routerNIC = 1
)

// router is a TCP/IP stack that may speak from any address.
type router struct {
	stack *stack.Stack
	link  *channel.Endpoint
	stop  context.CancelFunc
}

// routerFor returns the router's address as a guest sees it: the first of its /24 or /64.
func routerFor(addr netip.Addr) netip.Addr {
	if guest.DHCPRouter.Contains(addr) {
		return guest.DHCPRouter.Addr()
	}
	subnet, _ := addr.Prefix(map[bool]int{true: 24, false: 64}[addr.Is4()])
	return subnet.Addr().Next()
}

func isRouter(addr netip.Addr) bool { return addr == routerFor(addr) }

func toAddr(a tcpip.Address) netip.Addr {
	addr, _ := netip.AddrFromSlice(a.AsSlice())
	return addr
}

// newRouter sends frames through send. accept returns what is to serve a guest's connection, or nil to refuse it.
func newRouter(send func([]byte), accept func(netip.AddrPort) func(net.Conn)) (*router, error) {
	r := &router{link: channel.New(1024, 1500+header.EthernetMinimumSize, routerMAC)}
	r.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{arp.NewProtocol, ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	r.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(r.stack, 0, 256, func(request *tcp.ForwarderRequest) {
		serve := accept(netip.AddrPortFrom(toAddr(request.ID().LocalAddress), request.ID().LocalPort))
		if serve == nil {
			request.Complete(true)
			return
		}
		var queue waiter.Queue
		endpoint, err := request.CreateEndpoint(&queue)
		request.Complete(err != nil)
		if err == nil {
			serve(gonet.NewTCPConn(&queue, endpoint))
		}
	}).HandlePacket)
	for _, err := range []tcpip.Error{
		r.stack.CreateNIC(routerNIC, ethernet.New(r.link)), r.stack.SetPromiscuousMode(routerNIC, true), r.stack.SetSpoofing(routerNIC, true),
	} {
		if err != nil {
			return nil, errors.New(err.String())
		}
	}
	r.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: routerNIC}, {Destination: header.IPv6EmptySubnet, NIC: routerNIC}})

	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	go func() {
		for packet := r.link.ReadContext(ctx); packet != nil; packet = r.link.ReadContext(ctx) {
			content := packet.ToBuffer()
			send(content.Flatten())
			content.Release()
			packet.DecRef()
		}
	}()
	return r, nil
}

func (r *router) close() {
	r.stop()
	r.stack.Close()
}

func (r *router) forgetNeighbours() {
	_ = r.stack.ClearNeighbors(routerNIC, ipv4.ProtocolNumber)
	_ = r.stack.ClearNeighbors(routerNIC, ipv6.ProtocolNumber)
}

func (r *router) receive(frame header.Ethernet) {
	if !meantForRouter(frame) {
		return
	}
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
	r.link.InjectInbound(frame.Type(), packet)
	packet.DecRef()
}

// meantForRouter keeps the stack from claiming, or answering pings for, addresses that are not the router's.
func meantForRouter(frame header.Ethernet) bool {
	body := frame[header.EthernetMinimumSize:]
	switch frame.Type() {
	case arp.ProtocolNumber:
		question := header.ARP(body)
		return question.IsValid() && (question.Op() == header.ARPReply || isRouter(netip.AddrFrom4([4]byte(question.ProtocolAddressTarget()))))
	case ipv4.ProtocolNumber:
		ip := header.IPv4(body)
		return ip.IsValid(len(body)) && (ip.TransportProtocol() == tcp.ProtocolNumber || isRouter(toAddr(ip.DestinationAddress())))
	case ipv6.ProtocolNumber:
		ip := header.IPv6(body)
		if !ip.IsValid(len(body)) {
			return false
		}
		if icmp := header.ICMPv6(ip.Payload()); ip.TransportProtocol() == header.ICMPv6ProtocolNumber &&
			len(icmp) >= header.ICMPv6NeighborSolicitMinimumSize && icmp.Type() == header.ICMPv6NeighborSolicit {
			return isRouter(toAddr(header.NDPNeighborSolicit(icmp.MessageBody()).TargetAddress()))
		}
		return ip.TransportProtocol() == tcp.ProtocolNumber || isRouter(toAddr(ip.DestinationAddress()))
	}
	return false
}

// dial connects to a guest.
func (r *router) dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	protocol := ipv6.ProtocolNumber
	if to.Addr().Is4() {
		protocol = ipv4.ProtocolNumber
	}
	from := tcpip.AddrFromSlice(routerFor(to.Addr()).AsSlice())
	// Asking for a neighbour takes a real address. Adding it twice fails, harmlessly.
	_ = r.stack.AddProtocolAddress(routerNIC, tcpip.ProtocolAddress{Protocol: protocol, AddressWithPrefix: from.WithPrefix()}, stack.AddressProperties{})
	return gonet.DialTCPWithBind(ctx, r.stack, tcpip.FullAddress{Addr: from},
		tcpip.FullAddress{Addr: tcpip.AddrFromSlice(to.Addr().AsSlice()), Port: to.Port()}, protocol)
}
