//go:build e2e

package lxdtest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Import gives the project an image of Files, under an alias.
func (s *Server) Import(file, alias string) {
	s.t.Helper()
	if err := s.importImage(file, alias); err != nil {
		s.t.Fatalf("importing %s: %v", file, err)
	}
}

// importImage asks the server how the import ended. On a busy machine, `lxc image import` of LXD 5.0
// can miss that it has ended, and then waits for ever.
func (s *Server) importImage(file, alias string) error {
	image, err := os.ReadFile(filepath.Join(s.Files, file))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), commandTime)
	defer cancel()
	client, err := api.Open(ctx, spec.LXD{Socket: s.Socket, Project: s.project, ConfigDir: s.ConfigDir})
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Import(ctx, bytes.NewReader(image), nil); err != nil {
		return err
	}
	fingerprint := fmt.Sprintf("%x", sha256.Sum256(image))
	if out, err := s.Try("image", "alias", "create", alias, fingerprint); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}
