package providerhost

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

// Run is what a Session serves: the commands of one run, in one folder, with
// one configuration and one environment.
type Run struct {
	Folder Folder
	// PlanOnly promises that nothing is applied, so that no provisioner runs.
	PlanOnly bool
	// Mock has the host make up the hosted providers' answers, so that none is configured or reaches a device.
	Mock bool
	// Output gets what providers print, in whole lines, from other goroutines,
	// until Close returns. It must mask secrets.
	Output io.Writer
	// Holder, if set, is kept open for as long as a provider of the run lives,
	// even if the daemon dies. It must stay open until Close returns.
	Holder *os.File
	// Limit, if set, is asked before each call that reads or changes a device.
	Limit   Limit
	Watcher Watcher // may be nil
	// Patience is how long the changes under way may go on after an interrupt,
	// before their providers are told to stop.
	Patience time.Duration
}

// Provider says how a run uses one of its providers.
type Provider struct {
	Address    string // empty if the folder's providers could not be listed at all
	Version    string
	Hosted     bool
	Warm       bool   // a spare was ready for it
	Reason     string // why it is left to Terraform
	Executable string // empty if it is not known
}

// KnowsSocketDir reports whether the provider can be told where its socket goes.
func (p Provider) KnowsSocketDir() bool { return knowsSocketDir(p.Executable) }

func byAddress(a, b Provider) int { return cmp.Compare(a.Address, b.Address) }

// Report is what a session did.
type Report struct {
	Calls []CallTotal
	// Busy is the time during which any call was in flight.
	Busy time.Duration
	// Crashes has the providers that ended by themselves. Terraform only says
	// that they did not respond.
	Crashes []Crash
}

// Crash is the untimely end of a provider. The whole text is in the run's Output.
type Crash struct {
	Provider string
	Exit     string // such as "exit status 2" or "signal: killed"
	Panic    string // the first line of its crash text, if it had any; not masked
}

func (c Crash) String() string {
	return fmt.Sprintf("the provider %s crashed: %s", c.Provider, cmp.Or(c.Panic, c.Exit))
}

// Session hosts the providers of one run.
type Session struct {
	folder     Folder
	words      words // of the configuration
	inUse      words // that the schemas are cut to; nil until the first Env
	providers  []Provider
	relays     []*relay
	reattached map[string]json.RawMessage // by the user
	localExec  bool                       // a command may run such a provisioner
	link       string                     // to the plugin for that, once it is made
	changes    *changesInFlight
	tally      *tally
	close      func() Report
}

// Open checks a folder's providers and starts them; ctx bounds only that. A
// provider that can't be hosted is no error, but is left to Terraform. The
// errors are ctx's, and a [*DamagedError] for each provider that has to be
// installed again.
func (h *Host) Open(ctx context.Context, run Run) (*Session, error) {
	found, err := h.survey(run.Folder, run.PlanOnly)
	if err != nil {
		return nil, err
	}
	s := &Session{folder: run.Folder, words: found.config.words, providers: found.unhosted, tally: &tally{observe: h.observe, totals: map[Call]CallTotal{}}}
	s.changes = newChangesInFlight(run.Patience)
	s.localExec = found.config.localExec && !run.PlanOnly
	s.reattached, _ = run.Folder.userReattached() // after an error nothing is hosted
	s.close = sync.OnceValue(s.shutDown)
	run.Output = &syncWriter{writer: cmp.Or(run.Output, io.Discard)}

	relays, errs := make([]*relay, len(found.programs)), make([]error, len(found.programs))
	var starting sync.WaitGroup
	for i, prog := range found.programs {
		starting.Go(func() { relays[i], errs[i] = h.openRelay(ctx, prog, run, found.config, s) })
	}
	starting.Wait()
	for i, prog := range found.programs {
		provider := prog.describe(errs[i])
		if provider.Hosted {
			provider.Warm = relays[i].processes.warm
			s.relays = append(s.relays, relays[i])
		}
		s.providers = append(s.providers, provider)
	}
	if ctx.Err() != nil {
		s.Close()
		return nil, context.Cause(ctx)
	}
	slices.SortFunc(s.providers, byAddress)
	return s, nil
}

