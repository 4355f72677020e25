//go:build e2e

package bench

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
)

const (
	opening = "<!-- make bench writes from here -->\n"
	closing = "<!-- to here -->\n"
)

func (r *results) publish(b *testing.B) {
	page := e2e.Path("docs", "performance.md")
	text, err := os.ReadFile(page)
	check(b, err)
	head, rest, _ := strings.Cut(string(text), opening)
	_, tail, found := strings.Cut(rest, closing)
	if !found {
		b.Fatalf("%s has lost its markers", page)
	}
	tables := r.tables()
	fmt.Print(tables)
	check(b, os.WriteFile(page, []byte(head+opening+tables+closing+tail), 0o644))
	check(b, os.WriteFile(e2e.Path("docs", "performance.svg"), []byte(r.chart()), 0o644))
}

func (r *results) tools() (ran []string) {
	for _, tool := range []string{bareScript, droverCLI, bpg, droverPlay, loops} {
		if _, ok := r.first[tool]; ok {
			ran = append(ran, tool)
		}
	}
	return ran
}

func where() string {
	if *server != "" {
		return "a Proxmox server"
	}
	return "the lab"
}

func (r run) String() string {
	if r.reads == 0 {
		return fmt.Sprintf("%.2f s", r.seconds)
	}
	return fmt.Sprintf("%.2f s, %d calls", r.seconds, r.reads+r.writes)
}

func (r *results) tables() string {
	var t strings.Builder
	fmt.Fprintf(&t, "Measured on %s, from a machine with %d cores (%s/%s) and a load average of up to %.1f.\n\n",
		where(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, r.load)
	t.WriteString("| 30 nodes: clone, configure, resize | First run | Rerun, nothing to do |\n|---|---|---|\n")
	for _, tool := range r.tools() {
		fmt.Fprintf(&t, "| %s | %s | %s |\n", tool, r.first[tool], r.again[tool])
	}
	t.WriteString("\n| Work | Target | Measured | Met |\n|---|---|---|---|\n")
	row := func(work, target string, met bool, measured string, values ...any) {
		fmt.Fprintf(&t, "| %s | %s | %s | %s |\n", work, target, fmt.Sprintf(measured, values...), map[bool]string{true: "yes", false: "**no**"}[met])
	}
	faster := func(work string, runs map[string]run, ours, peer string, times float64) {
		if theirs, ok := runs[peer]; ok {
			ratio := theirs.seconds / runs[ours].seconds
			row(work, fmt.Sprintf("%g times faster than the %s", times, peer), ratio >= times, "%.1f times", ratio)
		}
	}
	ratio := r.first[droverCLI].seconds / r.first[bareScript].seconds
	row("30 nodes", "at most 1.15 times the bare script", ratio <= 1.15, "%.2f times", ratio)
	faster("30 nodes", r.first, droverCLI, bpg, 2)
	faster("30 nodes", r.first, droverPlay, loops, 15)
	faster("30 nodes, rerun", r.again, droverCLI, bpg, 5)
	faster("30 nodes, rerun", r.again, droverPlay, loops, 30)
	if *server != "" {
		return t.String()
	}
	ratio = r.seeded.seconds / r.floor
	row("105 nodes on 3 hosts, with seeds, to running", "at most 1.25 times the floor", ratio <= 1.25,
		"%.2f times: %s; the floor is %.1f s", ratio, r.seeded, r.floor)
	row("1,000 nodes on 16 hosts", "under 150 MB", max(r.thousand.megabytes, r.thousandAgain.megabytes) < 150,
		"%.0f MB: %s", r.thousand.megabytes, r.thousand)
	again := r.thousandAgain
	row("1,000 nodes, rerun", "at most 1,100 reads, no write", again.reads <= 1100 && again.writes == 0,
		"%d reads, %d writes: %.2f s, %.0f MB", again.reads, again.writes, again.seconds, again.megabytes)
	scales := func(command string, runs map[int]run) {
		small, large := runs[1000], runs[10000]
		slower, larger := large.seconds/small.seconds, large.megabytes/small.megabytes
		row("10,000 nodes, "+command, "at most 12 times the time and memory of 1,000", slower <= 12 && larger <= 12,
			"%.1f times the time (%.2f s), %.1f times the memory (%.0f MB)", slower, large.seconds, larger, large.megabytes)
	}
	scales("plan", r.planned)
	scales("render", r.rendered)
	return t.String()
}

// chart draws one panel for each pair of like tools, since the loops would flatten the rest on a common scale.
func (r *results) chart() string {
	var body strings.Builder
	y := 30
	for _, panel := range []struct {
		title string
		tools []string
	}{{"Command line", []string{bareScript, droverCLI, bpg}}, {"Playbook", []string{droverPlay, loops}}} {
		longest := 0.0
		for _, tool := range panel.tools {
			longest = max(longest, r.first[tool].seconds, r.again[tool].seconds)
		}
		y += 30
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y, panel.title)
		for _, tool := range panel.tools {
			if _, ok := r.first[tool]; !ok {
				continue
			}
			colour := map[bool]string{true: "#1a7f64", false: "#6e7781"}[tool == droverCLI || tool == droverPlay]
			y += 8
			fmt.Fprintf(&body, `<text x="16" y="%d">%s</text>`+"\n", y+22, tool)
			for i, bar := range []run{r.first[tool], r.again[tool]} {
				width := max(1, 440*bar.seconds/longest)
				fmt.Fprintf(&body, `<rect x="160" y="%d" width="%.0f" height="16" fill="%s" opacity="%g"/><text x="%.0f" y="%d">%.1f s%s</text>`+"\n",
					y, width, colour, 1-0.55*float64(i), 166+width, y+13, bar.seconds, []string{"", " rerun"}[i])
				y += 18
			}
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="28" font-size="15" font-weight="bold">30 VMs cloned, configured and resized, on %s</text>
%s</svg>
`, y+16, where(), body.String())
}
