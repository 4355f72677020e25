package api

import (
	"sync/atomic"
	"time"
)

// crowd counts the tasks that are being waited for on a host.
func (c *Client) crowd(host string) *atomic.Int64 {
	count, _ := c.crowds.LoadOrStore(host, new(atomic.Int64))
	return count.(*atomic.Int64)
}

// nextPoll spaces polls out as a task ages, and as more tasks share its host: each poll takes time from them.
func nextPoll(age time.Duration, crowd int64) time.Duration {
	return min(max(age/4, time.Duration(crowd)*20*time.Millisecond), 2*time.Second)
}

// expected is how long to wait before the first poll of a task of this type.
func (c *Client) expected(taskType string) time.Duration {
	if d, ok := c.pace.Load(taskType); ok {
		return d.(time.Duration)
	}
	return 40 * time.Millisecond
}

// learn moves the first poll towards the moment by which most such tasks have ended. This one was
// last seen running at ranFor, if at all, and was found ended at endedBy. A task that was over at
// the first poll shows only that the wait was long enough, so the wait shortens a little.
func (c *Client) learn(taskType string, ranFor, endedBy time.Duration) {
	expected := c.expected(taskType)
	next := min(expected, endedBy) * 15 / 16
	if ranFor > 0 {
		next = (expected + (ranFor+endedBy)/2) / 2
	}
	c.pace.Store(taskType, min(max(next, 2*time.Millisecond), time.Second))
}
