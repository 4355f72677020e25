package builder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// check settles every input, and has the platform accept the order. It writes nothing there.
// If the newest build has these very inputs and skip_unchanged is on, that build is the result.
func (r *run) check(ctx context.Context) (err error) {
	r.ui.Say("Checking the platform and the source")
	if r.stock, err = r.factory.Stock(ctx); err != nil {
		return err
	}
	newest := r.stock.Find(r.Name, "")
	now := time.Now().UTC().Truncate(time.Millisecond)
	r.mark = mark.Template{Name: r.Name, Build: newBuildID(now), Time: now, Release: r.Release}
	if newest != nil && !now.After(newest.Time) { // another machine's clock is ahead of ours
		r.mark.Time = newest.Time.Add(time.Second)
	}
	if err := r.chooseRecipe(); err != nil {
		return err
	}
	if r.hosts, err = r.factory.Accept(ctx, r.order); err != nil {
		return err
	}
	if err := r.findImage(ctx); err != nil {
		return err
	}
	if err := r.readJob(ctx); err != nil {
		return err
	}
	if r.mark.Inputs, err = r.inputs(); err != nil {
		return err
	}
	switch {
	case !r.SkipUnchanged || r.PackerForce || newest == nil:
	case r.mark.SourceDigest == "":
		r.ui.Say("Building despite skip_unchanged, as the source has no digest to compare")
	case newest.Inputs == r.mark.Inputs && len(newest.Copies) >= len(r.hosts):
		r.ui.Sayf("%s has the same inputs, so there is nothing to build", newest.Ref())
		r.result = &artifact{build: *newest, data: generatedData(*newest, r.sudo()), reused: true}
	}
	return nil
}

// chooseRecipe fills the mark from the recipe and, for a layer, from the build below it.
func (r *run) chooseRecipe() (err error) {
	var base mark.Template
	name, version, _ := strings.Cut(r.SourceTemplate, "@")
	r.mark.Source = r.SourceTemplate
	if b := r.stock.Find(name, version); b != nil {
		base = b.Template
		r.order.Template, r.mark.Source, r.mark.SourceDigest = b.Ref(), b.Ref(), "build:"+b.Build
	}
	if r.recipe != nil {
		r.mark.Distro, r.mark.Quirks = r.recipe.Name, r.recipe.Quirks
	} else {
		r.mark.Distro, r.mark.Quirks = base.Distro, base.Quirks
		if r.recipe, err = templates.Lookup(base.Distro); err != nil && r.boots() {
			return spec.Fault{Path: "distro", Problem: r.SourceTemplate + " is not a build of a built-in recipe", Remedy: "check source_template, or set distro or recipe"}
		} else if err != nil {
			if r.recipe, err = templates.Generic(); err != nil {
				return err
			}
		}
	}
	if r.SourceTemplate == "" {
		r.order.CPU = cmp.Or(r.order.CPU, r.recipe.CPU[r.Arch])
	}
	r.mark.Recipe, r.mark.Release = r.recipe.Digest(), cmp.Or(r.mark.Release, base.Release)
	r.mark.Packages = slices.Compact(slices.Sorted(slices.Values(slices.Concat(base.Packages, r.Packages))))
	return nil
}

// readJob gathers what the recipe's steps need, which includes the repositories' keys.
func (r *run) readJob(ctx context.Context) (err error) {
	r.job = templates.Job{User: r.Comm.SSHUsername, Hostname: buildHostname, Agent: r.agent, Datasources: r.datasources,
		Packages: r.Packages, Upgrade: r.Upgrade, Mirror: r.PackageMirror, Proxy: r.PackageProxy, NoProxy: r.NoProxy}
	for i, repo := range r.Repositories {
		added := templates.Repository{Name: repo.Name, URL: repo.URL, Suite: repo.Suite, Components: repo.Components,
			Key: []byte(strings.TrimPrefix(repo.Key, "\ufeff")), KeyName: repo.KeyName, Trusted: repo.Trusted}
		if repo.Key != "" && !strings.Contains(repo.Key, "-----BEGIN") {
			if added.Key, err = templates.Fetch(ctx, repo.Key); err != nil {
				return spec.Fault{Path: fmt.Sprintf("repository[%d].key", i), Problem: err.Error(), Remedy: "give the key's text, URL or path"}
			}
			added.KeyName = cmp.Or(added.KeyName, path.Base(filepath.ToSlash(templates.Redacted(repo.Key))))
		}
		r.job.Repositories = append(r.job.Repositories, added)
	}
	return nil
}

// inputs is a digest of all that is known to shape the template.
func (r *run) inputs() (string, error) {
	job, order := r.job, r.order
	// The digest is public, so logins stay out of it. The rest only say how the build is done.
	job.Mirror, job.Proxy, job.Repositories = templates.Redacted(job.Mirror), templates.Redacted(job.Proxy), slices.Clone(job.Repositories)
	for i := range job.Repositories {
		job.Repositories[i].URL = templates.Redacted(job.Repositories[i].URL)
	}
	job.Packages = r.mark.Packages
	order.Hosts, order.Downloads, order.VLAN = slices.Sorted(slices.Values(r.hosts)), false, 0
	order.Proxmox = backend.ProxmoxOrder{Pool: order.Proxmox.Pool, DiskBus: order.Proxmox.DiskBus, Options: order.Proxmox.Options}
	text, err := json.Marshal([]any{r.mark.SourceDigest, r.mark.Recipe, job, order, r.verifies(), r.Triggers})
	return fmt.Sprintf("%.16x", sha256.Sum256(text)), err
}
