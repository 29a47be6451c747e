// Package doctor checks what a run needs, and applies nothing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch"
)

const (
	checkTimeout = 15 * time.Second
	// hostingTimeout leaves time to read and start a provider of a gigabyte.
	hostingTimeout = 2 * time.Minute
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. Only Fail makes doctor exit with an error.
const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "fail"
)

// Check is one finding.
type Check struct {
	Name     string       `json:"name"`
	Status   Verdict      `json:"status"`
	Message  string       `json:"message"`
	Code     failure.Code `json:"code,omitempty"`
	Evidence []string     `json:"evidence,omitempty"`
	Advice   string       `json:"advice,omitempty"`
}

// Result is a check that passed with message, or failed with err.
func Result(name, message string, err error) Check {
	if err == nil {
		return Check{Name: name, Status: OK, Message: message}
	}
	e := failure.From(err, "")
	return Check{Name: name, Status: Fail, Message: e.Message, Code: e.Code, Evidence: e.Evidence, Advice: e.Advice}
}

// Doctor is what the checks use.
type Doctor struct {
	Config      *config.Config
	Consul      *consul.Client
	Watcher     *watch.Watcher
	Secrets     *secrets.Resolver
	Driver      *driver.Driver // nil if there is no engine
	DriverError error
}

// Examine runs the checks. If Consul can't be reached, it leaves out those that need it.
func (d Doctor) Examine(ctx context.Context) []Check {
	checks := []Check{d.checkEngine(ctx), Result("folder", d.Config.WorkingDir+" can be written", writable(d.Config.WorkingDir))}
	own := lease.Scope{Client: d.Consul, Namespace: d.Config.Consul.KVNamespace}
	states := own
	if d.Driver != nil {
		states = d.Driver.States()
	}

	reach := []Check{checkConsul(ctx, "consul", own.Client)}
	if states.Client != own.Client {
		reach = append(reach, checkConsul(ctx, "backend", states.Client))
	}
	checks = append(checks, reach...)
	if reach[0].Status == Fail || reach[len(reach)-1].Status == Fail {
		return checks
	}
	checks = append(checks, Result("cluster", "one cluster answers at "+states.Client.Address(), states.Client.CheckSplit(ctx)))

	scratch := ".doctor-" + uuid.NewString()
	if backend := d.Config.Driver.Backend.Consul; backend != nil && backend.Lock {
		checks = append(checks, Result("lock", "took and released a lock beside the states", d.tryLock(ctx, states, backend.Path+"-env:"+scratch)))
	}
	journal := Result("journal", "can be kept under "+d.Config.Consul.OwnPath(), d.tryLock(ctx, own, path.Join(d.Config.Consul.OwnPath(), scratch)))
	if journal.Code == failure.ACLDenied && d.Config.HighAvailability == nil {
		journal.Status, journal.Message = Warn, "will be kept on this host only, and lost with it: "+journal.Message
	}
	checks = append(checks, journal)

	for _, set := range d.Config.TaskSets {
		_, err := d.Watcher.OnceForSet(ctx, set)
		checks = append(checks, Result("task_set "+set.Name, "can list its services", err))
	}

	byTask := wait.Map(d.Config.Tasks, 8, func(task config.Task) []Check { return d.checkTask(ctx, task) })
	return append(checks, slices.Concat(byTask...)...)
}

func (d Doctor) checkEngine(ctx context.Context) Check {
	if d.Driver == nil {
		return Result("engine", "", d.DriverError)
	}
	engine := d.Driver.Engine()
	mode := d.Driver.Checkpoints(ctx)
	meaning := map[string]string{
		"resource": "state can be written after each resource",
		"interval": "state is written at most every 20 s",
		"end":      "state is written only at the end of a run",
	}[mode]
	return Result("engine", fmt.Sprintf("%s at %s; checkpoint %q, finest mode %q: %s", engine, engine.Path, d.Config.Defaults.Checkpoint, mode, meaning), nil)
}

// writable tries a folder, or else the nearest of its parents that exists.
func writable(dir string) error {
	for {
		file, err := os.CreateTemp(dir, ".doctor-")
		if err == nil {
			return errors.Join(file.Close(), os.Remove(file.Name()))
		}
		if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return failure.New(failure.HostError, "%s can't be written: %v", dir, errors.Unwrap(err))
		}
		dir = filepath.Dir(dir)
	}
}

func checkConsul(ctx context.Context, name string, client *consul.Client) Check {
	const slow = 500 * time.Millisecond
	if err := client.CheckLeader(ctx, checkTimeout/3); err != nil {
		return Result(name, "", err)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	begun := time.Now()
	leader, err := client.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return Result(name, "", consul.Explain(err, "asking for the leader", ""))
	}
	latency := time.Since(begun)
	check := Result(name, fmt.Sprintf("%s answers in %s; its leader is %s", client.Address(), latency.Round(100*time.Microsecond), leader), nil)
	if latency > slow {
		check.Status, check.Advice = Warn, "Run an agent nearer to Lockstep, or raise lock.session_ttl."
	}
	return check
}

