//go:build soak

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// The services. An instance's ID begins with its service, and is never used again.
const (
	plainService   = "plain"
	webService     = "web"
	guardedService = "guarded"
)

// setServices come and go, and so do their tasks.
var setServices = []string{"blue", "green"}

const (
	soakDrain      = time.Second
	soakMaxDestroy = 5
)

// soakTask is a task, and all that the judges need to know of it.
type soakTask struct {
	name, service string
	layout        layout
	ids           idKind
	after         string // the task that it depends on
	drains        bool
	quarantines   bool
	guarded       bool
	versioned     bool // its module is in git, and gets new releases
	inSet         bool
}

var soakTasks = []soakTask{
	{name: "plain", service: plainService, layout: forEachKey, ids: nameIDs, versioned: true},
	{name: "rule", service: webService, layout: forEachAddress, ids: noIDs},
	{name: "web", service: webService, layout: forEachKey, ids: madeUpIDs, after: "rule", drains: true, quarantines: true},
	{name: "list", service: webService, layout: oneList, ids: madeUpIDs, drains: true, quarantines: true},
	{name: "guarded", service: guardedService, layout: stampedForEachKey, ids: nameIDs, guarded: true},
	{name: "pool-blue", service: "blue", layout: poolAndMembers, ids: madeUpIDs, versioned: true, inSet: true},
	{name: "pool-green", service: "green", layout: poolAndMembers, ids: madeUpIDs, versioned: true, inSet: true},
}

// idKind is how the device identifies a task's objects.
type idKind int

const (
	madeUpIDs idKind = iota
	nameIDs
	noIDs
)

// layout is a shape of module. In all of them, an object's name is its task's prefix and its key,
// and its value has the fields of a soakObject with a space between them.
type layout struct {
	module      string // with TYPE to fill in
	entry       func(testenv.Instance) string
	showsStatus bool
}

// soakObject is what an object on the device says.
type soakObject struct {
	entries []string // what it lets through: instances, or addresses
	status  string
	release string // of the module
}

func parseSoakObject(value string) soakObject {
	fields := strings.Split(value, " ")
	return soakObject{entries: strings.Fields(strings.ReplaceAll(fields[0], ",", " ")), status: fields[1], release: fields[2]}
}

const soakLocals = `
locals {
  prefix  = "${replace(terraform.workspace, "-", "_")}-"
  release = "RELEASE"
}
`

const memberResource = `
resource "TYPE" "member" {
  for_each = var.services
  name     = "${local.prefix}${each.key}"
  value    = "${each.value.id}@${each.value.address}:${each.value.port} ${each.value.status} ${local.release}"
}
`

var (
	forEachKey = layout{entry: instanceEntry, showsStatus: true, module: memberResource}

	poolAndMembers = layout{entry: instanceEntry, showsStatus: true, module: memberResource + `
resource "TYPE" "pool" {
  for_each = toset(["pool"])
  name     = "${local.prefix}${each.key}"
  value    = "  ${local.release}"
}`}

	forEachAddress = layout{entry: func(i testenv.Instance) string { return i.Address }, module: `
resource "TYPE" "rule" {
  for_each = toset([for s in var.services : s.address])
  name     = "${local.prefix}${each.key}"
  value    = "${each.key}  ${local.release}"
}`}

	// It commits in every run, so its plan is never empty.
	oneList = layout{entry: instanceEntry, module: `
resource "TYPE" "list" {
  for_each = toset(["all"])
  name     = "${local.prefix}${each.key}"
  value    = "${join(",", [for s in var.services : "${s.id}@${s.address}:${s.port}"])}  ${local.release}"
}
resource "terraform_data" "commit" {
  triggers_replace = timestamp()
  depends_on       = [TYPE.list]
}`}

	// A plan does not know its values, and a move to another port is a create and a destroy.
	stampedForEachKey = layout{entry: instanceEntry, module: `
resource "TYPE" "member" {
  for_each = { for s in var.services : "${s.id}:${s.port}" => s }
  name     = "${local.prefix}${each.key}"
  value    = "${each.value.id}@${each.value.address}:${each.value.port}  ${local.release} ${timestamp()}"
  lifecycle { ignore_changes = [value] }
}`}
)

