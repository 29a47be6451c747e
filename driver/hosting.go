package driver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/state"
)

// hosting gives the Terraform commands of one plan or apply their providers:
// checked, started by the host where that can be done, and within their limits.
type hosting struct {
	shared    *providers
	task      config.Task
	blocks    []config.Provider // the task's
	dir       workdir.Dir
	terraform *engine.Terraform
	output    *output
	holder    *os.File
	planOnly  bool
	state     func() statefile.State
	calls     *calls          // nil for a preview
	patience  time.Duration   // with the calls in flight, after an interrupt
	hurry     context.Context // ends it early

	// These are set from start to end.
	started bool
	session *providerhost.Session // nil if the host is not in use
	serial  bool                  // a provider whose calls are limited is not hosted
	noTLS   bool                  // each plugin that Terraform starts can do without
	cleanup []func()              // run in reverse

	damaged     []*providerhost.DamagedError // found by the last start
	reinstalled bool
	use         []state.ProviderUse
	busy        float64 // seconds with a call in flight
	crashes     []providerhost.Crash
}

func (h *hosting) folder() providerhost.Folder {
	return providerhost.Folder{Dir: h.dir.Path(), Env: h.terraform.Env, Engine: h.terraform.Engine.Binary}
}

// forPlansOnly says what the providers are next started for. Those that are running have served their command.
func (h *hosting) forPlansOnly(planOnly bool) {
	h.end()
	h.planOnly = planOnly
}

// report adds to a step's result what the providers have done since the last.
func (h *hosting) report(out *workspace.Result) {
	out.ProviderUse, out.Timing.ProviderCalls = slices.Clone(h.use), out.Timing.ProviderCalls+h.busy
	h.busy, h.crashes = 0, nil
}

// forCommand is the engine's hook for each command that needs providers.
func (h *hosting) forCommand(ctx context.Context) (p engine.Providers, err error) {
	if err := h.start(ctx); err != nil {
		return p, err
	}
	p.Parallelism = h.task.Parallelism
	if h.serial {
		p.Parallelism = 1
	}
	if h.session != nil {
		p.Env, err = h.session.Env(providerhost.TypesInState(h.state().Types...))
	}
	if !h.noTLS {
		return p, err
	}
	// Without a private folder for the sockets, TLS stays on.
	if sockets, err := h.shared.host.SocketDir(); err == nil {
		p.Env = append(p.Env, "TF_DISABLE_PLUGIN_TLS=1", "PLUGIN_UNIX_SOCKET_DIR="+sockets)
	}
	return p, err
}

// start checks the providers of an initialised folder and starts them, unless that has been done.
func (h *hosting) start(ctx context.Context) error {
	if h.started {
		return nil
	}
	found, err := h.open(ctx)
	h.damaged = providerhost.Damage(err)
	switch {
	case len(h.damaged) > 0 && h.reinstalled:
		// Its source is no better. Terraform makes its own check, and has the last word.
		h.damaged, found = nil, []providerhost.Provider{{Reason: err.Error()}}
	case err != nil:
		return err
	}

	h.use, h.noTLS = nil, !h.shared.pluginTLS
	for _, p := range found {
		used := useOf(p)
		used.Reason = h.output.redactor.String(used.Reason)
		if !h.task.HostsProviders() {
			used.Hosted, used.Reason = false, "provider_host is false"
		} else if !used.Hosted {
			h.warnOnce("%s is left to Terraform, which is slower: %s", cmp.Or(used.Address, "each provider"), used.Reason)
		}
		h.use, h.noTLS = append(h.use, used), h.noTLS && (used.Hosted || p.KnowsSocketDir())
	}
	if err := h.keepLimits(ctx); err != nil {
		h.end()
		return err
	}
	h.started = true
	return nil
}

func (h *hosting) open(ctx context.Context) (found []providerhost.Provider, err error) {
	if !h.task.HostsProviders() {
		return h.shared.host.Check(h.folder())
	}
	run := providerhost.Run{
		Folder: h.folder(), PlanOnly: h.planOnly, Output: h.output, Holder: h.holder, Limit: h.awaitTurn, Patience: h.patience,
	}
	if h.calls != nil {
		run.Watcher = h.calls
	}
	session, err := h.shared.host.Open(ctx, run)
	if err != nil {
		return nil, err
	}
	h.session = session

	// When Terraform must be dead, so must its providers.
	ended := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case <-h.terraform.Kill:
			session.Kill()
		case <-ended:
		}
	})
	forgetInterrupt, forgetHurry := context.AfterFunc(ctx, session.Interrupt), context.AfterFunc(h.hurry, session.Hurry)
	h.cleanup = append(h.cleanup, func() {
		forgetInterrupt()
		forgetHurry()
		close(ended)
		watching.Wait()
	})
	return session.Providers(), nil
}

