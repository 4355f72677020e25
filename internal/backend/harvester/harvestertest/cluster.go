//go:build e2e

// Package harvestertest is a stand-in for Harvester: a real kube-apiserver, etcd and garbage
// collector on loopback with the upstream CRDs or minimal ones of our own, and small copies of what Harvester's controllers
// and webhooks do. No guest boots.
package harvestertest

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// What a new cluster has.
const (
	DefaultClass = "harvester-longhorn"
	// Template is an image, and Network a VM network on mgmt. Both are in harvester-public.
	Template = "cloud"
	Network  = "vlan1"
)

const patience = 3 * time.Minute

// Cluster is the running stand-in.
type Cluster struct {
	// Kubeconfig is the administrator's. TenantKubeconfig is that of the user "tenant", who has no role.
	Kubeconfig, TenantKubeconfig string

	dir   string
	stops []func()
	// client and dynamic bypass the front, so that only the product's calls are counted and cut.
	client  *kube.Client
	dynamic dynamic.Interface
	kicks   chan struct{}

	mu      sync.Mutex
	hook    Hook
	writes  []string
	uploads map[string][]byte
}

var shared struct {
	sync.Once
	*Cluster
	ready bool
}

// Start returns this process's cluster, and starts it on first use. Tests share it, so they must not
// run in parallel. Call Stop from TestMain.
func Start(t testing.TB) *Cluster {
	t.Helper()
	var lacking error
	for _, program := range programs {
		_, err := exec.LookPath(program)
		lacking = errors.Join(lacking, err)
	}
	if lacking != nil && os.Getenv("CI") != "true" {
		t.Skip(lacking)
	} else if lacking != nil {
		t.Fatal(lacking)
	}
	shared.Do(func() {
		shared.Cluster = &Cluster{dir: must(os.MkdirTemp("", "harvester")), kicks: make(chan struct{}, 1), uploads: map[string][]byte{}}
		shared.start(t)
		shared.ready = true
	})
	if !shared.ready {
		t.Fatal("the cluster did not start")
	}
	t.Cleanup(func() { shared.SetHook(nil) })
	return shared.Cluster
}

// Stop ends the cluster, if one was started.
func Stop() {
	if c := shared.Cluster; c != nil {
		for _, stop := range slices.Backward(c.stops) {
			stop()
		}
		_ = os.RemoveAll(c.dir)
	}
}

// KindOf describes a kind that the product has no use for.
func KindOf(apiVersion, name string) kube.Kind {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(apiVersion, name))
	return kube.Kind{GroupVersionResource: resource, Name: name, Noun: name}
}

func (c *Cluster) start(t testing.TB) {
	ctx, cancel := context.WithCancel(context.Background())
	c.stops = append(c.stops, cancel)
	url, caFile := c.launchAPI()
	var direct string
	c.Eventually(t, "the API server", func() error {
		ca, err := os.ReadFile(caFile)
		if err != nil {
			return err
		}
		direct = c.kubeconfig("direct", url, ca, adminToken)
		c.client, err = kube.Open(spec.Harvester{Kubeconfig: direct})
		if err != nil {
			return err
		}
		// This role is among the last things that the server sets up.
		return c.exists(ctx, KindOf("rbac.authorization.k8s.io/v1", "ClusterRoleBinding"), "system:basic-user")
	})
	config := must(clientcmd.BuildConfigFromFlags("", direct))
	config.QPS = -1
	c.dynamic = must(dynamic.NewForConfig(config))
	for _, crd := range definitions() {
		c.Create(t, CRD, crd)
	}
	for _, k := range append(kinds, kube.Backup) {
		c.Eventually(t, k.Resource, func() error { _, err := c.client.List(ctx, k, ""); return err })
	}
	c.launchCollector(direct)

	front := httptest.NewTLSServer(c.front(config))
	c.stops = append(c.stops, func() { front.CloseClientConnections(); _ = front.Listener.Close() })
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	c.Kubeconfig = c.kubeconfig("admin", front.URL, ca, adminToken)
	c.TenantKubeconfig = c.kubeconfig("tenant", front.URL, ca, tenantToken)
	c.Create(t, webhookKind, webhook(front.URL+admitPath, ca))
	go c.control(ctx)
	c.install(t)
}

// install adds what a Harvester has from the start, and an image and a network that somebody made by hand.
func (c *Cluster) install(t testing.TB) {
	c.Create(t, kube.Namespace, kube.Namespace.New("harvester-public", nil))
	for _, name := range []string{"host1", "host2"} {
		c.Create(t, kube.Host, kube.Host.New(name, nil))
	}
	c.Create(t, kube.StorageClass, kube.StorageClass.New(DefaultClass, kube.Object{
		"provisioner": "driver.longhorn.io", "allowVolumeExpansion": true, "parameters": kube.Object{"numberOfReplicas": "3", "migratable": "true"},
		"metadata.annotations": kube.Object{"storageclass.kubernetes.io/is-default-class": "true"},
	}))
	c.Create(t, kube.ClusterNetwork, kube.ClusterNetwork.New("mgmt", nil))
	c.AddNetwork(t, "harvester-public/"+Network)
	c.Eventually(t, "the webhook", func() error { // the server takes a moment to call a new one
		probe := kube.Key.New("default/probe", kube.Object{"spec.publicKey": "junk"})
		made, err := c.client.Create(t.Context(), kube.Key, probe)
		if err == nil {
			return errors.Join(errors.New("junk was accepted"), c.client.Delete(t.Context(), kube.Key, made, patience))
		}
		return nil
	})
	c.Create(t, kube.Image, kube.Image.New("harvester-public/image-x7k2p", kube.Object{
		"spec": kube.Object{"displayName": Template, "sourceType": "download", "url": "https://images.invalid/cloud.qcow2"},
	}))
	c.Eventually(t, "the image", func() error {
		if !c.Get(t, kube.Image, "harvester-public/image-x7k2p").Is("Imported") {
			return errors.New("it is not imported")
		}
		return nil
	})
	// Deleting a volume takes the controller manager.
	c.Create(t, kube.Volume, kube.Volume.New("default/probe", kube.Object{"spec.accessModes": []string{"ReadWriteMany"}, "spec.resources.requests.storage": "1Gi"}))
	c.Delete(t, kube.Volume, "default/probe")
}

