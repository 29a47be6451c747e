package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"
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
		blockDigest := b.digest()
		t := c.decodeTask(b, legacy)
		t.BlockDigest = blockDigest
		if t.Condition == (Condition{}) {
			t.allowNoCondition(b)
		}
		c.checkProviders(b, t)
		c.noteTaskSecrets(b)
		if first, taken := names[t.Name]; taken && t.Name != "" {
			b.errorf(b.where("name"), "there is already a task %q, at %s", t.Name, first)
		} else if other, taken := folders[t.WorkingDir]; taken && t.Name != "" {
			b.errorf(b.where("working_dir"), "task %q already works in %s", other, t.WorkingDir)
		}
		names[t.Name], folders[t.WorkingDir] = location(b.at), t.Name
		c.Tasks, blocks[t.Name] = append(c.Tasks, t), b
	})
	c.decodeTaskSets(top, blocks)
	if wrong, ok := errors.AsType[*relationError](c.checkRelations()); ok {
		top.errorf(blocks[wrong.task].where(wrong.setting), "%v", wrong)
	}
	c.checkFolders(top)
}

// allowNoCondition lets a task with no condition start, as CTS does.
func (t *Task) allowNoCondition(b *block) {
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
	t.decodeVariables(b)
	t.decode(b)
	if t.Refresh == "drift" && t.Drift.Interval == 0 {
		b.errorf(b.where("refresh"), `refresh = "drift" needs a drift interval, or nothing would ever refresh`)
	}
	return t
}
