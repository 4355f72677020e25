package api

import (
	"cmp"
	"strings"
)

// Identity is who the client acts as: USER@REALM, or USER@REALM!ID for a token.
func (c *Client) Identity() string {
	id, _, _ := strings.Cut(c.conn.token, "=")
	return cmp.Or(id, c.conn.user)
}

// Verifies reports whether the server's certificate is checked, by its authority or by a pin.
func (c *Client) Verifies() bool {
	return !c.conn.tls.InsecureSkipVerify || c.conn.tls.VerifyConnection != nil
}
