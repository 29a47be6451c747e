// Package hosting gives a task's runs their providers. Package providerhost starts them and
// relays their calls; this one adds the task's limits, its lock, and the keeping of answers.
package hosting

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/runoutput"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/state"
)

// Run gives the Terraform commands of one plan or apply their providers:
// checked, started by the host where that can be done, and within their limits.
type Run struct {
	Shared    *Shared
	Task      config.Task
	Blocks    []config.Provider // the task's
	Dir       workdir.Dir
	Terraform *engine.Terraform
	Output    *runoutput.Writer
	PlanOnly  bool
	State     func() statefile.State
	Instances func() int      // of the input; nil for a preview
	Calls     *Calls          // nil for a preview
	Patience  time.Duration   // how long the calls in flight may go on after an interrupt
	Hurry     context.Context // ends that time early

	// These are set from Start to End.
	started bool
	session *providerhost.Session // nil if the host is not in use
	serial  bool                  // a provider whose calls are limited is not hosted
	noTLS   bool                  // each plugin that Terraform starts can do without TLS
	cleanup []func()              // run in reverse

	damaged     []*providerhost.DamagedError // found by the last start
	reinstalled bool
	use         []state.ProviderUse
	busy        float64 // seconds with a call in flight
	crashes     []providerhost.Crash
}

func (h *Run) folder() providerhost.Folder {
	return providerhost.Folder{Dir: h.Dir.Path(), Env: h.Terraform.Env, Engine: h.Terraform.Engine.Binary}
}

// SetPlanOnly says what the providers are next started for. Those that are running have served their command.
func (h *Run) SetPlanOnly(planOnly bool) {
	h.End()
	h.PlanOnly = planOnly
}

// Report adds to a step's result what the providers have done since the last.
func (h *Run) Report(out *workspace.Result) {
	out.ProviderUse, out.Timing.ProviderCalls = slices.Clone(h.use), out.Timing.ProviderCalls+h.busy
	h.busy, h.crashes = 0, nil
}

// ForCommand is the engine's hook for each command that needs providers.
func (h *Run) ForCommand(ctx context.Context) (p engine.Providers, err error) {
	if err := h.Start(ctx); err != nil {
		return p, err
	}
	p.Parallelism = h.Task.Parallelism
	if h.serial {
		p.Parallelism = 1
	}
	if h.session != nil {
		p.Env, err = h.session.Env(h.State().Types)
	}
	if h.hasSmallHeap() {
		p.Env = append(p.Env, "GOGC=1000", "GOMEMLIMIT=1GiB") // the limit is for a type with a huge schema
	}
	if !h.noTLS {
		return p, err
	}
	// Without a private folder for the sockets, TLS stays on.
	if sockets, err := h.Shared.host.SocketDir(); err == nil {
		p.Env = append(p.Env, "TF_DISABLE_PLUGIN_TLS=1", "PLUGIN_UNIX_SOCKET_DIR="+sockets)
	}
	return p, err
}

// hasSmallHeap reports whether Terraform can afford to collect next to no garbage, which a small run notices.
// A provider that it starts would inherit that, and an empty state says nothing of the run's size.
func (h *Run) hasSmallHeap() bool {
	const few = 50
	isChosen := slices.ContainsFunc(h.Terraform.Env, func(entry string) bool {
		return entry != engine.DefaultGC && strings.HasPrefix(entry, "GOGC=") || strings.HasPrefix(entry, "GOMEMLIMIT=")
	})
	objects := len(h.State().Objects)
	return !isChosen && h.IsAllHosted() && 0 < objects && objects <= few && h.Instances != nil && h.Instances() <= few
}

// Start checks the providers of an initialised folder and starts them, unless that has been done.
func (h *Run) Start(ctx context.Context) error {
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

	h.use, h.noTLS = nil, !h.Shared.pluginTLS
	for _, p := range found {
		used := useOf(p)
		used.Reason = h.Output.Redactor.String(used.Reason)
		if !h.Task.HostsProviders() {
			used.Hosted, used.Reason = false, "provider_host is false"
		} else if !used.Hosted {
			h.warnOnce("%s is left to Terraform, which is slower: %s", cmp.Or(used.Address, "each provider"), used.Reason)
		}
		h.use, h.noTLS = append(h.use, used), h.noTLS && (used.Hosted || p.KnowsSocketDir())
	}
	if err := h.enforceLimits(ctx); err != nil {
		h.End()
		return err
	}
	h.started = true
	return nil
}

