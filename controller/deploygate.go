package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/controller/why"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file gathers the reports for the deploy gate. Package placement judges it.

// Reports has what the selected tasks of one member say of some names.
type Reports struct {
	Answered []string                      `json:"answered"` // the tasks that it runs
	ByName   map[string][]placement.Report `json:"reports"`  // of those that have anything to say
	Remote   []string                      `json:"-"`        // the tasks that it does not run
}

// Add adds some silences, which hold for each of the names.
func (r Reports) Add(names []string, silences ...placement.Report) {
	for _, name := range names {
		r.ByName[name] = append(r.ByName[name], silences...)
	}
}

// Reports returns what the selected tasks say of some instance names, from memory.
func (c *Controller) Reports(ctx context.Context, selected Selection, names []string) Reports {
	reports := Reports{ByName: map[string][]placement.Report{}}
	reports.Add(names, c.setSilences(selected)...) // first, since a set makes its tasks before it ends its silence
	for _, w := range c.allWorkers() {
		task, view, remote := w.mailbox.shownTask()
		switch {
		case !selected.has(task):
			continue
		case remote:
			reports.Remote = append(reports.Remote, w.name)
			continue
		}
		reports.Answered = append(reports.Answered, w.name)
		unused, news := "", w.mailbox.stateNews.Load()
		if view.Unused {
			unused = w.objectsLeft(ctx, *task, news)
		}
		for _, name := range names {
			report := view.Report(w.name, name)
			report.Silence = cmp.Or(unused, report.Silence)
			report.AnyService = report.Doubt != "" && news != nil && news.ByOthers
			if !report.IsEmpty() {
				reports.ByName[name] = append(reports.ByName[name], report)
			}
		}
	}
	return reports
}

// setSilences has a report for each selected task_set that may lack a task.
func (c *Controller) setSilences(selected Selection) (silences []placement.Report) {
	statuses := c.Sets()
	for _, set := range c.Config().TaskSets {
		switch i := slices.IndexFunc(statuses, func(s SetStatus) bool { return s.Name == set.Name }); {
		case !selected.has(&set.Template):
		case i >= 0 && statuses[i].Error != nil:
			silences = append(silences, placement.Report{Task: set.Name, Silence: statuses[i].Error.Message})
		case i < 0 || statuses[i].isPending:
			silences = append(silences, placement.Report{Task: set.Name, Silence: "the task_set has not read the catalog yet", Starting: true})
		}
	}
	return silences
}

// objectCount is the number of objects in a state. It holds until there is other news of that.
type objectCount struct {
	objects int
	news    *workspace.StateNews
}

// objectsLeft returns why a disabled task with no memory here may have instances all the same, or "".
func (w *worker) objectsLeft(ctx context.Context, task config.Task, news *workspace.StateNews) string {
	w.counting.Lock()
	defer w.counting.Unlock()
	if w.counted == nil || w.counted.news != news {
		count, err := w.controller.ports.terraform.Resources(ctx, task)
		if err != nil {
			return "the task is disabled, and its state can't be read"
		}
		w.counted = &objectCount{count, news}
	}
	if w.counted.objects > 0 {
		return "the task is disabled, and it is not known here what its device has"
	}
	return ""
}

// Hurry ends the eager buffer periods that delay some instances. Any task may have to go first,
// so it covers all that have the labels of the waiter's team.
func (c *Controller) Hurry(goal placement.Goal, names []string, team map[string]string) {
	for _, w := range c.allWorkers() {
		task, view, _ := w.mailbox.shownTask()
		if task.HasLabels(team) && slices.ContainsFunc(names, func(name string) bool { return view.Delays(goal, name) }) {
			w.mailbox.post(message{event: machine.DeployWaiting{}})
		}
	}
}

// Judge gives the deploy gate's verdict on a name, from the reports of all members. It uses the history of only the
// tasks with the labels of the asker's team: an instance that only others have had is unknown, and not gone.
func (c *Controller) Judge(ctx context.Context, goal placement.Goal, name string, selected Selection, reports []placement.Report, team map[string]string) placement.Verdict {
	slices.SortFunc(reports, func(a, b placement.Report) int { return cmp.Compare(a.Task, b.Task) })
	q := placement.Question{Goal: goal, Name: name, Reports: reports, MayWatch: c.mayWatch}
	if goal == placement.Gone {
		isOwn := func(task string) bool {
			labels, _ := c.LabelsOf(task)
			return config.Task{Labels: labels}.HasLabels(team)
		}
		var err error
		if q.Remembered, err = c.serviceCache.servicesOf(ctx, serviceCacheKey{name, fmt.Sprintf("%q", team)}, reports, isOwn); err != nil {
			return placement.Verdict{Instance: name, Result: placement.Waiting, Obstacles: []placement.Obstacle{{Reason: "the history of the instances can't be read"}}}
		}
	}
	v := q.Judge()
	v.Unheard = goal == placement.Live && v.Result == placement.Reached && c.mayBeBehind(selected, v)
	return v
}

func (c *Controller) mayWatch(name, service string) bool {
	if set := c.setNamed(name); set != nil {
		return service == "" || set.Pattern().MatchString(service)
	}
	w, err := c.worker(name)
	if err != nil {
		return true // another member's files have it
	}
	task, _, _ := w.mailbox.shownTask()
	return task.MayWatch(service)
}

// serviceCache remembers the services of the instances that somebody has waited to see gone, which spares reading the history.
type serviceCache struct {
	store    *store.Store
	services *lru.Cache[serviceCacheKey, cachedServices]
	reading  sync.Mutex
}

// serviceCacheKey is an instance's name, as one team asks for it.
type serviceCacheKey struct{ name, team string }

type cachedServices struct {
	services []string
	at       time.Time
}

func newServiceCache(records *store.Store) *serviceCache {
	const mostRemembered = 10_000
	services, _ := lru.New[serviceCacheKey, cachedServices](mostRemembered) // it fails only for a size below 1
	return &serviceCache{store: records, services: services}
}

// servicesOf returns the services that have had an instance of some name, or none if no task has or had it.
func (d *serviceCache) servicesOf(ctx context.Context, of serviceCacheKey, reports []placement.Report, isOwn func(task string) bool) ([]string, error) {
	var services []string
	for _, report := range reports {
		services = append(services, report.Services()...)
	}
	if len(services) == 0 {
		if known, _ := d.services.Get(of); len(known.services) > 0 {
			return known.services, nil
		}
		d.reading.Lock()
		defer d.reading.Unlock()
		if known, _ := d.services.Get(of); time.Since(known.at) < time.Second {
			return known.services, nil
		}
		history, err := d.store.MoveLog(ctx)
		if err != nil {
			return nil, err
		}
		services = why.ServicesOf(of.name, history, isOwn)
	}
	d.services.Add(of, cachedServices{services, time.Now()})
	return services, nil
}
