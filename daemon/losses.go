package daemon

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file starts the background work that writes back the data that Consul loses.

// keepCopies has the driver write lost states back, and reports that once for all tasks.
func (a *App) keepCopies(parts controller.Options, acts *audit.Log, isJob bool) {
	options := driver.CopyOptions{Shared: parts.Shared, IsJob: isJob, Restored: func(tasks []string) {
		const maxNamed = 20
		named := strings.Join(tasks[:min(len(tasks), maxNamed)], ", ")
		if len(tasks) > maxNamed {
			named += fmt.Sprintf(" and %d more", len(tasks)-maxNamed)
		}
		a.log.Warn("Consul had lost data, and the tasks' states are written back", "count", len(tasks), "tasks", named)
		acts.Record(context.Background(), state.Act{
			By: "Lockstep", Action: "restore states", Outcome: state.Accepted, Details: map[string]string{"count": strconv.Itoa(len(tasks)), "tasks": named},
		})
		parts.Notifier.Send(notify.Event{
			Kind: notify.Restored, Message: "Consul had lost data, and the states of these tasks are written back: " + named + ".",
			Advice: "Each task reads its device, and keeps its instances while they register again. Find out what happened to Consul.",
		})
	}}
	if member := parts.Cluster; member != nil {
		options.Members = func() (ids []string) {
			for _, peer := range member.Peers() {
				if peer.ID != member.Self().ID && !slices.Contains(ids, peer.ID) {
					ids = append(ids, peer.ID)
				}
			}
			return ids
		}
	}
	parts.Driver.KeepCopies(options)
}

// mirror keeps this host's copies of some records, and gives Consul back what it loses.
func (d *Daemon) mirror(records *store.Store, what string) func(context.Context) {
	// Each check reads a version for every task, so the more tasks there are, the less often it is made.
	pause := func() time.Duration {
		return 100*time.Millisecond + time.Duration(len(d.controller.Config().Tasks))*time.Millisecond
	}
	return func(ctx context.Context) {
		for index := uint64(0); ctx.Err() == nil; wait.Sleep(ctx, pause()) {
			var restored int
			var err error
			if index, restored, err = records.Reconcile(ctx, index); err != nil {
				index = 0
				wait.Sleep(ctx, time.Second/4) // the watches report a Consul that is away
			}
			if restored > 0 {
				d.app.log.Warn("Consul had lost some of "+what+", and this host has restored them", "records", restored)
			}
		}
	}
}

// backUp is mirror for a cluster's history and audit. What fails is tried again, and the watches report a Consul that is away.
func (d *Daemon) backUp(ctx context.Context) {
	const checkInterval, backupInterval = 2 * time.Second, time.Minute
	for next := time.Now(); ctx.Err() == nil; wait.Sleep(ctx, checkInterval) {
		if now := time.Now(); d.store.RestoreBackup(ctx, now) == nil && now.After(next) && d.store.BackUp(ctx, now) == nil {
			next = now.Add(backupInterval)
		}
	}
}
