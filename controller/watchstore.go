package controller

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
)

// storePause lets a burst of changes on another member be taken up in one read.
const storePause = 100 * time.Millisecond

// watchStore calls read at once, and again whenever await says that Consul has news, until ctx ends.
func watchStore(ctx context.Context, await func(context.Context, uint64) (uint64, error), read func(context.Context) error) {
	for index := uint64(0); ctx.Err() == nil; wait.Sleep(ctx, storePause) {
		var err error
		if index, err = await(ctx, index); err == nil {
			err = read(ctx)
		}
		if err != nil {
			index = 0
			wait.Sleep(ctx, time.Second)
		}
	}
}
