// Package e2e runs Drover as its users do: installed into an empty HOME, under real packer and
// ansible-playbook, against the lab. Its helpers end the test if they fail. All of it needs the build tag e2e.
package e2e
