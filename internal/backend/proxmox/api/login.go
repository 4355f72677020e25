package api

import (
	"context"
	"net/http"
	"sync"
	"time"
)

const (
	ticketPath = "/access/ticket"
	// ticketLife is half of the two hours that Proxmox grants, so that no call carries a dying ticket.
	ticketLife = time.Hour
)

type ticket struct {
	Cookie  string `json:"ticket"`
	CSRF    string `json:"CSRFPreventionToken"`
	NeedTFA Bool   `json:"NeedTFA"`
	issued  time.Time
}

// login holds the ticket of a password login.
type login struct {
	mu     sync.Mutex
	ticket *ticket
}

// forget drops a refused ticket, unless another call has replaced it already.
func (l *login) forget(t *ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ticket == t {
		l.ticket = nil
	}
}

// ticket returns a live ticket for a call to path, or nil if it needs none. Parallel callers share one login.
func (c *Client) ticket(ctx context.Context, path string) (*ticket, error) {
	if c.conn.token != "" || path == ticketPath {
		return nil, nil
	}
	c.login.mu.Lock()
	defer c.login.mu.Unlock()
	if t := c.login.ticket; t != nil && time.Since(t.issued) < ticketLife {
		return t, nil
	}
	t := &ticket{issued: time.Now()}
	if err := c.send(ctx, http.MethodPost, ticketPath, Params{"username": c.conn.user, "password": c.conn.password}, t); err != nil {
		return nil, err
	}
	if t.NeedTFA {
		return nil, &Error{Method: http.MethodPost, Path: ticketPath, Status: http.StatusUnauthorized, Message: "this user needs a second factor"}
	}
	c.login.ticket = t
	return t, nil
}

func (c *Client) authorize(h http.Header, t *ticket) {
	switch {
	case c.conn.token != "":
		h.Set("Authorization", "PVEAPIToken="+c.conn.token)
	case t != nil:
		h.Set("Cookie", "PVEAuthCookie="+t.Cookie)
		h.Set("CSRFPreventionToken", t.CSRF)
	}
}
