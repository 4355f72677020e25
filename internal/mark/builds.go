package mark

// Builds lists the builds that the node's boot disks came from, each as "name@build". Pruning keeps them,
// so that the node can go back.
func (m Node) Builds() []string {
	var builds []string
	if m.Build != "" {
		builds = append(builds, m.Ref())
	}
	for _, spare := range m.Spares {
		if spare.Build != "" {
			builds = append(builds, spare.Ref())
		}
	}
	return builds
}
