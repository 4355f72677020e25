// Package replay holds the test that plays exchanges recorded from Proxmox VE 9 against the lab.
package replay
