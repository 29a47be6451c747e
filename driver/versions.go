package driver

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"
)

// noteVersions puts the provider versions that init has selected into the
// ledger, so that the task keeps them on any host.
func (r *run) noteVersions(ctx context.Context) error {
	versions, err := r.dir.Versions()
	if err != nil {
		return err
	}
	if before := r.ledger.Providers; !maps.Equal(versions, before) {
		for _, address := range slices.Sorted(maps.Keys(versions)) {
			if was := before[address]; was != "" && was != versions[address] {
				r.output.note(hclog.Info, "the provider %s moves from %s to %s", address, was, versions[address])
			}
		}
		r.ledger.Providers = versions
		if err := r.ledger.save(ctx); err != nil {
			return err
		}
	}
	return r.dir.NoteAgreement(versions)
}
