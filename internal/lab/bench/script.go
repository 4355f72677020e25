// Package bench gives Drover and its peers the same work on one server. `make bench` runs it.
package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// Work is what each tool is to do: linked clones, each with its own cores, memory, user, address and disk size.
type Work struct {
	Host     string `json:"host"`
	Template int    `json:"template"`
	FirstID  int    `json:"first_id"`
	Count    int    `json:"nodes"`
	// Storage holds the template's disk. The bpg provider has to be told, or it moves each clone to local-lvm.
	Storage string `json:"storage"`
}

// Script is the least that does the work: it checks nothing, and keeps no record of what it owns.
type Script struct {
	Work
	Client     *http.Client
	URL, Token string
}

const (
	scriptWorkers = 6
	scriptPoll    = 240 * time.Millisecond // gives about as many calls as the script that was timed on Proxmox
	// memory is in MiB, and so little that any host has it free 30 times.
	memory = "64"
	// startTries bounds how often a task is asked for when a busy Proxmox fails to fork its worker.
	startTries = 5
)

func (s Script) call(ctx context.Context, method, path string, params url.Values, data any) error {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+"/api2/json"+path, strings.NewReader(params.Encode()))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "PVEAPIToken="+s.Token)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := s.Client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(&struct{ Data any }{data})
}

// start asks for a task. Where no worker came of it nothing has happened, so it asks again.
func (s Script) start(ctx context.Context, method, path string, params url.Values) (upid string, err error) {
	for range startTries {
		err = s.call(ctx, method, path, params, &upid)
		if err == nil || !strings.Contains(err.Error(), "got no worker upid") {
			break
		}
	}
	return upid, err
}

func (s Script) task(ctx context.Context, method, path string, params url.Values) error {
	var state struct{ ExitStatus string }
	upid, err := s.start(ctx, method, path, params)
	for err == nil && state.ExitStatus == "" {
		time.Sleep(scriptPoll)
		err = s.call(ctx, http.MethodGet, "/nodes/"+s.Host+"/tasks/"+upid+"/status", nil, &state)
	}
	if err == nil && state.ExitStatus != "OK" {
		err = errors.New(state.ExitStatus)
	}
	return err
}

func (s Script) vm(id int) string { return fmt.Sprintf("/nodes/%s/qemu/%d", s.Host, id) }

// each goes on after a failure, so that no task is left running and a clean-up removes all that it can.
func (s Script) each(ctx context.Context, workers int, do func(ctx context.Context, id int) error) error {
	var g errgroup.Group
	g.SetLimit(workers)
	for i := range s.Count {
		g.Go(func() error { return do(ctx, s.FirstID+i) })
	}
	return g.Wait()
}

// existing tells which of the work's ids are taken.
func (s Script) existing(ctx context.Context) (map[int]bool, error) {
	var list []struct{ VMID int }
	err := s.call(ctx, http.MethodGet, "/cluster/resources?type=vm", nil, &list)
	taken := map[int]bool{}
	for _, vm := range list {
		if vm.VMID >= s.FirstID && vm.VMID < s.FirstID+s.Count {
			taken[vm.VMID] = true
		}
	}
	return taken, err
}

func (s Script) name(id int) string { return fmt.Sprint("bench-", id-s.FirstID) }

func (s Script) clone(ctx context.Context, id int) error {
	return s.task(ctx, http.MethodPost, s.vm(s.Template)+"/clone", url.Values{"newid": {strconv.Itoa(id)}, "name": {s.name(id)}})
}

// Run does the work, or where a VM exists reads its config.
func (s Script) Run(ctx context.Context) error {
	taken, err := s.existing(ctx)
	if err != nil {
		return err
	}
	return s.each(ctx, scriptWorkers, func(ctx context.Context, id int) error {
		if taken[id] {
			return s.call(ctx, http.MethodGet, s.vm(id)+"/config", nil, nil)
		}
		if err := s.clone(ctx, id); err != nil {
			return err
		}
		err := s.call(ctx, http.MethodPut, s.vm(id)+"/config", url.Values{
			"cores": {"2"}, "memory": {memory}, "ciuser": {"ops"}, "ipconfig0": {s.address(id) + ",gw=192.0.2.1"},
		}, nil)
		if err != nil {
			return err
		}
		return s.task(ctx, http.MethodPut, s.vm(id)+"/resize", url.Values{"disk": {"scsi0"}, "size": {"8G"}})
	})
}

func (s Script) address(id int) string { return fmt.Sprintf("ip=192.0.2.%d/24", 10+id-s.FirstID) }

type config struct {
	Name, CIUser, IPConfig0, SCSI0 string
	Cores, Memory                  json.Number
}

// TemplateStorage names the storage of the template's disk.
func (s Script) TemplateStorage(ctx context.Context) (string, error) {
	var c config
	if err := s.call(ctx, http.MethodGet, s.vm(s.Template)+"/config", nil, &c); err != nil {
		return "", err
	}
	storage, _, found := strings.Cut(c.SCSI0, ":")
	if !found {
		return "", fmt.Errorf("template %d has no disk on scsi0", s.Template)
	}
	return storage, nil
}

// Verify fails unless the work has been done, by whichever tool.
func (s Script) Verify(ctx context.Context) error {
	return s.each(ctx, scriptWorkers, func(ctx context.Context, id int) error {
		var c config
		if err := s.call(ctx, http.MethodGet, s.vm(id)+"/config", nil, &c); err != nil {
			return err
		}
		if c.Name != s.name(id) || c.Cores != "2" || c.Memory != memory || c.CIUser != "ops" ||
			!strings.Contains(c.IPConfig0, s.address(id)) || !strings.Contains(c.SCSI0, "size=8G") {
			return fmt.Errorf("VM %d is not as asked: %+v", id, c)
		}
		return nil
	})
}

// Remove deletes the VMs that have both an id and the name of the work.
func (s Script) Remove(ctx context.Context) error {
	taken, err := s.existing(ctx)
	if err != nil {
		return err
	}
	return s.each(ctx, scriptWorkers, func(ctx context.Context, id int) error {
		if !taken[id] {
			return nil
		}
		var c config
		if err := s.call(ctx, http.MethodGet, s.vm(id)+"/config", nil, &c); err != nil || c.Name != s.name(id) {
			return err
		}
		return s.task(ctx, http.MethodDelete, s.vm(id), nil)
	})
}
