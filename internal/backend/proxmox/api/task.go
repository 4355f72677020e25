package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"
)

// UPID is a parsed task id.
type UPID struct{ Raw, Host, Type, ID, User string }

var upidForm = regexp.MustCompile(`^UPID:([a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?):[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:[0-9A-Fa-f]{8}:([^:\s/]+):([^:\s/]*):([^:\s/]+):$`)

// ParseUPID reads UPID:host:pid:pstart:start:type:id:user:.
func ParseUPID(s string) (UPID, error) {
	m := upidForm.FindStringSubmatch(s)
	if m == nil {
		return UPID{}, fmt.Errorf("%.100q is not a task id", s)
	}
	return UPID{Raw: s, Host: m[1], Type: m[2], ID: m[3], User: m[4]}, nil
}

// TaskResult is a task that succeeded.
type TaskResult struct {
	UPID UPID
	// Warnings are the warning lines of a task that ended with "WARNINGS: n".
	Warnings []string
}

// TaskOption adjusts how a task is run.
type TaskOption func(*taskOptions)

type taskOptions struct {
	storage  string
	deadline time.Duration
}

// OnStorage counts the task against a storage's limit. Give it for each task that allocates or frees a volume.
func OnStorage(host, storage string, shared bool) TaskOption {
	if shared {
		host = ""
	}
	return func(o *taskOptions) { o.storage = host + "/" + storage }
}

// Within replaces the default deadline of 30 minutes, which a full copy of a large disk may need.
func Within(d time.Duration) TaskOption { return func(o *taskOptions) { o.deadline = d } }

// Task sends a call that starts a task and waits for its end. A task that fails on a lock
// time-out has undone its work, and is started again.
func (c *Client) Task(ctx context.Context, method, path string, params Params, opts ...TaskOption) (TaskResult, error) {
	return c.runTask(ctx, method, path, params, opts, func(upid *string) error { return c.once(ctx, method, path, params, upid) })
}

func (c *Client) runTask(ctx context.Context, method, path string, params Params, opts []TaskOption, start func(upid *string) error) (TaskResult, error) {
	o := taskOptions{deadline: 30 * time.Minute}
	for _, opt := range opts {
		opt(&o)
	}
	needs := []*limit{c.limits.of(tasksPerHost, hostOf(path))}
	if o.storage != "" {
		// The storage comes first, so that tasks queueing for it hold none of the host's slots.
		needs = []*limit{c.limits.of(tasksPerStorage, o.storage), needs[0]}
	}
	var result TaskResult
	err := c.retry(ctx, func() (err error) {
		for _, l := range needs {
			release, stop := l.acquire(ctx)
			if stop != nil {
				return &Error{Method: method, Path: path, cause: stop}
			}
			defer func() { release(err) }()
		}
		var upid string
		if err := start(&upid); err != nil || upid == "" { // some routes answer null when they had nothing to do
			return err
		}
		result, err = c.Await(ctx, upid, o.deadline)
		if e, ok := errors.AsType[*Error](err); ok {
			e.Method, e.Path = method, path
			e.hide(c.conn.secrets(params))
		}
		return err
	}, worthRetrying)
	return result, err
}

// Await waits for a task on the host that runs it. Failed polls do not end the wait.
func (c *Client) Await(ctx context.Context, id string, deadline time.Duration) (TaskResult, error) {
	failure := &Error{Method: "await", Path: "task", Task: id, mayHaveRun: true}
	upid, err := ParseUPID(id)
	if err != nil {
		failure.cause = err
		return TaskResult{}, failure
	}
	began := time.Now()
	expected := c.expected(upid.Type)
	lastAnswer := began
	crowd := c.crowd(upid.Host)
	crowd.Add(1)
	defer crowd.Add(-1)
	for polls, pause := 1, expected; ; polls, pause = polls+1, nextPoll(time.Since(began), crowd.Load()) {
		if failure.cause = Sleep(ctx, pause); failure.cause != nil {
			return TaskResult{}, failure
		}
		var s struct{ Status, ExitStatus string }
		err := c.once(ctx, http.MethodGet, Path("nodes", upid.Host, "tasks", id, "status"), nil, &s)
		if err == nil {
			lastAnswer = time.Now()
		}
		switch {
		case err == nil && s.Status == "stopped":
			c.learn(upid.Type, expected, time.Since(began), polls)
			return c.outcome(ctx, upid, s.ExitStatus, failure)
		case time.Since(began) > deadline:
			failure.Message = fmt.Sprintf("waited %s for %s on %s", deadline, upid.Type, upid.Host)
			failure.cause = ErrTaskDeadline
			return TaskResult{}, failure
		case time.Since(lastAnswer) > 600*c.FirstRetry:
			failure.Message = fmt.Sprintf("lost sight of %s on %s: %v", upid.Type, upid.Host, err)
			return TaskResult{}, failure
		}
	}
}

func (c *Client) outcome(ctx context.Context, upid UPID, exit string, failure *Error) (TaskResult, error) {
	result := TaskResult{UPID: upid}
	if exit == "OK" {
		return result, nil
	}
	if !strings.HasPrefix(exit, "WARNINGS") {
		failure.Message, failure.mayHaveRun = exit, taskKilled.MatchString(exit)
		return result, failure
	}
	var log []struct{ T String }
	if c.Get(ctx, Path("nodes", upid.Host, "tasks", upid.Raw, "log"), Params{"limit": 500}, &log) == nil {
		for _, line := range log {
			if text, ok := strings.CutPrefix(string(line.T), "WARN: "); ok {
				result.Warnings = append(result.Warnings, text)
			}
		}
	}
	if result.Warnings == nil {
		result.Warnings = []string{fmt.Sprintf("task %s ended with %s", upid.Raw, exit)}
	}
	return result, nil
}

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

// learn moves the first poll towards the moment at which such tasks end. A task that was over by
// then shows only that the wait was long enough, so the wait shortens.
func (c *Client) learn(taskType string, expected, took time.Duration, polls int) {
	next := expected * 7 / 8
	if polls > 1 {
		next = (expected + took*9/10) / 2
	}
	c.pace.Store(taskType, min(max(next, 2*time.Millisecond), time.Second))
}
