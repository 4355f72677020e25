// Package api is Drover's one low-level Proxmox VE client. It adds to go-proxmox what unattended,
// parallel use needs: failover, safe retries, awaited tasks and limits that yield to a busy cluster.
// A Client is safe for concurrent use.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	proxmox "github.com/luthermonson/go-proxmox"
)

const (
	// callTimeout outlasts the 30 s after which Proxmox's own proxy answers 596.
	callTimeout = 45 * time.Second
	maxTries    = 10
)

// Params are the parameters of a call. Booleans are sent as 0 and 1.
type Params map[string]any

// Client talks to one cluster, through any of its addresses.
type Client struct {
	conn    connection
	http    *http.Client
	current atomic.Int64 // index of the address that answered last
	login   login
	limits  limits
	pace    sync.Map // task type -> time.Duration that it is expected to take
	crowds  sync.Map // host -> *atomic.Int64
	version Version

	// FirstRetry is the pause before the first retry; later ones grow from it. Set it before use.
	FirstRetry time.Duration
}

// Get reads path into out, and retries while the failure may pass.
func (c *Client) Get(ctx context.Context, path string, params Params, out any) error {
	return c.call(ctx, http.MethodGet, path, params, out)
}

// Put sends a synchronous write. Like Post and Delete it is sent again only if it certainly did
// not run; otherwise MayHaveRun tells. out may be nil.
func (c *Client) Put(ctx context.Context, path string, params Params, out any) error {
	return c.call(ctx, http.MethodPut, path, params, out)
}

// Post sends a write; see Put. Use Task for a call that starts one.
func (c *Client) Post(ctx context.Context, path string, params Params, out any) error {
	return c.call(ctx, http.MethodPost, path, params, out)
}

// Delete sends a write; see Put.
func (c *Client) Delete(ctx context.Context, path string, params Params, out any) error {
	return c.call(ctx, http.MethodDelete, path, params, out)
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func (c *Client) call(ctx context.Context, method, path string, params Params, out any) error {
	return c.retry(ctx, func() error { return c.once(ctx, method, path, params, out) }, worthRetrying)
}

// once makes a single attempt, within the host's limit of calls in flight.
func (c *Client) once(ctx context.Context, method, path string, params Params, out any) error {
	release, err := c.limits.of(callsPerHost, hostOf(path)).acquire(ctx)
	if err != nil {
		return &Error{Method: method, Path: path, cause: err}
	}
	defer release(nil)
	return c.send(ctx, method, path, params, out)
}

func (c *Client) send(ctx context.Context, method, path string, params Params, out any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.exchange(ctx, method, path, params, func(ctx context.Context, px *proxmox.Client) error {
		if method == http.MethodGet || method == http.MethodDelete {
			return px.Req(ctx, method, path+params.query(), nil, out)
		}
		body, err := json.Marshal(params.wire())
		if err != nil {
			return err
		}
		return px.Req(ctx, method, path, body, out)
	})
}

// exchange runs send against the current address, with credentials, and classifies its failure.
func (c *Client) exchange(ctx context.Context, method, path string, params Params, send func(context.Context, *proxmox.Client) error) error {
	ticket, err := c.ticket(ctx, path)
	if err != nil {
		return err
	}
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	at := c.current.Load()
	// go-proxmox's own sessions race and its uploads ignore the context, so each exchange gets a
	// fresh (and cheap) go-proxmox client whose interceptor supplies both.
	px := proxmox.NewClient(c.conn.urls[at], proxmox.WithHTTPClient(c.http), proxmox.WithUserAgent("drover"),
		proxmox.WithRequestInterceptor(func(r *http.Request) error {
			*r = *r.WithContext(ctx)
			c.authorize(r.Header, ticket)
			return nil
		}))
	if err = send(ctx, px); err == nil {
		return nil
	}
	e := newError(method, path, err, connected.Load())
	e.hide(c.conn.secrets(params))
	switch {
	case e.Status == 0 && !errors.Is(ctx.Err(), context.Canceled):
		c.current.CompareAndSwap(at, (at+1)%int64(len(c.conn.urls)))
	case e.Status == http.StatusUnauthorized && ticket != nil:
		c.login.forget(ticket)
		e.ticketRefused = true
	}
	return e
}

// retry repeats try, with growing and jittered pauses, while again accepts its error.
func (c *Client) retry(ctx context.Context, try func() error, again func(error) bool) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: c.FirstRetry, RandomizationFactor: 0.5, Multiplier: 1.7, MaxInterval: 40 * c.FirstRetry}
	pauses.Reset()
	for n := 1; ; n++ {
		err := try()
		if err == nil || n == maxTries || !again(err) {
			return err
		}
		if stop := Sleep(ctx, pauses.NextBackOff()); stop != nil {
			return fmt.Errorf("%w (%w)", err, stop)
		}
	}
}

// Ensure makes a write take effect once. Whenever send fails in a way that may have run, done is
// asked whether it did, and only if not is it sent again. A refusal of the second send is looked
// into too, as the first may have landed in between.
func (c *Client) Ensure(ctx context.Context, send func() error, done func() (bool, error)) error {
	unsure, blind := false, false
	return c.retry(ctx, func() error {
		err := send()
		unsure = unsure || MayHaveRun(err)
		if err == nil || !unsure || Sleep(ctx, c.FirstRetry) != nil {
			return err
		}
		ran, lookErr := done()
		if blind = lookErr != nil; blind {
			return fmt.Errorf("%w; checking whether it ran: %w", err, lookErr)
		}
		if ran {
			return nil
		}
		return err
	}, func(err error) bool { return !blind && MayHaveRun(err) && !errors.Is(err, ErrTaskDeadline) })
}

// Sleep pauses for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return ctx.Err()
	}
}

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
