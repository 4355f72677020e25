//go:build e2e

package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/pve"
)

var (
	server   = flag.String("server", "", "the URL of a Proxmox to use instead of the lab, with PROXMOX_TOKEN and PROXMOX_CA_FILE")
	host     = flag.String("host", "", "with -server: the host of the template")
	template = flag.String("template", "", "with -server: the id of a template with a cloud-init drive, and a disk of under 8 GiB on scsi0")
	firstID  = flag.String("first-id", "", "with -server: the first of 30 free VM ids")
	provider = flag.String("bpg", "", "the binary of the bpg provider, for OpenTofu")
)

const (
	bareScript = "bare script"
	droverCLI  = "drover apply"
	bpg        = "bpg provider"
	droverPlay = "Drover playbook"
	loops      = "proxmox_kvm loops"
)

// run is what one command cost.
type run struct {
	seconds, megabytes float64
	reads, writes      int
}

type results struct {
	first, again            map[string]run // of 30 nodes, by tool
	seeded                  run
	floor                   float64
	thousand, thousandAgain run
	planned, rendered       map[int]run // by the number of nodes
	load                    float64     // the highest load average at the start of a part
}

// BenchmarkTargets writes docs/performance.md, unless -bench picks only some of its parts.
func BenchmarkTargets(b *testing.B) {
	r := &results{first: map[string]run{}, again: map[string]run{}, planned: map[int]run{}, rendered: map[int]run{}}
	missing := 0
	part := func(name string, measure func(*testing.B)) {
		missing++
		b.Run(name, func(b *testing.B) {
			r.load = max(r.load, loadAverage())
			measure(b)
			missing--
		})
	}
	for _, tool := range []string{bareScript, droverCLI, bpg, droverPlay, loops} {
		if tool != bpg || *provider != "" {
			part(tool, func(b *testing.B) { r.compare(b, tool) })
		}
	}
	if *server == "" {
		part("105 nodes", r.seeds)
		part("1000 nodes", r.manyHosts)
		part("10000 nodes", r.scaling)
	}
	if missing == 0 {
		r.publish(b)
	}
}

func loadAverage() (load float64) {
	text, _ := os.ReadFile("/proc/loadavg")
	_, _ = fmt.Sscan(string(text), &load)
	return load
}

// measure times some work. It counts calls only on a lab.
func measure(b *testing.B, l *labtest.Lab, work func() (megabytes float64)) (r run) {
	if l != nil {
		l.Refresh()
		l.ForgetRequests()
	}
	began := time.Now()
	r.megabytes = work()
	r.seconds = time.Since(began).Seconds()
	if l != nil {
		r.writes = len(l.Writes())
		r.reads = len(l.Requests()) - r.writes
		b.Log(byRoute(l.Requests()))
	}
	b.Logf("%s, %.0f MB", r, r.megabytes)
	return r
}

var particulars = regexp.MustCompile(`^/nodes/[^/]+|/(\d+|UPID:[^/]+)|local(-lvm)?:.*`)

// byRoute shows where the calls go.
func byRoute(requests []labtest.Request) map[string]int {
	counts := map[string]int{}
	for _, r := range requests {
		counts[r.Method+" "+particulars.ReplaceAllString(r.Path, "")]++
	}
	return counts
}

func drover(b *testing.B, u *e2e.User, l *labtest.Lab, args ...string) run {
	return measure(b, l, func() (kilobytes float64) {
		// A child of this process would be charged with the lab's memory too.
		u.Run("/usr/bin/time", append([]string{"-o", "peak", "-f", "%M", "drover"}, args...)...)
		_, err := fmt.Sscan(u.Read("peak"), &kilobytes)
		check(b, err)
		return kilobytes * 1024 / 1e6
	})
}

func (r *results) compare(b *testing.B, tool string) {
	var s *site
	if *server == "" {
		s = labSite(b, e2e.Installed(b), "measured", 30)
	} else {
		s = serverSite(b)
	}
	s.Write("tofurc", fmt.Sprintf("provider_installation {\n  dev_overrides {\n    \"bpg/proxmox\" = %q\n  }\n}\n", filepath.Dir(*provider)))
	do := map[string]func(){
		bareScript: func() { check(b, s.Script.Run(b.Context())) },
		droverCLI:  func() { s.User.Run("drover", "apply", "--yes", "deployment.yml") },
		bpg:        func() { s.User.Run("tofu", "apply", "-auto-approve", "-no-color") },
		droverPlay: func() { s.play("drover.yml") },
		loops:      func() { s.play("loops.yml") },
	}[tool]
	for _, runs := range []map[string]run{r.first, r.again} {
		runs[tool] = measure(b, s.lab, func() float64 { do(); return 0 })
		check(b, s.Verify(b.Context()))
	}
}