func (d Doctor) tryLock(ctx context.Context, scope lease.Scope, base string) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	session, err := lease.NewSession(ctx, scope, "lockstep doctor", d.Config.Defaults.Lock.SessionTTL)
	if err != nil {
		return err
	}
	defer session.Close()
	lock, err := session.Acquire(ctx, lease.Request{Base: base, Unwatched: true})
	if failure.CodeOf(err) == failure.SessionInvalidated {
		return session.Diagnose(ctx, failure.From(err, ""))
	}
	if failure.CodeOf(err) == failure.ACLDenied {
		// The rule for the scratch key itself would be of no use.
		prefix, _, _ := strings.Cut(base, ".doctor-")
		return failure.New(failure.ACLDenied, "Consul refused the token a lock under %s", prefix).
			Advise("Give the token this rule: %s. `lockstep doctor -policy` prints all that it needs.", consul.WriteRule(prefix))
	}
	if err != nil {
		return err
	}
	return lock.Release()
}

func (d Doctor) checkTask(ctx context.Context, task config.Task) []Check {
	hosting, cancelHosting := context.WithTimeout(ctx, hostingTimeout)
	defer cancelHosting()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	name := "task " + task.Name + ": "
	var checks []Check
	if dir := task.LocalModule(); dir != "" {
		if _, err := os.ReadDir(dir); err != nil {
			checks = append(checks, Result(name+"module", "", failure.New(failure.ModuleInvalid, "%v", err).
				Advise("A module's path is relative to the folder that Lockstep runs in.")))
		}
	}
	if err := writable(task.WorkingDir); err != nil {
		checks = append(checks, Result(name+"folder", "", err))
	}
	checks = append(checks, d.checkReads(ctx, name+"reads", task))
	providers, use, err := d.Secrets.Resolve(ctx, d.Config.ProvidersOf(task))
	defer use.Release()
	if len(task.Providers) > 0 {
		checks = append(checks, Result(name+"providers", "their arguments can be read", err))
	}
	if d.Driver != nil {
		checks = append(checks, d.checkLock(ctx, name+"lock", task))
	}
	if d.Driver != nil && err == nil && task.HostsProviders() {
		checks = append(checks, d.checkHosting(hosting, name+"provider host", task, providers))
	}
	for i := range checks {
		if !task.Enabled && checks[i].Status == Fail {
			checks[i].Status = Warn
		}
	}
	return checks
}

func (d Doctor) checkReads(ctx context.Context, name string, task config.Task) Check {
	reading, err := d.Watcher.Once(ctx, task, &snapshot.Summary{})
	if err != nil {
		return Result(name, "", failure.From(err, failure.ConsulUnreachable))
	}
	data, err := reading.Snapshot()
	instances, _ := reading.Instances()
	return Result(name, fmt.Sprintf("sees %d instances, %d service names and %d keys", instances, len(data.Catalog), len(data.KV)), err)
}

func (d Doctor) checkLock(ctx context.Context, name string, task config.Task) Check {
	scope, base, ofState := d.Driver.LockBase(task)
	holder, err := scope.Holder(ctx, base)
	switch {
	case !ofState && err != nil:
		return Check{Name: name, Status: Warn, Message: "it is not known whether a Lockstep is running it: " + err.Error()}
	case !ofState && holder == nil:
		return Result(name, "no Lockstep is running it; the backend's own lock is Terraform's to take", nil)
	case holder == nil:
		return Result(name, "free", err)
	}
	held := Result(name, "", failure.New(failure.LockHeld, "held by %s", holder).With("session %s", holder.ID))
	held.Status = Warn
	return held
}

// checkHosting only warns: a run mends a damaged provider, and leaves any other trouble to Terraform.
func (d Doctor) checkHosting(ctx context.Context, name string, task config.Task, providers []config.Provider) Check {
	found, err := d.Driver.TryProviders(ctx, task, providers)
	if err != nil {
		return Check{Name: name, Status: Warn, Message: err.Error(), Advice: "The next run installs a damaged provider again."}
	}
	var hosted, left []string
	for _, p := range found {
		if p.Hosted {
			hosted = append(hosted, p.Address+" "+p.Version)
		} else {
			left = append(left, cmp.Or(p.Address, "each provider")+": "+p.Reason)
		}
	}
	switch {
	case len(left) > 0:
		return Check{Name: name, Status: Warn, Message: "some providers are left to Terraform, which is slower", Evidence: left}
	case len(hosted) == 0:
		return Result(name, "no provider is installed for it yet", nil)
	}
	return Result(name, "can host "+strings.Join(hosted, ", "), nil)
}