func (h *Run) open(ctx context.Context) (found []providerhost.Provider, err error) {
	if !h.Task.HostsProviders() {
		return h.Shared.host.Check(h.folder())
	}
	run := providerhost.Run{
		Folder: h.folder(), PlanOnly: h.PlanOnly, Output: h.Output, Holder: h.Terraform.Holder, Limit: h.awaitLimits, Patience: h.Patience,
	}
	if h.Calls != nil {
		run.Watcher = h.Calls
	}
	session, err := h.Shared.host.Open(ctx, run)
	if err != nil {
		return nil, err
	}
	h.session = session

	forgetInterrupt, forgetHurry := context.AfterFunc(ctx, session.Interrupt), context.AfterFunc(h.Hurry, session.Hurry)
	forgetKill := context.AfterFunc(h.Terraform.Kill, session.Kill) // when Terraform must be dead, so must its providers
	h.cleanup = append(h.cleanup, func() {
		forgetInterrupt()
		forgetHurry()
		forgetKill()
	})
	return session.Providers(), nil
}

// enforceLimits handles the limits on calls that the host can't count. Terraform
// then makes one call at a time, on a line that is the run's until it ends.
func (h *Run) enforceLimits(ctx context.Context) error {
	for _, block := range h.Blocks {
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
		if len(h.blocksOf(used.Address)) == 0 && h.Shared.isLimited(name) {
			h.warnOnce("provider_limit %q does not cover this task, whose module uses that provider: add it to the task's providers", name)
		}
	}
	if !h.serial {
		return nil
	}
	// All of the task's lines are taken together, so that no two runs wait for each other's.
	release, err := h.Shared.Limiter.ReserveCall(ctx, limit.Of(h.Blocks...))
	if err == nil {
		h.cleanup = append(h.cleanup, release)
	}
	return err
}

// isHosted is also true of a provider that the module does not use.
func (h *Run) isHosted(block config.Provider) bool {
	return !slices.ContainsFunc(h.use, func(used state.ProviderUse) bool {
		return !used.Hosted && (used.Address == "" || block.Configures(used.Address))
	})
}

func (h *Run) blocksOf(address string) []config.Provider {
	return slices.DeleteFunc(slices.Clone(h.Blocks), func(block config.Provider) bool { return !block.Configures(address) })
}

// awaitLimits is asked before each call that reads or changes a device.
func (h *Run) awaitLimits(ctx context.Context, call providerhost.Call) (release func(), err error) {
	limits := limit.Of(h.blocksOf(call.Provider)...)
	if h.serial {
		release, err = func() {}, h.Shared.Limiter.Pace(ctx, limits)
	} else {
		release, err = h.Shared.Limiter.Call(ctx, limits)
	}
	if err != nil || h.Calls == nil {
		return release, err
	}
	if err := h.Calls.admit(call.Effect); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// End shuts the providers down, and adds up what they did. It may be called at any time.
func (h *Run) End() {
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

// EndForGood is End for a task that has no next run to keep providers warm for.
func (h *Run) EndForGood() {
	h.End()
	h.use = nil
}

// PreserveUse returns a function that ends the providers, and leaves what they have done meanwhile out of the record of their use.
func (h *Run) PreserveUse() (restore func()) {
	use := h.use
	return func() {
		h.End()
		h.use = use
	}
}

// WarmNextRun starts the providers for the task's next run, or ends its spare ones if none could be hosted.
func (h *Run) WarmNextRun() {
	switch {
	case len(h.use) == 0: // no provider was looked at
	case slices.ContainsFunc(h.use, func(used state.ProviderUse) bool { return used.Hosted }):
		h.Shared.keepWarm(h.Task.Name, h.folder())
	default:
		h.Shared.endSpares(h.Task.Name)
	}
}

// IsAllHosted reports whether the last start left no provider to Terraform.
func (h *Run) IsAllHosted() bool {
	return !slices.ContainsFunc(h.use, func(used state.ProviderUse) bool { return !used.Hosted })
}

// IsDamaged reports whether the last start found a provider that has to be installed again.
func (h *Run) IsDamaged() bool { return len(h.damaged) > 0 }

// Reinstall has the next init replace the providers that were found damaged.
func (h *Run) Reinstall(ctx context.Context) error {
	for _, damage := range h.damaged {
		h.Output.Note(hclog.Warn, "%v, so it is installed again", damage)
	}
	damaged := h.damaged
	h.damaged, h.reinstalled = nil, true
	return h.Dir.Reinstall(ctx, damaged)
}

// Explain adds the providers' crashes to a failure. Terraform only says that they did not respond.
func (h *Run) Explain(err error) error {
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
func (h *Run) warnOnce(format string, args ...any) {
	level := hclog.Debug
	if h.Shared.isNewWarning(h.Task.Name, fmt.Sprintf(format, args...)) {
		level = hclog.Warn
	}
	h.Output.Note(level, format, args...)
}
