package harvester

import (
	"context"
	"fmt"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Diagnose looks at what a plan takes on trust: hosts to run on, and uplinks that work.
func (b *Backend) Diagnose(ctx context.Context, _ spec.Faults) (findings []backend.Finding, err error) {
	inv, err := b.read(ctx, []string{b.Namespace}, kube.VM, kube.Host, kube.ClusterNetwork, kube.StorageClass)
	if err != nil {
		return nil, err
	}
	judge := func(topic string, k kube.Kind, works func(kube.Object) bool) {
		var good, bad []string
		for _, o := range inv.all(k) {
			if works(o) {
				good = append(good, o.Name())
			} else {
				bad = append(bad, o.Name())
			}
		}
		finding := backend.Finding{Topic: topic, Verdict: backend.Limited}
		switch {
		case inv.objects[k] == nil:
			finding.Text = fmt.Sprintf("the login may not list %s, so their names are not checked", k.Resource)
		case len(bad) > 0:
			finding.Text = "not ready: " + spec.Names(bad)
		default:
			finding.Verdict = backend.Fine
			finding.Text = "ready: " + spec.Names(good)
		}
		findings = append(findings, finding)
	}
	judge("hosts", kube.Host, func(o kube.Object) bool { return o.Is("Ready") && o.Get("spec.unschedulable") != true })
	judge("networks", kube.ClusterNetwork, func(o kube.Object) bool { return o.Is("ready") })
	var faults spec.Faults
	if class := inv.class("", "", &faults); class != "" {
		findings = append(findings, backend.Finding{Topic: "storage", Verdict: backend.Fine, Text: "the default storage class is " + class})
	} else if len(faults) > 0 {
		findings = append(findings, backend.Finding{Topic: "storage", Verdict: backend.Limited, Text: faults[0].Problem,
			Fix: []string{"kubectl annotate --overwrite storageclass harvester-longhorn " + defaultClassKey + "=true"}})
	}
	return findings, nil
}