// keepLimits sees to the limits on calls that the host can't count. Terraform
// then makes one call at a time, on a line that is the run's until it ends.
func (h *hosting) keepLimits(ctx context.Context) error {
	for _, block := range h.blocks {
		if h.isHosted(block) {
			continue
		}
		for _, l := range block.Limits {
			h.serial = h.serial || l.Calls > 0 || l.PerSecond > 0
			if l.PerSecond > 0 {
				h.warnOnce("provider_limit %q: per_second can't be kept while the provider is not hosted, so the run makes one call at a time", l.Provider)
			}
		}
	}
	for _, used := range h.use {
		name := path.Base(used.Address)
		if len(h.blocksOf(used.Address)) == 0 && h.shared.isLimited(name) {
			h.warnOnce("provider_limit %q does not cover this task, whose module uses that provider: add it to the task's providers", name)
		}
	}
	if !h.serial {
		return nil
	}
	// All of the task's lines are taken together, so that no two runs wait for each other's.
	release, err := h.shared.limiter.ReserveCall(ctx, limit.Of(h.blocks...))
	if err == nil {
		h.cleanup = append(h.cleanup, release)
	}
	return err
}

// isHosted is also true of a provider that the module does not use.
func (h *hosting) isHosted(block config.Provider) bool {
	return !slices.ContainsFunc(h.use, func(used state.ProviderUse) bool {
		return !used.Hosted && (used.Address == "" || block.Configures(used.Address))
	})
}

func (h *hosting) blocksOf(address string) []config.Provider {
	return slices.DeleteFunc(slices.Clone(h.blocks), func(block config.Provider) bool { return !block.Configures(address) })
}

// awaitTurn is asked before each call that reads or changes a device.
func (h *hosting) awaitTurn(ctx context.Context, call providerhost.Call) (release func(), err error) {
	limits := limit.Of(h.blocksOf(call.Provider)...)
	if h.serial {
		release, err = func() {}, h.shared.limiter.Pace(ctx, limits)
	} else {
		release, err = h.shared.limiter.Call(ctx, limits)
	}
	if err != nil || h.calls == nil {
		return release, err
	}
	if err := h.calls.admit(call.Effect); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// end shuts the providers down, and adds up what they did. It may be called at any time.
func (h *hosting) end() {
	if h.session != nil {
		report := h.session.Close()
		h.busy += report.Busy.Seconds()
		h.crashes = append(h.crashes, report.Crashes...)
		for _, total := range report.Calls {
			used := &h.use[slices.IndexFunc(h.use, func(used state.ProviderUse) bool { return used.Address == total.Call.Provider })]
			used.Calls += total.Count
			used.CallTime += total.Time.Seconds()
			used.LimitWait += total.Waited.Seconds()
		}
	}
	for _, f := range slices.Backward(h.cleanup) {
		f()
	}
	h.started, h.session, h.serial, h.cleanup = false, nil, false, nil
}

// reinstall has the next init replace the providers that were found damaged.
func (h *hosting) reinstall(ctx context.Context) error {
	for _, damage := range h.damaged {
		h.output.note(hclog.Warn, "%v, so it is installed again", damage)
	}
	damaged := h.damaged
	h.damaged, h.reinstalled = nil, true
	return h.dir.Reinstall(ctx, damaged)
}

// explain adds the providers' crashes to a failure. Terraform only says that they did not respond.
func (h *hosting) explain(err error) error {
	if err == nil || len(h.crashes) == 0 {
		return err
	}
	failed := failure.From(err, failure.HostError)
	for _, crash := range h.crashes {
		failed = failed.With("%s", crash)
	}
	panicked := slices.IndexFunc(h.crashes, func(crash providerhost.Crash) bool { return crash.Panic != "" })
	if panicked < 0 || failed.Code != failure.ProviderUnreachable && failed.Code != failure.Interrupted {
		return failed
	}
	bug := *failed.With("%s", failed.Message)
	bug.Code, bug.Message = failure.ApplyFailed, h.crashes[panicked].String()
	return bug.Advise("That is a bug in the provider, and the run's output has its stack trace. Try another version, or avoid the input that it failed on.")
}

// warnOnce tells the log once for each task, and each run's output.
func (h *hosting) warnOnce(format string, args ...any) {
	level := hclog.Debug
	if h.shared.isNews(h.task.Name, fmt.Sprintf(format, args...)) {
		level = hclog.Warn
	}
	h.output.note(level, format, args...)
}
