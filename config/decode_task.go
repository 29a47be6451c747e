package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const maxTaskName = 200 // it becomes a folder's name, with room for a prefix

var taskName = regexp.MustCompile(`^[\pL_][\pL\p{Nd}_-]*$`)

func (c *Config) decodeTasks(top *block) {
	legacy := decodeLegacyServices(top)
	count := 0
	for _, f := range top.take("task") {
		count += max(len(f.value.items), 1)
	}
	if count > MaxTasks {
		top.errorf(top.where("task"), "there are %d tasks, and the limit is %d", count, MaxTasks)
		return
	}

	names, folders, blocks := map[string]string{}, map[string]string{}, map[string]*block{}
	top.each("task", func(b *block) {
		blockDigest := digest((&node{kind: objectNode, fields: b.fields}).asWritten())
		t := c.decodeTask(b, legacy)
		t.BlockDigest = blockDigest
		if t.Condition == (Condition{}) {
			t.withoutCondition(b)
		}
		c.checkProviders(b, t)
		c.noteTaskSecrets(b)
		if first, taken := names[t.Name]; taken && t.Name != "" {
			b.errorf(b.where("name"), "there is already a task %q, at %s", t.Name, first)
		} else if other, taken := folders[t.WorkingDir]; taken && t.Name != "" {
			b.errorf(b.where("working_dir"), "task %q already works in %s", other, t.WorkingDir)
		}
		names[t.Name], folders[t.WorkingDir] = strings.TrimSuffix(place(b.at), ": "), t.Name
		c.Tasks, blocks[t.Name] = append(c.Tasks, t), b
	})
	c.decodeTaskSets(top, blocks)
	if wrong, ok := errors.AsType[*wrongRelation](c.checkRelations()); ok {
		top.errorf(blocks[wrong.task].where(wrong.setting), "%v", wrong)
	}
	c.checkFolders(top)
}

// withoutCondition lets such a task start, as CTS does.
func (t *Task) withoutCondition(b *block) {
	if b.has("condition") {
		return // and what is wrong with that has been reported
	}
	b.warnf(b.at, "task %q has no condition, so it runs only at the start and on request", t.Name)
	t.guardIfNoCondition()
}

// guardIfNoCondition keeps a task whose condition was lost in an edit from emptying its state unasked.
func (t *Task) guardIfNoCondition() {
	if t.Condition == (Condition{}) && t.Guard.MaxDestroyPercent == nil {
		t.Guard.MaxDestroyPercent = new(50)
	}
}

// checkFolders keeps one task from working in another's module.
func (c *Config) checkFolders(top *block) {
	modules := map[string]string{}
	for _, t := range c.Tasks {
		if module := t.LocalModule(); module != "" {
			modules[realPath(module)] = t.Name
		}
	}
	for _, t := range c.Tasks {
		if other, taken := modules[realPath(t.WorkingDir)]; taken && other != t.Name {
			top.errorf(top.where("task"), "the folder of task %q is %s, and the files that Lockstep writes there would replace the module of task %q", t.Name, t.WorkingDir, other)
		}
	}
}

// realPath follows the links in a path, if it exists.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func (c *Config) decodeTask(b *block, legacy map[string]NamedService) Task {
	var name string
	b.required("name", &name)
	if name != "" && !isTaskName(name) {
		b.errorf(b.where("name"), "a task's name starts with a letter or '_', and holds up to %d letters, digits, '_' and '-'; %q does not", maxTaskName, name)
	}
	c.checkWorkspace(b, name)
	return c.decodeTaskSettings(b, name, legacy)
}

func isTaskName(name string) bool { return taskName.MatchString(name) && len(name) <= maxTaskName }

