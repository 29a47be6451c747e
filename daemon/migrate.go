package daemon

import (
	"context"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// Migration is a move of a deployment's states to another backend, which has yet to be carried out.
type Migration struct {
	From, To string        // the backends
	States   []ListedState // those in the old one that are to move
	Others   []string      // those with no task, that this deployment is not known to have run with

	app, old *App
	mover    *driver.Migration
	tasks    map[string]config.Task // of the old configuration, and stand-ins for the states that have none
	sealed   map[string]bool        // by task: it may have a key beside its state, for a sealed definition
}

// MigratedState is what has come of one state.
type MigratedState struct {
	Name  string
	Moved driver.Moved
	Err   error
}

// PrepareMigration looks at what old's backend has, and changes nothing.
func (a *App) PrepareMigration(ctx context.Context, old *App) (m *Migration, err error) {
	a.redactor.Add(old.cfg.Secrets()...)
	old.redactor.Add(a.cfg.Secrets()...)
	to, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	from, err := old.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	m = &Migration{app: a, old: old, sealed: map[string]bool{}}
	if m.mover, err = to.MigrationFrom(from); err != nil {
		return nil, badSetup(err)
	}
	m.From, m.To = m.mover.Backends()
	m.From, m.To = a.redactor.String(m.From), a.redactor.String(m.To)

	records, err := old.scratchStore(ctx, from)
	if err != nil {
		return nil, err
	}
	overrides, err := records.Overrides(ctx)
	if err != nil {
		return nil, err
	}
	for name, o := range overrides {
		m.sealed[name] = old.cfg.HighAvailability != nil && (o.Task != nil || o.Damage != "")
	}
	if m.States, m.tasks, err = old.listStates(ctx, from, records); err != nil {
		return nil, err
	}
	return m, m.leaveOutOthers(ctx)
}

// leaveOutOthers keeps the move from stopping another team's work in the same backend.
func (m *Migration) leaveOutOthers(ctx context.Context) error {
	named := map[string]bool{}
	for _, task := range m.app.cfg.Tasks {
		named[task.Name], named[task.RenamedFrom] = true, true
	}
	for _, task := range m.tasks {
		named[task.RenamedFrom] = true
	}
	var own []ListedState
	for _, s := range m.States {
		isOwn := s.Task != "" || named[s.Name]
		if !isOwn {
			var err error
			if isOwn, err = m.mover.HasRun(ctx, m.old.cfg.PlaceholderTask(s.Name), m.app.cfg.PlaceholderTask(s.Name)); err != nil {
				return m.app.redactor.Error(failure.From(err, failure.HostError).With("while finding out whose the state %q is", s.Name))
			}
		}
		if isOwn {
			own = append(own, s)
		} else {
			m.Others = append(m.Others, s.Name)
			delete(m.tasks, s.Name)
		}
	}
	m.States = own
	return nil
}

// Run moves each state, and goes on past one that fails.
func (m *Migration) Run(ctx context.Context) []MigratedState {
	return wait.Map(slices.Sorted(maps.Keys(m.tasks)), controller.Parallelism(m.app.cfg), func(name string) MigratedState {
		moved, err := m.move(ctx, m.tasks[name])
		return MigratedState{Name: name, Moved: moved, Err: err}
	})
}

func (m *Migration) move(ctx context.Context, was config.Task) (driver.Moved, error) {
	if was.WorkingDir == "" { // its definition can't be read
		was = m.old.cfg.PlaceholderTask(was.Name)
	}
	next, inFiles := m.app.cfg.Task(was.Name)
	if !inFiles {
		next = was
		next.WorkingDir = m.app.cfg.PlaceholderTask(was.Name).WorkingDir
	}
	from, releaseFrom, err := m.old.migrant(ctx, was)
	if err != nil {
		return "", err
	}
	defer releaseFrom()
	to, releaseTo, err := m.app.migrant(ctx, next)
	if err != nil {
		return "", err
	}
	defer releaseTo()
	return m.mover.Move(ctx, from, to, m.sealed[was.Name])
}

// migrant resolves only task_env, which may hold the backend's credentials or the state's key.
func (a *App) migrant(ctx context.Context, task config.Task) (_ driver.Migrant, release func(), err error) {
	environments := a.cfg.ProvidersOf(task)
	for i := range environments {
		environments[i].Args = nil
	}
	environments, use, err := a.secrets.Resolve(ctx, environments)
	if err != nil {
		return driver.Migrant{}, nil, a.redactor.Error(failure.From(err, failure.SecretUnavailable))
	}
	return driver.Migrant{Task: task, Providers: environments}, use.Release, nil
}
