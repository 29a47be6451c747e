package backend

import (
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// viaTerraform is any backend but consul and local, such as s3. It is reached through Terraform.
type viaTerraform struct {
	settings  config.Backend
	workspace string
	terraform *engine.Terraform
}

func (viaTerraform) Direct() bool { return false }

func (viaTerraform) InitSettings() []string { return nil }

func (o viaTerraform) HasWorkspace(ctx context.Context) (bool, error) {
	names, err := o.terraform.Workspaces(ctx)
	if err != nil || slices.Contains(names, o.workspace) {
		return err == nil, err
	}
	stored, err := PullUnlisted(ctx, o.terraform, o.settings, names, o.workspace)
	return len(stored) > 0, err
}

func (o viaTerraform) CreateWorkspace(ctx context.Context) error {
	return o.terraform.NewWorkspace(ctx, o.workspace)
}

// DeleteWorkspace leaves the default workspace selected.
func (o viaTerraform) DeleteWorkspace(ctx context.Context) error {
	if o.workspace == DefaultWorkspace {
		return nil // Terraform can't delete that one
	}
	if err := o.terraform.SelectWorkspace(ctx, DefaultWorkspace); err != nil {
		return err
	}
	return o.terraform.DeleteWorkspace(ctx, o.workspace)
}

// Discard can't be asked of Terraform.
func (viaTerraform) Discard(context.Context) error {
	return failure.New(failure.StateConflict, "what the backend holds is not a Terraform state").
		Advise("Move it out of the way. Lockstep then offers to restore its own copy.")
}

func (o viaTerraform) Read(ctx context.Context) (statefile.State, error) {
	stored, err := o.terraform.PullState(ctx)
	if err != nil {
		return statefile.State{}, explainDigest(o.settings, o.workspace, err)
	}
	return parse(stored)
}

// ConfirmSaved has nothing to check: Lockstep sees the backend only as Terraform does.
func (viaTerraform) ConfirmSaved(context.Context, statefile.State, bool) error { return nil }

func (viaTerraform) Sweep(context.Context) error { return nil }
