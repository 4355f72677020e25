package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"

	"github.com/gorilla/websocket"
)

const (
	// maxFile bounds what a guest can make us read.
	maxFile  = 4 << 20
	maxLinks = 8
)

// ReadFile reads a small file in a guest, following links.
func (c *Client) ReadFile(ctx context.Context, instance, file string) (string, error) {
	for range maxLinks {
		response, err := c.send(ctx, http.MethodGet, with(Path("instances", instance, "files"), "path", file), nil, nil)
		if err != nil {
			return "", err
		}
		text, err := io.ReadAll(io.LimitReader(response.Body, maxFile))
		response.Body.Close()
		if err != nil || cmp.Or(response.Header.Get("X-LXD-type"), response.Header.Get("X-Incus-type")) != "symlink" {
			return string(text), err
		}
		if target := strings.TrimSpace(string(text)); path.IsAbs(target) {
			file = target
		} else {
			file = path.Join(path.Dir(file), target)
		}
	}
	return "", fmt.Errorf("%s: too many links", file)
}

// Exec runs a shell command as root in a guest, and returns its exit code. Any of the streams may be nil.
// The server kills the command if ctx ends first.
func (c *Client) Exec(ctx context.Context, instance, command string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	op, err := c.begin(ctx, "", http.MethodPost, Path("instances", instance, "exec"),
		map[string]any{"command": []string{"/bin/sh", "-c", command}, "wait-for-websocket": true})
	if err != nil {
		return 0, err
	}
	secrets, _ := op.Metadata["fds"].(map[string]any)
	dialer := websocket.Dialer{NetDialContext: c.transport.DialContext, Proxy: c.transport.Proxy, TLSClientConfig: c.transport.TLSClientConfig, HandshakeTimeout: connectTime}
	streams := map[string]*websocket.Conn{}
	for _, fd := range []string{"control", "0", "1", "2"} {
		link := c.url(Path("operations", op.ID, "websocket") + "?secret=" + url.QueryEscape(fmt.Sprint(secrets[fd])))
		conn, _, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(link, "http"), nil)
		if err != nil {
			return 0, fmt.Errorf("connecting to the command: %w", err)
		}
		defer conn.Close()
		conn.SetReadLimit(maxFile)
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		streams[fd] = conn
	}
	for _, fd := range []string{"control", "0"} {
		go func() { _ = receive(streams[fd], nil) }() // reading answers the server's pings
	}
	var output sync.WaitGroup
	var stdoutErr, stderrErr error
	output.Go(func() { stdoutErr = receive(streams["1"], stdout) })
	output.Go(func() { stderrErr = receive(streams["2"], stderr) })
	stdinErr := make(chan error, 1)
	go feed(streams["0"], stdin, stdinErr)

	// Newer servers take the codes 126 and 127 for a failure of their own, but still report them.
	op, err = c.wait(ctx, op)
	code, ended := op.Metadata["return"].(float64)
	if !ended || code < 0 {
		streams["1"].Close()
		streams["2"].Close()
		output.Wait()
		return 0, cmp.Or(err, errors.New("the command was cut off"))
	}
	output.Wait()
	select {
	case err = <-stdinErr:
	default:
		err = nil
	}
	return int(code), errors.Join(err, stdoutErr, stderrErr, ctx.Err())
}

// receive copies a stream, which ends with a text message or with its connection.
func receive(conn *websocket.Conn, to io.Writer) (err error) {
	for {
		kind, data, readErr := conn.ReadMessage()
		if readErr != nil || kind == websocket.TextMessage {
			return err
		}
		if to != nil && err == nil {
			_, err = to.Write(data)
		}
	}
}

// feed sends a command's input. A failure to read it is told before the command sees its end.
func feed(conn *websocket.Conn, from io.Reader, failed chan<- error) {
	chunk := make([]byte, 128<<10)
	for from != nil {
		n, err := from.Read(chunk)
		if n > 0 {
			if err := conn.WriteMessage(websocket.BinaryMessage, chunk[:n]); err != nil {
				return // the command has ended
			}
		}
		if err != nil {
			if err != io.EOF {
				failed <- err
			}
			break
		}
	}
	_ = conn.WriteMessage(websocket.TextMessage, nil)
}

// Tail keeps the end of a command's output.
type Tail struct{ text []byte }

func (t *Tail) Write(p []byte) (int, error) {
	t.text = append(t.text[max(0, len(t.text)-4096):], p...)
	return len(p), nil
}

func (t *Tail) String() string { return string(t.text) }
