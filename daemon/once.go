package daemon

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/internal/cluster"
)

// Once brings tasks in step. One that fails says so in its report.
// If ctx ends, Once stops in stages and reports how far it got.
func (a *App) Once(ctx context.Context, options controller.OnceOptions) ([]controller.Report, error) {
	ctx = a.stopWith(ctx)
	folder, err := a.openFolder()
	if err != nil {
		return nil, err
	}
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	if err := a.awaitConsul(ctx); err != nil {
		return nil, err
	}
	var guest *cluster.Member
	if a.cfg.HighAvailability != nil {
		if guest, err = cluster.NewGuest(ctx, a.consul, a.cfg, a.log); err != nil {
			return nil, err
		}
		a.onClose(guest.Leave)
	}
	records, err := a.chooseStore(ctx, folder, terraform, guest)
	if err != nil {
		return nil, err
	}
	shared, err := a.mirrorShared(ctx, folder)
	if err != nil {
		return nil, err
	}
	parts := a.startControllerParts(records, shared, terraform, "")
	parts.Cluster = guest
	a.keepCopies(parts, audit.New(records, "", a.redactor, a.log), true)
	defer terraform.ReportRestored(ctx, 0)
	c := controller.New(parts)
	if err := c.Load(ctx); err != nil {
		return nil, err
	}
	reports, err := c.Once(ctx, options)
	return reports, withNoSuchTaskKind(err)
}