// decodeTaskSettings reads all but the name.
func (c *Config) decodeTaskSettings(b *block, name string, legacy map[string]NamedService) Task {
	t := Task{Name: name, Enabled: true, Policy: c.Defaults}
	b.rename("source", "module")
	b.rename("source_input", "module_input")
	b.refuse("terraform_cloud_workspace", "is not supported")
	b.refuse("terraform_version", "is not supported; set version in the driver block")

	b.text("description", &t.Description)
	b.boolean("enabled", &t.Enabled)
	b.required("module", &t.Module)
	if n := b.last("module").single(); n != nil && n.scalar() && n.kind != stringNode {
		b.errorf(n.at, "module is a path or an address in quotes, not %s", n.kind)
	}
	b.text("version", &t.Version)
	b.labels(&t.Labels)
	b.list("providers", &t.Providers)
	b.text("working_dir", &t.WorkingDir)
	t.WorkingDir = absolute(cmp.Or(t.WorkingDir, c.taskDir(t.Name)))
	b.child("after_apply", func(b *block) {
		if b.list("command", &t.AfterApply); len(b.fields) > 0 && (len(t.AfterApply) == 0 || t.AfterApply[0] == "") {
			b.errorf(b.at, "after_apply needs command: a list of the program and its arguments")
		}
	})
	if module := t.LocalModule(); module != "" && realPath(module) == realPath(t.WorkingDir) {
		b.errorf(b.where("module"), "the task's folder is %s, and the files that Lockstep writes there would replace its module's; set another working_dir", t.WorkingDir)
	}
	c.decodeRelations(b, &t)
	t.decodeAdopt(b)
	t.decodeSources(b, legacy)
	c.decodeVariables(b, &t)
	t.decode(b)
	if t.Refresh == "drift" && t.Drift.Interval == 0 {
		b.errorf(b.where("refresh"), `refresh = "drift" needs a drift interval, or nothing would ever refresh`)
	}
	return t
}

func (c *Config) checkProviders(b *block, t Task) {
	var known []string
	for _, p := range c.Providers {
		known = append(known, p.ID())
	}
	used, env := map[string]bool{}, map[string]string{}
	for _, id := range t.Providers {
		name, _, aliased := strings.Cut(id, ".")
		_, required := c.Driver.RequiredProviders[name]
		block, found := c.providerBlock(id)
		switch {
		case used[id] || found && used[block.ID()]:
			b.errorf(b.where("providers"), "the task names the provider %q twice", id)
		case t.requiresVariable(name):
			b.errorf(b.where("providers"), "%q is the name of both a provider and a variable, and the root module needs it for the provider", name)
		case found:
			c.warnOfOtherBlock(b, id, block)
		case aliased:
			b.errorf(b.where("providers"), "there is no terraform_provider %q%s", id, suggest(id, known))
		case !required:
			// CTS allows this: the provider is then configured by its environment.
			b.warnf(b.where("providers"), "there is no terraform_provider %q, so the provider gets no arguments%s", id, suggest(id, known))
			fallthrough
		default:
			b.checkIdentifier(b.where("providers"), name)
		}
		used[id], used[block.ID()] = true, true
		for variable, value := range block.TaskEnv {
			if other, set := env[name+"."+variable]; set && other != value {
				b.errorf(b.where("providers"), "two %q providers set %s in task_env, and a task has one environment; use an argument", name, variable)
			}
			env[name+"."+variable] = value
		}
	}
}

// warnOfOtherBlock speaks up where a bare name could mean more than one block.
func (c *Config) warnOfOtherBlock(b *block, id string, chosen Provider) {
	first := c.Providers[slices.IndexFunc(c.Providers, func(p Provider) bool { return p.Name == chosen.Name })]
	switch {
	case chosen.ID() != id:
		b.warnf(b.where("providers"), "%q means the terraform_provider %q, the first of that name; write that to be sure", id, chosen.ID())
	case chosen.Alias == "" && first.Alias != "":
		b.warnf(b.where("providers"), "%q means the terraform_provider with no alias, where CTS would take the first, %q", id, first.ID())
	}
}
