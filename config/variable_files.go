package config

import "github.com/hashicorp/hcl/v2"

// TaskWithVariables returns a task that has nothing but the variables of some files, as if they were its variable_files.
func TaskWithVariables(paths []string) (Task, error) {
	r, list := newReport(), &node{kind: listNode}
	for _, path := range paths {
		list.items = append(list.items, &node{kind: stringNode, text: path})
	}
	var t Task
	new(Config).decodeVariables(r.newBlock("task", hcl.Range{}, &node{kind: objectNode, fields: []field{{name: "variable_files", value: list}}}), &t)
	return t, r.err()
}
