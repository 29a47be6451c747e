package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// DecodeTask reads a task in the API's form, over c's defaults. Unlike a task
// in a file, it can't name the daemon's files or choose its own folder. One that
// replaces a task of the files keeps that task's folder, and needs a condition
// only if that has one. With an error, the task has whatever could be read.
func (c *Config) DecodeTask(data []byte) (Task, error) {
	r := newReport()
	var t Task
	if root := r.parseJSON("", data); root != nil {
		b := r.newBlock("task", hcl.Range{}, root)
		b.refuse("working_dir", "can be set only in a configuration file")
		b.refuse("variable_files", "can be set only in a file; send their contents as variables")
		b.refuse("services", `is the older form of condition "services", and works only in a configuration file`)
		name, _ := b.scalar("name")
		inFiles, replaces := c.Task(name)
		if replaces {
			b.fields = append(b.fields, field{name: "working_dir", value: &node{kind: stringNode, text: inFiles.WorkingDir}})
		}
		t = c.decodeTask(b, nil)
		b.list("secret_values", &t.SecretValues)
		c.checkProviders(b, t)
		if replaces && inFiles.Condition == (Condition{}) {
			t.guardIfNoCondition()
		} else {
			b.needCondition(t)
		}
		b.finish()
	}
	if len(r.problems) == 0 {
		return t, nil
	}
	messages := make([]string, len(r.problems))
	for i, p := range r.problems {
		messages[i] = p.message
	}
	return t, fmt.Errorf("invalid task: %s", strings.Join(messages, "; "))
}

func (b *block) needCondition(t Task) {
	if t.Condition == (Condition{}) && len(b.problems) == 0 {
		b.errorf(b.at, `task needs a condition, such as condition "services" { names = ["web"] }`)
	}
}

// ReadTaskFile turns a file with one task block into the API's form. Settings
// that the file leaves out stay out, so that the daemon's defaults apply.
func ReadTaskFile(path string) (name string, task json.RawMessage, err error) {
	r := newReport()
	root := r.parseFile(path)
	if root == nil {
		return "", nil, r.err()
	}
	top := r.newBlock("a task file", hcl.Range{Filename: path}, root)
	count := 0
	top.each("task", func(b *block) {
		count++
		b.refuse("services", `can't be used in a task file; write condition "services" { names = [...] }`)
		defaults := Config{Defaults: defaultPolicy()}
		defaults.Defaults.Drift.Interval = time.Minute // the daemon may have one
		t := defaults.decodeTask(b, nil)
		b.needCondition(t)

		variables := &node{kind: objectNode}
		for name, text := range t.WrittenVariables() {
			variables.add(name, b.at, &node{kind: stringNode, text: text})
		}
		out := &node{kind: objectNode, fields: slices.DeleteFunc(slices.Clone(b.fields), func(f field) bool {
			return sameName(f.name, "variables") || sameName(f.name, "variable_files") || sameName(f.name, "optional_variables")
		})}
		if len(t.OptionalVariables) > 0 {
			out.add("optional_variables", b.at, listOf(t.OptionalVariables))
		}
		if secrets := fetchedValues(b); len(secrets) > 0 { // the daemon would see plain values
			out.add("secret_values", b.at, listOf(secrets))
		}
		out.add("variables", b.at, variables)
		name = t.Name
		task, err = json.Marshal(out)
	})
	top.finish()
	if count != 1 {
		r.errorf(top.at, "a task file holds exactly one task block, and this one has %d", count)
	}
	if len(r.problems) > 0 {
		return "", nil, r.err()
	}
	return name, task, err
}
