package mark

// Builds lists the builds that the node needs, each as "name@build". Pruning keeps them.
func (m Node) Builds() []string {
	if m.Build == "" {
		return nil
	}
	return []string{m.Template + "@" + m.Build}
}
