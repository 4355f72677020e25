package builder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const cleanupTimeout = 15 * time.Minute

// begin takes the build's lease, and clears away what killed builds of this name left.
func (r *run) begin(ctx context.Context) error {
	if r.lease == nil {
		r.lease = newLease(r.mark.Build)
	}
	// Debris that will not go is no reason to give up the build.
	if err := r.sweep(ctx, dead); err != nil {
		r.ui.Errorf("Warning: clearing the leftovers of earlier builds: %v", err)
	}
	return ctx.Err()
}

// end removes everything that carries this build's id, unless it was promoted. It goes by what the
// platform holds, not by what the steps remember, as a call that failed may still have run.
func (r *run) end() {
	r.lease.stopRenewing()
	if r.PackerDebug {
		_ = os.Remove(r.debugKey())
	}
	var err error
	if r.result == nil {
		r.ui.Say("Removing what this build made")
		ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
		defer cancel()
		if err = r.sweep(ctx, func(build string, _ time.Time) bool { return build == r.mark.Build }); err != nil {
			r.ui.Errorf("Warning: %v. The next build of %s clears what is left", err, r.Name)
		}
	}
	r.lease.release(err == nil && len(r.stock.Blind) == 0)
}

// sweep removes the VMs and files of this name's unfinished builds that are over.
func (r *run) sweep(ctx context.Context, over func(build string, alive time.Time) bool) error {
	stock, err := r.factory.Stock(ctx)
	if err != nil {
		return err
	}
	r.stock = stock
	var errs []error
	alive, needed := map[string]time.Time{}, map[string]bool{}
	for _, b := range stock.Builds {
		alive[b.Build] = b.LastAlive()
		// A copy that cannot be read may be the one that says the build is ready.
		unsure := len(stock.Blind) > 0 && b.Build != r.mark.Build
		if b.Ready || b.Name != r.Name || !over(b.Build, b.LastAlive()) || unsure || whyKept(b, nil) != "" {
			needed[b.Image] = true
			continue
		}
		if b.Build != r.mark.Build {
			r.ui.Sayf("Removing the unfinished build %s", b.Ref())
		}
		errs = append(errs, remove(ctx, r.factory, b.Copies))
	}
	return errors.Join(append(errs, r.unstage(ctx, func(f backend.File) bool {
		return f.Name == r.Name && !needed[f.ID] && over(f.Build, alive[f.Build])
	}))...)
}

func (r *run) unstage(ctx context.Context, doomed func(backend.File) bool) error {
	files, err := r.factory.Files(ctx)
	for _, f := range files {
		if doomed(f) {
			err = errors.Join(err, r.factory.Unstage(ctx, f))
		}
	}
	return err
}

// remove goes from the highest id down, so that a linked clone goes before its template. One
// that took a lower id holds up its template only until the second pass.
func remove(ctx context.Context, factory backend.Factory, copies []backend.Instance) (err error) {
	for range 2 {
		var left []backend.Instance
		err = nil
		for _, c := range slices.Backward(copies) {
			if failure := factory.Remove(ctx, c); failure != nil {
				left, err = append(left, c), errors.Join(err, failure)
			}
		}
		if len(left) == len(copies) {
			break
		}
		copies = left
	}
	return err
}

// promote makes the build the newest of its name. The first mark that says so does it for all hosts.
func (r *run) promote(ctx context.Context) error {
	stock, err := r.factory.Stock(ctx)
	if err != nil {
		return err
	}
	var found, strays []backend.Instance
	for _, b := range stock.Builds {
		if b.Name == r.Name && b.Build == r.mark.Build {
			found = b.Copies
		}
	}
	for _, c := range found { // a step that was retried leaves its first attempt
		if !slices.ContainsFunc(r.copies, func(own backend.Instance) bool { return own.ID == c.ID }) {
			strays = append(strays, c)
		}
	}
	if n := len(found) - len(strays); n != len(r.copies) {
		return fmt.Errorf("only %d of the %d copies can be found", n, len(r.copies))
	}
	if err := errors.Join(remove(ctx, r.factory, strays), ctx.Err()); err != nil {
		return err
	}
	r.mark.Ready = true
	for i := range r.copies {
		c := &r.copies[i]
		c.Mark, c.Mark.ID = r.mark, c.ID
		if err := r.factory.Mark(context.WithoutCancel(ctx), *c); err != nil && i == 0 {
			return err
		} else if err != nil {
			r.ui.Errorf("Warning: marking the copy on %s: %v", c.Host, err)
		}
	}
	b := backend.Build{Template: r.mark, Copies: r.copies}
	r.result = &artifact{build: b, data: generatedData(b, r.sudo()), open: r.open}
	r.ui.Sayf("Promoted %s", b.Ref())
	return nil
}

// prune deletes the builds beyond `keep`, and the images that only older builds used. The new build
// stands whatever happens here, so failures are warnings.
func (r *run) prune(ctx context.Context) error {
	stock, err := r.factory.Stock(ctx)
	if err != nil {
		r.ui.Errorf("Warning: nothing was pruned: %v", err)
		return nil
	}
	outdated, needed, rank := map[string]bool{}, map[string]bool{}, 0
	for _, b := range stock.Builds {
		if !b.Ready || b == stock.Find(b.Name, "") {
			needed[b.Image] = true
		}
		if !b.Ready || b.Name != r.Name {
			continue
		}
		outdated[b.Image] = true
		if rank++; r.Keep == 0 || rank <= r.Keep || b.Build == r.mark.Build {
			continue
		}
		if why := whyKept(b, stock); why != "" {
			r.ui.Sayf("Keeping %s: %s", b.Ref(), why)
			continue
		}
		r.ui.Sayf("Pruning %s", b.Ref())
		err = errors.Join(err, remove(ctx, r.factory, b.Copies))
	}
	if err = errors.Join(err, r.unstage(ctx, func(f backend.File) bool { return outdated[f.ID] && !needed[f.ID] })); err != nil {
		r.ui.Errorf("Warning: pruning: %v", err)
	}
	return nil
}

// whyKept says why a build must stay, or "" if it may go. With a stock, what that could not see counts too.
func whyKept(b *backend.Build, stock *backend.Stock) string {
	switch {
	case slices.ContainsFunc(b.Copies, func(c backend.Instance) bool { return c.Protected }):
		return "it is protected"
	case len(b.Users) > 0:
		return "it is used by " + spec.Names(b.Users)
	case stock != nil && len(stock.Blind) > 0:
		return "not all of its users may be known, as " + spec.Names(stock.Blind)
	}
	return ""
}
