package driver

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// This file keeps a move from CTS, or from the first release, from changing
// infrastructure unnoticed: it finds the state.

// dirOf returns a task's folder, with the backend that has its state.
func (d *Driver) dirOf(ctx context.Context, task config.Task) (workdir.Dir, error) {
	dir, settings := workdir.Of(d.cfg, task, d.engine.Binary), d.cfg.Driver.Backend
	if settings.Kind().HasServers() {
		return d.onItsServer(ctx, task, dir)
	}
	if settings.Consul == nil || settings.Consul.FormerPath == "" {
		return dir, nil
	}
	former := settings
	former.Consul, former.Args = new(*settings.Consul), maps.Clone(settings.Args)
	former.Consul.Path, former.Args["path"] = settings.Consul.FormerPath, cty.StringVal(settings.Consul.FormerPath)

	has := func(b config.Backend) (bool, error) {
		return backend.New(backend.Options{Settings: b, Workspace: task.Name, Consul: d.states}).HasWorkspace(ctx)
	}
	inFormer, err := has(former)
	if err != nil && failure.CodeOf(err) != failure.ACLDenied {
		return dir, err
	}
	inCurrent, err := has(settings)
	inFormer = inFormer || err == nil && !inCurrent && dir.Note(placeOf(former.Consul, task.Name)) != nil // it was, until it was lost
	switch {
	case inFormer && inCurrent:
		d.log.Warn("the task has two states; it goes on with the first, and what is only in the second is not kept in step", "task", task.Name,
			"first", backend.ConsulKey(former.Consul, task.Name), "second", backend.ConsulKey(settings.Consul, task.Name))
	case !inFormer && failure.CodeOf(err) != failure.ACLDenied:
		return dir, err
	}
	return dir.WithBackend(former), nil
}

// neighbours knows the states in Consul that lie near the configured path.
type neighbours struct {
	scope lease.Scope

	mu     sync.Mutex
	keys   []string
	listed time.Time
}

// warn tells of any state that a task which has none may have been meant to use.
func (n *neighbours) warn(ctx context.Context, settings *config.ConsulBackend, task string, out *output) {
	if settings == nil {
		return
	}
	own := backend.ConsulKey(settings, task)
	for _, key := range n.list(ctx, settings.Path) {
		if key != own && strings.HasSuffix(key, "-env:"+task) {
			out.note(hclog.Warn, "THE TASK HAS NO STATE at %s, so everything will be created; but there is one at %s. If that is this task's, stop now and mend consul.kv_path or the backend's path", own, key)
		}
	}
}

// list is shared by the tasks that start together. What the token may not list is left out.
func (n *neighbours) list(ctx context.Context, path string) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.listed) < time.Minute {
		return n.keys
	}
	ctx, cancel := context.WithTimeout(ctx, saveLimit)
	defer cancel()
	kv := n.scope.Client.KV()
	top, _, _ := strings.Cut(path, "/")
	keys, _, _ := kv.Keys("", "/", n.scope.Query(ctx))
	for _, folder := range slices.Compact([]string{top, "consul-terraform-sync"}) {
		below, _, _ := kv.Keys(folder, "", n.scope.Query(ctx))
		keys = append(keys, below...)
	}
	slices.Sort(keys)
	n.keys = slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return !strings.Contains(key, "-env:") })
	n.listed = time.Now()
	return n.keys
}
