package api

import (
	"context"
	"time"
)

const (
	firstGuess  = 40 * time.Millisecond
	longestPoll = 2 * time.Second
)

// awaitTurn holds back the polls of a task while an older one of its kind runs on its host. It does so for
// no longer than the longest pause, as that may be a long copy.
func (c *Client) awaitTurn(ctx context.Context, upid UPID) (done func()) {
	ctx, cancel := context.WithTimeout(ctx, longestPoll)
	defer cancel()
	release, err := c.limits.of(watchedPerKind, upid.Host+"/"+upid.Type).acquire(ctx)
	if err != nil {
		return func() {}
	}
	return func() { release(nil) }
}

// nextPoll is the pause before the next look at a task of some age. It aims at the moment when
// such tasks have lately ended. Past that, polls grow apart the longer the task has been watched.
func (c *Client) nextPoll(upid UPID, age, watched time.Duration) time.Duration {
	expected := c.expected(upid.Type)
	return min(max(expected-age, watched/2, expected/4), longestPoll)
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
