package lxd_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
)

// cluster plays what the tests' real daemon cannot: several members, VMs, and the replies of newer
// servers. It shows what Drover sends there, not that a server takes it.
type cluster struct {
	sync.Mutex
	instances map[string]*api.Instance
	offline   string
	// failure is what the next operations end with.
	failure string
	writes  []string
}

func newCluster(t *testing.T) (*cluster, contract.Site) {
	c := &cluster{instances: map[string]*api.Instance{}}
	mux := http.NewServeMux()
	reply := func(w http.ResponseWriter, kind string, metadata any) {
		_ = json.NewEncoder(w).Encode(map[string]any{"type": kind, "metadata": metadata, "error": c.failure})
	}
	for path, text := range map[string]string{
		"": `{"auth": "trusted", "api_extensions": ["cloud_init", "instances_rebuild", "instance_boot_mode"],
			"environment": {"server_name": "one", "server_clustered": true}}`,
		"/projects": `[{"name": "default"}]`, "/storage-pools": `[{"name": "local", "driver": "zfs"}]`, "/operations": `{}`, "/networks": `[]`,
		"/images":                     `[{"fingerprint": "0123456789abcdef", "type": "virtual-machine", "aliases": [{"name": "vm"}]}]`,
		"/profiles":                   `[{"name": "default", "devices": {"root": {"type": "disk", "path": "/", "pool": "local"}}}]`,
		"/instances/{name}/snapshots": `[]`, "/storage-pools/local/volumes/custom": `[]`,
	} {
		mux.HandleFunc("GET /1.0"+path, func(w http.ResponseWriter, _ *http.Request) { reply(w, "sync", json.RawMessage(text)) })
	}
	mux.HandleFunc("GET /1.0/cluster/members", func(w http.ResponseWriter, _ *http.Request) {
		status := map[string]string{c.offline: "Offline"}
		reply(w, "sync", []api.Member{{Name: "one", Status: "Online"}, {Name: "two", Status: cmp.Or(status["two"], "Online")}})
	})
	mux.HandleFunc("GET /1.0/instances", func(w http.ResponseWriter, _ *http.Request) {
		all := slices.AppendSeq([]*api.Instance{}, maps.Values(c.instances))
		for i, inst := range all {
			if inst.Location == c.offline {
				all[i] = &api.Instance{Name: inst.Name, Status: "Error", Location: inst.Location}
			}
		}
		reply(w, "sync", all)
	})
	mux.HandleFunc("GET /1.0/instances/{name}", func(w http.ResponseWriter, r *http.Request) { reply(w, "sync", c.instances[r.PathValue("name")]) })
	mux.HandleFunc("GET /1.0/operations/1/wait", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, map[bool]string{true: "sync", false: "error"}[c.failure == ""], api.Operation{ID: "1", StatusCode: 200})
	})
	mux.HandleFunc("GET /1.0/operations/1", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, "sync", api.Operation{ID: "1", StatusCode: 400, Err: c.failure})
	})
	mux.HandleFunc("/1.0/instances/{name}/{action}", func(w http.ResponseWriter, r *http.Request) {
		c.writes = append(c.writes, r.PathValue("action")+" "+r.PathValue("name"))
		reply(w, "async", api.Operation{ID: "1", StatusCode: 103})
	})
	store := func(w http.ResponseWriter, r *http.Request) {
		inst := cmp.Or(c.instances[r.PathValue("name")], &api.Instance{Status: "Stopped", Location: r.FormValue("target")})
		if c.failure == "" {
			inst.Settings = api.Settings{}
			_ = json.NewDecoder(r.Body).Decode(inst)
			inst.ExpandedConfig, inst.ExpandedDevices, c.instances[inst.Name] = inst.Config, inst.Devices, inst
		}
		reply(w, "async", api.Operation{ID: "1", StatusCode: 103})
	}
	mux.HandleFunc("POST /1.0/instances", store)
	mux.HandleFunc("PUT /1.0/instances/{name}", store)

	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.Lock()
		defer c.Unlock()
		mux.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return c, contract.Site{T: t, Open: lxd.Open, Base: fmt.Sprintf(
		`{state: stopped, lxd: {socket: %s, config_dir: %s}, defaults: {template: vm}, sets: {vm: {count: 2}}}`, socket, t.TempDir())}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestVMsSpreadOverMembers(t *testing.T) {
	c, site := newCluster(t)
	site.Fails([]string{"boots by UEFI", "sets.vm.cpu_type: an LXD VM cannot honour"}, `sets: {vm: {firmware: bios, cpu_type: host}}`)
	site.Expect("create vm-0, create vm-1", `sets: {vm: {secure_boot: false, tpm: true, firmware: uefi}}`)
	first, second := c.instances["vm-0"], c.instances["vm-1"]
	equal(t, strings.Join([]string{first.Location, second.Location, first.Type, first.Config["boot.mode"], first.Devices["tpm"]["type"]}, " "),
		"one two virtual-machine uefi-nosecureboot tpm")
	site.Fails([]string{"sets.vm.lxd.type", "create it again"}, `sets: {vm: {lxd: {type: container}}}`)
}

func TestNothingIsCreatedWhileAMemberMayHoldANode(t *testing.T) {
	c, site := newCluster(t)
	site.Apply()
	c.offline = "two"
	site.Fails([]string{"vm-1 on two cannot be read"}, `sets: {vm: {count: 3, cores: 2}}`)
	equal(t, len(c.instances), 2)
	equal(t, c.instances["vm-0"].Config["limits.cpu"], "2")
}

func TestAnErrorInsideAWaitsReplyIsAFailure(t *testing.T) {
	c, site := newCluster(t)
	site.Apply()
	c.failure = "the pool is full"
	site.Fails([]string{"configure instance vm-0: the pool is full"}, `sets: {vm: {cores: 2}}`)
}