func serverSite(b *testing.B) *site {
	work := Work{Host: *host, Count: 30}
	work.Template, _ = strconv.Atoi(*template)
	work.FirstID, _ = strconv.Atoi(*firstID)
	token, caFile := os.Getenv("PROXMOX_TOKEN"), os.Getenv("PROXMOX_CA_FILE")
	if work.Host == "" || work.Template == 0 || work.FirstID == 0 || token == "" || caFile == "" {
		b.Fatal("SERVER needs HOST, TEMPLATE, FIRST_ID, PROXMOX_TOKEN and PROXMOX_CA_FILE: see docs/performance.md")
	}
	if !filepath.IsAbs(caFile) {
		caFile = e2e.Path(caFile)
	}
	authority, err := os.ReadFile(caFile)
	check(b, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: scriptWorkers}}
	script := Script{Work: work, Client: client, URL: strings.TrimSuffix(strings.TrimRight(*server, "/"), "/api2/json"), Token: token}
	taken, err := script.existing(b.Context())
	if check(b, err); len(taken) > 0 {
		b.Fatalf("%d of the 30 ids from %d are taken: choose another FIRST_ID", len(taken), work.FirstID)
	}
	b.Cleanup(func() { check(b, script.Remove(context.Background())) })
	return newSite(b, e2e.Installed(b), script, caFile)
}

// cluster starts a lab with a template on each host's own storage.
func cluster(b *testing.B, hosts int, timing string) (*e2e.User, *labtest.Lab) {
	l := labtest.Start(b, lab.Options{Hosts: hosts, HostMemory: 1 << 40, Timing: timing})
	for i := range hosts {
		l.AddTemplate(labtest.Template{Name: "base", ID: 90000 + i, Host: fmt.Sprint("pve", i+1), Config: labtest.Params{"ide2": nil}})
	}
	return e2e.Installed(b).Use(l.Info), l
}

func deployment(u *e2e.User, nodes int) string {
	return u.Write("nodes.yml", fmt.Sprintf(`name: bench
wait: running
sets:
  node:
    count: %d
    template: base
    cores: 2
    memory: 1024
    networks: [{bridge: vmbr0, subnet: 198.18.0.0/16, offset: 10, gateway: 198.18.0.1}]
    cloud_init: {user: ops, packages: [htop]}
`, nodes))
}

func expectRunning(b *testing.B, l *labtest.Lab, want int) {
	if got := len(slices.DeleteFunc(l.VMs(), func(vm labtest.VM) bool { return !vm.Running })); got != want {
		b.Fatalf("%d VMs run, not %d", got, want)
	}
}

func (r *results) seeds(b *testing.B) {
	u, l := cluster(b, 3, "measured")
	r.seeded, r.floor = drover(b, u, l, "apply", "--yes", deployment(u, 105)), pve.Floor(105/3).Seconds()
	expectRunning(b, l, 105)
}

func (r *results) manyHosts(b *testing.B) {
	u, l := cluster(b, 16, "measured")
	r.thousand = drover(b, u, l, "apply", "--yes", deployment(u, 1000))
	expectRunning(b, l, 1000)
	r.thousandAgain = drover(b, u, l, "apply", "--yes", deployment(u, 1000))
}

// scaling takes the median of three. The lab adds no time of its own here, which would flatter the ratio.
func (r *results) scaling(b *testing.B) {
	u, l := cluster(b, 16, "none")
	median := func(once func() run) run {
		runs := []run{once(), once(), once()}
		slices.SortFunc(runs, func(x, y run) int { return cmp.Compare(x.seconds, y.seconds) })
		return runs[1]
	}
	for _, nodes := range []int{1000, 10000} {
		file := deployment(u, nodes)
		r.planned[nodes] = median(func() run { return drover(b, u, l, "plan", file) })
		r.rendered[nodes] = median(func() run { return drover(b, u, nil, "render", file, "--out", b.TempDir()) })
	}
}
