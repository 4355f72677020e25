package qemu

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

type arguments = map[string]any

// channel speaks the JSON protocol of QEMU's monitor and of its guest agent. Replies are
// matched by id, since an agent that has just started answers all that it was ever asked.
type channel struct {
	conn    net.Conn
	lastID  atomic.Int64
	waiting sync.Map // id -> chan reply
	closed  chan struct{}
}

type reply struct {
	ID     int64
	Return json.RawMessage
	Error  *struct{ Desc string }
}

func newChannel(conn net.Conn) *channel {
	c := &channel{conn: conn, closed: make(chan struct{})}
	go func() {
		defer close(c.closed)
		lines := bufio.NewScanner(conn)
		lines.Buffer(nil, 64<<20)
		for lines.Scan() {
			var r reply
			if json.Unmarshal(lines.Bytes(), &r) != nil {
				continue
			}
			if caller, ok := c.waiting.LoadAndDelete(r.ID); ok {
				caller.(chan reply) <- r
			}
		}
	}()
	return c
}

func (c *channel) call(command string, args arguments, result any, timeout time.Duration) error {
	id := c.lastID.Add(1)
	answer := make(chan reply, 1)
	c.waiting.Store(id, answer)
	defer c.waiting.Delete(id)
	request := arguments{"execute": command, "id": id}
	if args != nil {
		request["arguments"] = args
	}
	_ = c.conn.SetWriteDeadline(time.Now().Add(timeout))
	if json.NewEncoder(c.conn).Encode(request) != nil {
		return guest.ErrTimeout
	}
	select {
	case r := <-answer:
		if r.Error != nil {
			return errors.New(r.Error.Desc)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(r.Return, result)
	case <-c.closed:
		return guest.ErrNoAgent
	case <-time.After(timeout):
		return guest.ErrTimeout
	}
}
