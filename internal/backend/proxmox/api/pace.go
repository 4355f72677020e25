package api

import (
	"sync/atomic"
	"time"
)

const (
	firstGuess  = 40 * time.Millisecond
	longestPoll = 2 * time.Second
	// pollShare is how much each task that is awaited on a host delays the polls there. A crowded
	// host has other work while we wait, and each poll would take time from that.
	pollShare = 40 * time.Millisecond
)

// crowd counts the tasks that are being waited for on a host.
func (c *Client) crowd(host string) *atomic.Int64 {
	count, _ := c.crowds.LoadOrStore(host, new(atomic.Int64))
	return count.(*atomic.Int64)
}

// nextPoll is the pause before the next look at a task of some age. It aims at the moment when
// such tasks have lately ended. Past that, polls grow apart as the task ages.
func (c *Client) nextPoll(upid UPID, age time.Duration) time.Duration {
	others := c.crowd(upid.Host).Load() - 1
	expected := c.expected(upid.Type)
	crowding := min(time.Duration(others)*pollShare, 2*max(expected, age)) // a host that ends its tasks at once is not crowded
	return min(max(expected-age, age/3, crowding), longestPoll)
}

// expected is how long a task of this type is likely to take.
func (c *Client) expected(taskType string) time.Duration {
	if d, ok := c.pace.Load(taskType); ok {
		return d.(time.Duration)
	}
	return firstGuess
}

// learn moves the expectation towards the moment by which most such tasks have ended. This one was
// last seen running at ranFor, if at all, and was found ended at endedBy. A task that was over at
// the first poll shows only that the wait was long enough, so the wait shortens a little.
func (c *Client) learn(taskType string, ranFor, endedBy time.Duration) {
	next := min(c.expected(taskType), endedBy) * 15 / 16
	if ranFor > 0 {
		next = (ranFor + 3*endedBy) / 4
	}
	c.pace.Store(taskType, min(max(next, 2*time.Millisecond), longestPoll))
}
