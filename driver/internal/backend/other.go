package backend

import (
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// other is any backend but consul and local, such as s3. It is reached through Terraform.
type other struct {
	settings  config.Backend
	workspace string
	terraform *engine.Terraform
}

func (other) Direct() bool { return false }

func (other) InitSettings() []string { return nil }

func (o other) HasWorkspace(ctx context.Context) (bool, error) {
	names, err := o.terraform.Workspaces(ctx)
	if err != nil || slices.Contains(names, o.workspace) {
		return err == nil, err
	}
	stored, err := PullUnlisted(ctx, o.terraform, o.settings, names, o.workspace)
	return len(stored) > 0, err
}

func (o other) CreateWorkspace(ctx context.Context) error {
	return o.terraform.NewWorkspace(ctx, o.workspace)
}

// DeleteWorkspace leaves the default workspace selected.
func (o other) DeleteWorkspace(ctx context.Context) error {
	if o.workspace == defaultWorkspace {
		return nil // Terraform can't delete that one
	}
	if err := o.terraform.SelectWorkspace(ctx, defaultWorkspace); err != nil {
		return err
	}
	return o.terraform.DeleteWorkspace(ctx, o.workspace)
}

// Discard can't be asked of Terraform.
func (other) Discard(context.Context) error {
	return failure.New(failure.StateConflict, "what the backend holds is not a Terraform state").
		Advise("Move it out of the way. Lockstep then offers to restore its own copy.")
}

func (o other) Read(ctx context.Context) (statefile.State, error) {
	stored, err := o.terraform.PullState(ctx)
	if err != nil {
		return statefile.State{}, explainDigest(o.settings, o.workspace, err)
	}
	return parse(stored)
}

// ConfirmSaved has nothing to check: Lockstep sees the backend only as Terraform does.
func (other) ConfirmSaved(context.Context, statefile.State, bool) error { return nil }

func (other) Sweep(context.Context) error { return nil }
