package kubevirt

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Expand raises the claim's request, and waits until the storage has grown.
func (c *Controller) Expand(ctx context.Context, ref volume.Ref, size volume.Size) (int64, error) {
	in, unlock, err := c.lock(ctx, ref.ID)
	if err != nil {
		return 0, err
	}
	defer unlock()
	return fetch(ctx, func() (int64, error) {
		d, err := in.drives().open(ctx, ref.ID)
		if err != nil {
			return 0, err
		}
		now := in.size(d)
		if size.Max > 0 && now > size.Max {
			return 0, volume.OutOfRange.Errorf("%s has %d bytes, and a disk cannot shrink; raise capacity_max", d, now)
		}
		if now >= size.Min {
			return now, nil
		}
		wanted, err := pickSize(size)
		if err != nil {
			return 0, err
		}
		return 0, in.grow(ctx, ref.ID, wanted)
	})
}

// grow takes the next step towards a size, and says what is awaited then.
func (in infra) grow(ctx context.Context, id string, bytes int64) error {
	d, err := in.openFilled(ctx, id)
	if err != nil {
		return err
	}
	if !d.claim.block() { // KubeVirt leaves this part of the claim to the file system that holds the image
		bytes = roundUp(int64(math.Ceil(float64(bytes)/(1-in.overhead()))) + 1)
	}
	status := d.claim.Status
	switch {
	case d.claim.Spec.bytes() < bytes:
		var patch struct {
			Meta kubeapi.Meta `json:"metadata"`
			Spec claimSpec    `json:"spec"`
		}
		patch.Meta.ResourceVersion, patch.Spec.Resources.Requests.Storage = d.version, kubeapi.Bytes(bytes)
		if err := kubeapi.Send(ctx, in.api, http.MethodPatch, d.statePath, patch); err != nil {
			return fmt.Errorf("cannot grow %s in the storage class %q: %w", d, d.claim.Spec.Class, err)
		}
	case strings.HasSuffix(status.Resizing.Storage, "Infeasible"):
		return volume.OutOfRange.Errorf("the storage cannot grow %s to %d bytes; see `kubectl describe pvc %s`, and lower its request there", d, bytes, d.meta.Name)
	}
	return awaiting("the storage has not yet grown %s to %d bytes; repeat the call, or see `kubectl describe pvc %s`", d, bytes, d.meta.Name)
}