func instanceEntry(i testenv.Instance) string { return i.ID + "@" + endpointOf(i) }

func endpointOf(i testenv.Instance) string { return fmt.Sprint(i.Address, ":", i.Port) }

// prefix begins the names of the task's objects, and has the only dash that overlaps expects.
func (t soakTask) prefix() string { return strings.ReplaceAll(t.name, "-", "_") + "-" }

func (t soakTask) module(release int) string {
	resourceType := "device_object"
	if t.ids == noIDs {
		resourceType = "device_rule"
	}
	return deviceProvider + strings.NewReplacer("TYPE", resourceType, "RELEASE", fmt.Sprint(release)).Replace(soakLocals+t.layout.module) + "\n"
}

// blockName is that of the task's block, or of its set's.
func (t soakTask) blockName() string {
	if t.inSet {
		return "pool"
	}
	return t.name
}

func (w *world) moduleDir(t soakTask) string {
	if t.versioned {
		return "repo/" + t.blockName()
	}
	return "modules/" + t.blockName()
}

// blocks returns the configuration of the world's tasks.
func (w *world) blocks() []string {
	blocks := map[string]string{}
	for _, t := range w.tasks {
		blocks[t.blockName()] = w.block(t)
	}
	return slices.Sorted(maps.Values(blocks))
}

func (w *world) block(t soakTask) string {
	source, settings := w.path(w.moduleDir(t)), []string{`providers = ["device"]`}
	if t.versioned {
		source = fmt.Sprintf("git::file://%s//%s?ref=main", w.path("repo"), t.blockName())
		settings = append(settings, `labels = { module = "git" }`)
	}
	if t.name == plainService {
		settings = append(settings, fmt.Sprintf(`description = "edit %d"`, w.edits))
	}
	if t.after != "" {
		settings = append(settings, fmt.Sprintf(`depends_on = [%q]`, t.after))
	}
	if t.drains {
		settings = append(settings, fmt.Sprintf(`instances { stable_for = "1s", drain = %q }`, soakDrain))
	}
	if t.quarantines {
		settings = append(settings, `instances { on_error = "quarantine" }`)
	}
	if t.guarded && !w.guardIsOff {
		settings = append(settings, fmt.Sprintf(`guard { max_destroy = %d }`, soakMaxDestroy))
	}
	if !t.inSet {
		return task(t.name, source, append(settings, fmt.Sprintf(`condition "services" { names = [%q] }`, t.service))...)
	}
	settings = append(settings, `for_each "service" { tag = "lb" }`, `on_remove = "destroy"`, `remove_after = "3s"`)
	return fmt.Sprintf("task_set %q {\nmodule = %q\n%s\n}\n", t.blockName(), source, strings.Join(settings, "\n"))
}

// publishRelease writes every module, and commits those that are in git.
func (w *world) publishRelease() {
	release := len(w.releases)
	for _, t := range w.tasks {
		if t.versioned || release == 0 {
			w.write(w.moduleDir(t)+"/main.tf", t.module(release))
		}
	}
	w.write("repo/release", fmt.Sprint(release))
	w.commit("repo")
	w.releases[strings.TrimSpace(w.read("repo/.git/refs/heads/main"))] = fmt.Sprint(release)
}

// taskOf returns the task that an object belongs to.
func (w *world) taskOf(object string) soakTask {
	if i := slices.IndexFunc(w.tasks, func(t soakTask) bool { return strings.HasPrefix(object, t.prefix()) }); i >= 0 {
		return w.tasks[i]
	}
	return soakTask{}
}

func (w *world) tasksOf(service string) []soakTask {
	return slices.DeleteFunc(slices.Clone(w.tasks), func(t soakTask) bool { return t.service != service })
}

func (w *world) taskNamed(name string) soakTask {
	return w.tasks[slices.IndexFunc(w.tasks, func(t soakTask) bool { return t.name == name })]
}
