// Package lan is the network of real guests, wholly in user space: a switch,
// and on it a router that answers at the first address of every subnet.
package lan

import (
	"encoding/binary"
	"io"
	"net"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

// Options say what guests can reach besides each other.
type Options struct {
	Serve    string // a folder, served over HTTP by the router
	Internet bool
}

// Network is a running network.
type Network struct {
	// Proxy is the loopback address of a SOCKS5 proxy that leads to the guests.
	Proxy string

	options Options
	leases  guest.Leases
	router  *router
	web     *handover // nil without a folder to serve
	closers []io.Closer

	mu    sync.Mutex
	ports map[*port]bool
}

// port is where one NIC is plugged in.
type port struct {
	segment string
	mac     tcpip.LinkAddress
	out     chan []byte
}

// New starts a network. Close it when done.
func New(o Options) (*Network, error) {
	n := &Network{options: o, ports: map[*port]bool{}}
	var err error
	if n.router, err = newRouter(func(frame []byte) { n.deliver(nil, frame) }, n.accept); err != nil {
		return nil, err
	}
	if err := n.startServices(); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// Close stops the router and the proxy.
func (n *Network) Close() {
	for _, c := range n.closers {
		_ = c.Close()
	}
	n.router.close()
}

// Plug carries a NIC's frames until conn ends. Each frame follows its length
// in four bytes, as in QEMU's socket back end.
func (n *Network) Plug(conn net.Conn, nic guest.NIC) {
	mac, _ := net.ParseMAC(nic.MAC)
	p := &port{segment: nic.Segment, mac: tcpip.LinkAddress(mac), out: make(chan []byte, 1024)}
	n.mu.Lock()
	n.ports[p] = true
	n.mu.Unlock()
	go func() {
		for frame := range p.out {
			_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		}
	}()
	for {
		frame, err := readFrame(conn)
		if err != nil {
			break
		}
		if !nic.Down && len(frame) >= header.EthernetMinimumSize {
			n.receive(p, frame)
		}
	}
	_ = conn.Close()
	n.mu.Lock()
	delete(n.ports, p)
	close(p.out)
	n.mu.Unlock()
	n.router.forgetNeighbours() // a replacement may take the address
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, min(size, 1<<17))
	_, err := io.ReadFull(r, frame)
	return frame, err
}

func (n *Network) receive(from *port, frame header.Ethernet) {
	if frame.DestinationAddress() != routerMAC {
		n.deliver(from, frame)
	}
	if to := frame.DestinationAddress(); to != routerMAC && header.IsValidUnicastEthernetAddress(to) {
		return
	}
	if !n.answerUDP(frame) {
		n.router.receive(frame)
	}
}

// deliver passes a frame to the NICs of its sender's segment. The router, a nil sender, is on all segments.
func (n *Network) deliver(from *port, frame header.Ethernet) {
	to := frame.DestinationAddress()
	n.mu.Lock()
	defer n.mu.Unlock()
	for p := range n.ports {
		otherSegment := from != nil && p.segment != from.segment
		forAnother := to != p.mac && header.IsValidUnicastEthernetAddress(to)
		if p == from || otherSegment || forAnother {
			continue
		}
		select {
		case p.out <- frame:
		default: // a guest that does not read loses frames
		}
	}
}
