package lan

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/armon/go-socks5"
)

// startServices opens the proxy and, if there is a folder to serve, its web server.
func (n *Network) startServices() error {
	proxy, err := socks5.New(&socks5.Config{Dial: n.router.dial, Resolver: noNames{}, Logger: log.New(io.Discard, "", 0)})
	if err != nil {
		return err
	}
	if n.Proxy, err = n.listen(proxy.Serve); err != nil || n.options.Serve == "" {
		return err
	}
	server := &http.Server{Handler: http.FileServer(http.Dir(n.options.Serve)), ReadHeaderTimeout: time.Minute}
	n.web = &handover{conns: make(chan net.Conn), closed: make(chan struct{})}
	n.closers = append(n.closers, server)
	go func() { _ = server.Serve(n.web) }()
	return nil
}

func (n *Network) listen(serve func(net.Listener) error) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	n.closers = append(n.closers, listener)
	go func() { _ = serve(listener) }()
	return listener.Addr().String(), nil
}

// noNames keeps the proxy from asking the host's resolver. Some clients send an address as a name.
type noNames struct{}

func (noNames) Resolve(ctx context.Context, name string) (context.Context, net.IP, error) {
	if ip := net.ParseIP(name); ip != nil {
		return ctx, ip, nil
	}
	return ctx, nil, errors.New("guests are reached by address")
}

// accept decides where a guest's connection leads.
func (n *Network) accept(to netip.AddrPort) func(net.Conn) {
	switch {
	case n.web != nil && isRouter(to.Addr()) && to.Port() == 80:
		return n.web.take
	case !n.options.Internet || !to.Addr().IsGlobalUnicast(): // never the host's loopback, nor a metadata service
		return nil
	}
	outside, err := net.DialTimeout("tcp", to.String(), 15*time.Second)
	if err != nil {
		return nil
	}
	return func(inside net.Conn) {
		defer outside.Close()
		defer inside.Close()
		go func() {
			_, _ = io.Copy(outside, inside)
			_ = outside.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(inside, outside)
	}
}

// handover is a listener for connections that the router has accepted.
type handover struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (h *handover) take(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		_ = conn.Close()
	}
}

func (h *handover) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handover) Close() error { close(h.closed); return nil }
func (*handover) Addr() net.Addr { return &net.TCPAddr{Port: 80} }
