// Package lxdtest runs a real LXD daemon for tests. The whole test binary moves into namespaces of
// its own first, so that the daemon reaches no network and leaves nothing behind. It needs root
// and the build tag e2e.
package lxdtest
