//go:build e2e

package harvestertest

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
)

// Hook sees each of the product's calls. write is "METHOD PATH", or "" for a call that changes
// nothing. The hook passes the call on by serve, which returns the status. To answer in the server's
// place, it returns a status other than 0.
type Hook func(write string, serve func() int) (status int)

// SetHook holds until the test ends.
func (c *Cluster) SetHook(hook Hook) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hook = hook
}

// Writes returns the product's writes since the last call.
func (c *Cluster) Writes() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	writes := c.writes
	c.writes = nil
	return writes
}

// Upload returns the data that was sent for an image.
func (c *Cluster) Upload(id string) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.uploads[id]
}

// front stands where Harvester's own server does: before the API server, with the upload action.
func (c *Cluster) front(config *rest.Config) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(config.Host)))
	proxy.Transport = must(rest.TransportFor(rest.AnonymousClientConfig(config)))
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	api := http.NewServeMux()
	api.Handle("/", proxy)
	api.HandleFunc("POST /v1/harvester/harvesterhci.io.virtualmachineimages/{namespace}/{name}", c.upload)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == admitPath {
			c.admit(w, r)
			return
		}
		var write string
		c.mu.Lock()
		hook := c.hook
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
			write = r.Method + " " + r.URL.Path
			c.writes = append(c.writes, write)
			defer c.kick()
		}
		c.mu.Unlock()
		lax := r.URL.Query().Get("fieldValidation") != "Strict"
		if lax && write != "" && r.Method != http.MethodDelete && !r.URL.Query().Has("action") {
			http.Error(w, "this server takes only writes with strict field validation", http.StatusBadRequest)
			return
		}
		if hook == nil {
			api.ServeHTTP(w, r)
			return
		}
		reply := httptest.NewRecorder()
		if status := hook(write, func() int { api.ServeHTTP(reply, r); return reply.Code }); status != 0 {
			http.Error(w, http.StatusText(status), status)
			return
		}
		for name, values := range reply.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	})
}

func (c *Cluster) upload(w http.ResponseWriter, r *http.Request) {
	id := kube.ID(r.PathValue("namespace"), r.PathValue("name"))
	image, _ := c.client.Get(r.Context(), kube.Image, id)
	var data []byte
	if file, _, err := r.FormFile("chunk"); err == nil {
		data, _ = io.ReadAll(file)
	}
	switch query := r.URL.Query(); {
	case r.Header.Get("Authorization") != "Bearer "+adminToken:
		http.Error(w, "unauthorized", http.StatusUnauthorized)
	case query.Get("action") != "upload" || image.Text("spec.sourceType") != "upload" || !image.Is("Initialized"):
		http.Error(w, "the image offers no such action", http.StatusBadRequest)
	case query.Get("size") != fmt.Sprint(len(data)):
		http.Error(w, fmt.Sprintf("upload failed: the chunk has %d bytes", len(data)), http.StatusInternalServerError)
	default:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.uploads[id] = data
	}
}
