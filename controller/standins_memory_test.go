package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// The scripts have one host, so no memory is shared.

func (*world) Recall(context.Context, config.Task, func(state.Stamp) bool) (workspace.Recalled, error) {
	return workspace.Recalled{}, nil
}

func (*fakeWorkspace) Recall(context.Context, func(state.Stamp) bool) (workspace.Recalled, error) {
	return workspace.Recalled{}, nil
}

func (*fakeWorkspace) ShareMemory(context.Context) workspace.SaveMemory { return nil }