// cutSchemas leaves in the schemas only the types of the configuration and the state.
func (s *Session) cutSchemas(stateTypes []string) {
	inUse := maps.Clone(s.words)
	for _, name := range stateTypes {
		inUse[name] = true
	}
	if s.inUse != nil && maps.Equal(inUse, s.inUse) {
		return
	}
	s.inUse = inUse
	for _, r := range s.relays {
		r.schemas.Store(&cutSchemas{inUse: inUse})
	}
}

// Providers lists the folder's providers, hosted or not.
func (s *Session) Providers() []Provider { return slices.Clone(s.providers) }

// Env returns the entries to append to the environment of the next command:
// [ReattachVariable], with the user's own providers in it, and for Terraform 0.13
// TF_DATA_DIR. There are none if nothing is hosted. Never give them to init,
// which would install nothing. stateTypes are those of all the state's resources and data sources.
func (s *Session) Env(stateTypes []string) ([]string, error) {
	if len(s.relays) == 0 {
		return nil, nil
	}
	s.cutSchemas(stateTypes)
	reattach, err := s.reattach()
	if err != nil {
		return nil, err
	}
	env, dataDir := []string{ReattachVariable + "=" + reattach}, s.folder.dataDir()
	if !s.folder.Engine.HasLockFile() {
		var hosted []string
		for _, r := range s.relays {
			hosted = append(hosted, r.address)
		}
		if dataDir, err = shadowDataDir(s.folder, hosted); err != nil {
			return nil, fmt.Errorf("hosting providers for Terraform 0.13: %w", err)
		}
		env = append(env, "TF_DATA_DIR="+dataDir)
	}
	if !s.localExec {
		return env, nil
	}
	var plain string
	s.link, plain, err = s.folder.linkLocalExec(dataDir)
	return append(env, plain), err
}

func (s *Session) reattach() (string, error) {
	entries := map[string]any{}
	for source, entry := range s.reattached {
		entries[source] = entry
	}
	for _, r := range s.relays {
		socket, err := r.listen()
		if err != nil {
			return "", fmt.Errorf("hosting the provider %s: %w", r.address, err)
		}
		entries[r.address] = map[string]any{
			"Protocol":        "grpc",
			"ProtocolVersion": r.processes.first.protocol,
			"Addr":            map[string]string{"Network": "unix", "String": socket},
			"Pid":             os.Getpid(),
			"Test":            true, // without this, Terraform kills Pid when it is done
		}
	}
	text, err := json.Marshal(entries)
	return string(text), err
}

// Interrupt lets no more changes begin, and starts the clock for Run.Patience.
// An interrupt that reaches Terraform does the same.
func (s *Session) Interrupt() { s.changes.interrupt() }

// Hurry ends that patience.
func (s *Session) Hurry() { s.changes.hurry() }

// Kill kills the providers at once, as when the state lock is lost, and lets no
// more start. It may be called at any time. Close must still follow.
func (s *Session) Kill() {
	for _, r := range s.relays {
		r.processes.kill()
	}
}

// Close waits for the changes that a dead Terraform has left under way. It then
// asks the providers to shut down, and returns when they have, or have been
// killed for taking some seconds. It may be called again.
func (s *Session) Close() Report { return s.close() }

func (s *Session) shutDown() Report {
	s.changes.finish(func(ctx context.Context) {
		for _, r := range s.relays {
			r.processes.stop(ctx)
		}
	})
	var closing sync.WaitGroup
	for _, r := range s.relays {
		closing.Go(r.close)
	}
	closing.Wait()
	_ = os.Remove(s.link) // there may be none
	var report Report
	report.Calls, report.Busy = s.tally.sum()
	for _, r := range s.relays {
		report.Crashes = append(report.Crashes, r.processes.crashes...)
	}
	return report
}
