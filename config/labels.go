package config

import (
	"fmt"
	"regexp"
	"strings"
)

var labelName = regexp.MustCompile(`^[\w][\w./-]*$`)

func (b *block) labels(to *map[string]string) {
	b.dictionary("labels", to)
	for name := range *to {
		if !labelName.MatchString(name) {
			b.errorf(b.where("labels"), "a label's name holds letters, digits, '_', '.', '/' and '-'; %q does not", name)
		}
	}
}

// HasLabels reports whether the task has all of the given labels. It is true if none are given.
func (t Task) HasLabels(labels map[string]string) bool {
	for name, value := range labels {
		if own, has := t.Labels[name]; !has || own != value {
			return false
		}
	}
	return true
}

// ParseLabels reads labels that are each written as NAME=VALUE.
func ParseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if _, repeated := labels[name]; !found || repeated || !labelName.MatchString(name) {
			return nil, fmt.Errorf("a label is NAME=VALUE, with each name once, and not %q", pair)
		}
		labels[name] = value
	}
	return labels, nil
}