// AddNetwork makes a VM network on mgmt.
func (c *Cluster) AddNetwork(t testing.TB, id string) {
	t.Helper()
	c.Create(t, kube.Network, kube.Network.New(id, kube.Object{
		"metadata.labels": kube.Object{clusterNetworkKey: "mgmt"},
		"spec.config":     `{"cniVersion":"0.3.1","type":"bridge","bridge":"mgmt-br","promiscMode":true,"vlan":1,"ipam":{}}`,
	}))
}

// Snapshot takes a snapshot of a VM with all its volumes, and returns its id.
func (c *Cluster) Snapshot(t testing.TB, vmID string) string {
	t.Helper()
	vm := c.Get(t, kube.VM, vmID)
	var parts []kube.Object
	for _, volume := range vm.List("spec.template.spec.volumes") {
		if claim := volume.Text("persistentVolumeClaim.claimName"); claim != "" {
			parts = append(parts, kube.Object{"persistentVolumeClaim": kube.Object{"metadata": kube.Object{"name": claim}}})
		}
	}
	id := vmID + "-snapshot"
	c.Create(t, kube.Backup, kube.Backup.New(id, kube.Object{"spec.type": "snapshot", "spec.source.name": vm.Name(), "status.volumeBackups": parts}))
	return id
}

func (c *Cluster) exists(ctx context.Context, k kube.Kind, id string) error {
	o, err := c.client.Get(ctx, k, id)
	if o == nil {
		return errors.Join(err, errors.New(k.Title(id)+" does not exist"))
	}
	return nil
}

// Eventually repeats try until it succeeds.
func (c *Cluster) Eventually(t testing.TB, what string, try func() error) {
	t.Helper()
	err := kube.Await(t.Context(), patience, func(context.Context) (string, error) {
		if err := try(); err != nil {
			return fmt.Sprintf("%s: %v", what, err), nil
		}
		return "", nil
	})
	if err != nil {
		for _, program := range programs {
			log, _ := os.ReadFile(filepath.Join(c.dir, program+".log"))
			t.Logf("%s: %s", program, log[max(0, len(log)-2000):])
		}
		t.Fatal(err)
	}
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Get reads an object, or gives nil.
func (c *Cluster) Get(t testing.TB, k kube.Kind, id string) kube.Object {
	t.Helper()
	o, err := c.client.Get(context.Background(), k, id)
	ok(t, err)
	return o
}

// List reads all objects of a kind.
func (c *Cluster) List(t testing.TB, k kube.Kind) []kube.Object {
	t.Helper()
	all, err := c.client.List(context.Background(), k, "")
	ok(t, err)
	return all
}

// Create makes an object, as a person would.
func (c *Cluster) Create(t testing.TB, k kube.Kind, o kube.Object) {
	t.Helper()
	_, err := c.client.Create(context.Background(), k, o)
	ok(t, err)
}

// Change edits an object.
func (c *Cluster) Change(t testing.TB, k kube.Kind, id string, edit func(kube.Object)) {
	t.Helper()
	_, err := c.client.Change(context.Background(), k, c.Get(t, k, id), func(o kube.Object) error { edit(o); return nil })
	ok(t, err)
}

// Delete deletes an object, if it exists, and waits until it is gone.
func (c *Cluster) Delete(t testing.TB, k kube.Kind, id string) {
	t.Helper()
	if o := c.Get(t, k, id); o != nil {
		ok(t, c.client.Delete(context.Background(), k, o, patience))
	}
}

// Inventory names every object that a run could leave behind.
func (c *Cluster) Inventory(t testing.TB) (titles []string) {
	t.Helper()
	for _, k := range kinds {
		for _, o := range c.List(t, k) {
			titles = append(titles, k.Title(o.ID()))
		}
	}
	return slices.Sorted(slices.Values(titles))
}

// Unchanged fails the test unless the cluster comes to hold just what an earlier Inventory listed.
func (c *Cluster) Unchanged(t testing.TB, before []string) {
	t.Helper()
	var now []string
	// After a kill, the garbage collector may still be at work.
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		now = c.Inventory(t)
		if slices.Equal(before, now) {
			return
		}
	}
	t.Fatalf("the cluster had\n%s\nand has\n%s", strings.Join(before, "\n"), strings.Join(now, "\n"))
}
