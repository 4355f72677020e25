package harvester

import (
	"context"
	"fmt"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// The conditions of an image.
const (
	initialized = "Initialized"
	imported    = "Imported"
)

const longhorn = "driver.longhorn.io"

// imageSizePath holds the size of the disk in an image, once that is imported.
const imageSizePath = "status.virtualSize"

// backs reports whether a class can hold backing images, which only Longhorn's first engine has.
// A class that cannot be read is taken to be Harvester's own.
func (inv *inventory) backs(class string) bool {
	o := inv.get(kube.StorageClass, class)
	return o == nil || (o.Text("provisioner") == longhorn && o.Text("parameters.dataEngine") != "v2")
}

// newImage has no source yet. Harvester's webhook copies the class's parameters into it.
// It names no backend: Harvester 1.4 has no such field, and later releases default to a backing image.
func newImage(id, sourceType, class string) kube.Object {
	_, name := kube.Split(id)
	image := kube.Image.New(id, kube.Object{"spec": kube.Object{"displayName": name, "sourceType": sourceType}})
	if class != "" {
		image.Annotate(imageClassKey, class)
	}
	return image
}

// imageFailure is Harvester's message once it has given an image up. While it still retries, it is "".
func imageFailure(image kube.Object) string {
	for _, kind := range []string{initialized, imported} {
		condition := image.Condition(kind)
		if condition.Text("status") == "False" && condition.Text("message") != "" {
			return redact(image, condition.Text("message"))
		}
	}
	return ""
}

// redact keeps a login in the image's address out of a message.
func redact(image kube.Object, text string) string {
	if url := image.Text("spec.url"); url != "" {
		return strings.ReplaceAll(text, url, templates.Redacted(url))
	}
	return text
}

func (c cluster) awaitImage(ctx context.Context, id string) (kube.Object, error) {
	return c.awaitImageAt(ctx, id, imported)
}

// awaitImageAt waits for a condition. The timeout starts again with each percent, as images are large.
func (c cluster) awaitImageAt(ctx context.Context, id, condition string) (image kube.Object, err error) {
	for err == nil && !image.Is(condition) {
		reached := image.Int("status.progress")
		err = kube.Await(ctx, c.timeout, func(ctx context.Context) (awaited string, err error) {
			image, err = c.Get(ctx, kube.Image, id)
			switch {
			case err != nil:
				return "", err
			case image == nil:
				return "", fmt.Errorf("image %s has been deleted", id)
			case imageFailure(image) != "":
				return "", fmt.Errorf("harvester could not import %s: %s", id, imageFailure(image))
			case image.Is(condition) || image.Int("status.progress") > reached:
				return "", nil
			}
			lastRetry := redact(image, image.Condition("RetryLimitExceeded").Text("message"))
			return fmt.Sprintf("image %s to be imported, at %d%%%s", id, reached, detail(lastRetry)), nil
		})
	}
	return image, err
}
