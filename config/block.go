package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/hcl/v2"
)

// block is the decoder's view of an object, or of several that merge. Each
// method reads one setting, loosely typed as in CTS, and leaves its target
// alone where the setting is absent. finish reports whatever nobody asked for.
type block struct {
	*report
	name   string
	at     hcl.Range
	fields []field
	asked  []string
}

// newBlock merges objects, and lists of objects, in order.
func (r *report) newBlock(name string, at hcl.Range, nodes ...*node) *block {
	b := &block{report: r, name: name, at: at}
	for _, n := range nodes {
		for _, object := range r.objects(name, n) {
			b.fields = append(b.fields, object.fields...)
		}
	}
	return b
}

func (r *report) objects(name string, n *node) []*node {
	switch n.kind {
	case objectNode:
		return []*node{n}
	case listNode:
		var objects []*node
		for _, item := range n.items {
			objects = append(objects, r.objects(name, item)...)
		}
		return objects
	case nullNode:
	default:
		r.errorf(n.at, "%s must be a block, not %s", name, n.kind)
	}
	return nil
}

// take returns every setting of that name, except null ones.
func (b *block) take(name string) []field {
	b.asked = append(b.asked, name)
	var found []field
	for _, f := range b.fields {
		if sameName(f.name, name) && f.value.kind != nullNode {
			found = append(found, f)
		}
	}
	return found
}

func (b *block) has(name string) bool { return len(b.take(name)) > 0 }

// wasAsked reports whether the decoder has looked for a setting of that name.
func (b *block) wasAsked(name string) bool {
	return slices.ContainsFunc(b.asked, func(asked string) bool { return sameName(asked, name) })
}

// hasValues reports whether any setting is more than blank.
func (b *block) hasValues() bool {
	return slices.ContainsFunc(b.fields, func(f field) bool { return !f.value.blank() })
}

// clone returns a block with the same settings, none of which has been asked for.
func (b *block) clone() *block {
	return &block{report: b.report, name: b.name, at: b.at, fields: slices.Clone(b.fields)}
}

// digest is a stored format; see Task.BlockDigest. Take it before decoding, which renames and drops settings.
func (b *block) digest() string {
	return digest((&node{kind: objectNode, fields: b.fields}).asWritten())
}

// where is the place of a setting, or of the block if it has none.
func (b *block) where(name string) hcl.Range {
	if found := b.take(name); len(found) > 0 {
		return found[len(found)-1].at
	}
	return b.at
}

// last returns the value that wins, or nil. It warns of a repeat within one block.
func (b *block) last(name string) *node {
	found := b.take(name)
	if len(found) == 0 {
		return nil
	}
	for i, f := range found[1:] {
		if f.owner == found[i].owner {
			b.warnf(f.at, "%s is set twice; the last value is used", name)
		}
	}
	return found[len(found)-1].value
}

// rename reads an older spelling as the newer one.
func (b *block) rename(older, newer string) {
	for i, f := range b.fields {
		if sameName(f.name, older) {
			b.warnf(f.at, "%s is the older name of %s", older, newer)
			b.fields[i].name = newer
		}
	}
}

// refuse reports a setting that is known and can't be used, unless it is blank.
func (b *block) refuse(name, why string) {
	b.fields = slices.DeleteFunc(b.fields, func(f field) bool {
		if sameName(f.name, name) && !f.value.blank() {
			b.errorf(f.at, "%s %s", name, why)
		}
		return sameName(f.name, name)
	})
}

// finish reports each setting that the decoder has not asked for.
func (b *block) finish() {
	for _, f := range b.fields {
		if !b.wasAsked(f.name) {
			b.errorf(f.at, "unknown setting %q in %s%s", f.name, b.name, suggest(f.name, b.asked))
		}
	}
}

// child decodes the merger of every block called name, present or not.
func (b *block) child(name string, decode func(*block)) {
	var parts []*node
	for _, f := range b.take(name) {
		parts = append(parts, f.value)
	}
	child := b.newBlock(name, b.where(name), parts...)
	decode(child)
	child.finish()
}

// each decodes every block called name on its own.
func (b *block) each(name string, decode func(*block)) {
	for _, f := range b.take(name) {
		for _, object := range b.objects(name, f.value) {
			child := b.newBlock(name, object.at, object)
			decode(child)
			child.finish()
		}
	}
}

// eachLabelled decodes every `name "label" {}` on its own. Where labels are
// given, no other is accepted, and decode gets the spelling from that list.
func (b *block) eachLabelled(name string, labels []string, decode func(label string, body *block)) {
	b.each(name, func(outer *block) {
		for _, f := range outer.fields {
			label := f.name
			outer.asked = append(outer.asked, label)
			if f.value.kind == nullNode {
				continue
			}
			if f.value.scalar() {
				b.errorf(f.at, `%s needs a label, as in %s "NAME" { ... }`, name, name)
				outer.fields = nil
				return
			}
			if labels != nil {
				i := slices.IndexFunc(labels, func(known string) bool { return sameName(known, label) })
				if i < 0 {
					b.errorf(f.at, "%s %q is not supported, only %s%s", name, label, strings.Join(labels, ", "), suggest(label, labels))
					continue
				}
				label = labels[i]
			}
			for _, object := range b.objects(name, f.value) {
				body := b.newBlock(name+" "+strconv.Quote(label), f.at, object)
				decode(label, body)
				body.finish()
			}
		}
	})
}

// rest returns the settings that nobody has asked for, as one object.
func (b *block) rest() *node {
	rest := &node{kind: objectNode, at: b.at}
	b.fields = slices.DeleteFunc(b.fields, func(f field) bool {
		if b.wasAsked(f.name) {
			return false
		}
		rest.add(f.name, f.at, f.value)
		return true
	})
	return rest
}

// scalar returns a setting's text, and whether it has any. An empty string is
// as if the setting were absent.
func (b *block) scalar(name string) (string, bool) {
	text, _ := b.literal(name)
	return text, text != ""
}

// literal is scalar for the few settings in which an empty string means something.
func (b *block) literal(name string) (string, bool) {
	n := b.last(name).single()
	switch {
	case n == nil:
		return "", false
	case !n.scalar():
		b.errorf(n.at, "%s takes a single value, not %s", name, n.kind)
		return "", false
	}
	return n.text, true
}

func (b *block) text(name string, to *string) bool {
	text, ok := b.scalar(name)
	if ok {
		*to = text
	}
	return ok
}

func (b *block) required(name string, to *string) {
	if reported := len(b.problems); !b.text(name, to) && len(b.problems) == reported {
		b.errorf(b.where(name), "%s needs %s", b.name, name)
	}
}

func (b *block) choice(name string, to *string, choices ...string) {
	text, ok := b.scalar(name)
	if !ok {
		return
	}
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) }); i >= 0 {
		*to = choices[i]
		return
	}
	b.errorf(b.where(name), "%s is %q, which is not one of %s%s", name, text, strings.Join(choices, ", "), suggest(text, choices))
}

func (b *block) boolean(name string, to *bool) {
	if text, ok := b.literal(name); ok {
		value, err := strconv.ParseBool(text)
		if err != nil && text != "" { // CTS reads an empty string as false
			b.errorf(b.where(name), "%s is true or false, not %q", name, text)
		}
		*to = value
	}
}

// enabled reads the switch of a block that setting any other field turns on.
func (b *block) enabled(to *bool) {
	*to = *to || b.hasValues()
	b.boolean("enabled", to)
}

func (b *block) integer(name string, to *int, least, most int) bool {
	text, ok := b.scalar(name)
	if !ok {
		return false
	}
	value, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	if err != nil || value < least || value > most {
		b.errorf(b.where(name), "%s is a whole number from %d to %d, not %q", name, least, most, text)
		return false
	}
	*to = value
	return true
}

func (b *block) duration(name string, to *time.Duration, least time.Duration) bool {
	text, ok := b.scalar(name)
	if !ok {
		return false
	}
	const most = 10 * 365 * 24 * time.Hour // leaves room to multiply
	value, err := time.ParseDuration(text)
	_, notNumber := strconv.ParseFloat(text, 64)
	switch {
	case err != nil && notNumber == nil:
		b.errorf(b.where(name), `%s needs a unit, as in "%ss"`, name, text)
	case err != nil || value > most:
		b.errorf(b.where(name), `%s is a duration such as "30s" or "5m", not %q`, name, text)
	case value < least:
		b.errorf(b.where(name), "%s must be at least %s", name, least)
	default:
		*to = value
		return true
	}
	return false
}

// size reads a number of bytes.
func (b *block) size(name string, to *int64) {
	text, ok := b.scalar(name)
	if !ok {
		return
	}
	const most = 1 << 50
	value, err := humanize.ParseBytes(text)
	_, notNumber := strconv.ParseFloat(text, 64)
	switch {
	case err != nil || value > most:
		b.errorf(b.where(name), `%s is a size such as "512MiB" or "2GB", not %q`, name, text)
	case value > 0 && notNumber == nil:
		b.errorf(b.where(name), `%s needs a unit, as in "%sMiB"`, name, text)
	default:
		*to = int64(value)
	}
}

// list also takes one value for a list of one.
func (b *block) list(name string, to *[]string) {
	n := b.last(name)
	if n == nil || n.kind == stringNode && n.text == "" {
		return
	}
	items := n.items
	if n.kind != listNode {
		items = []*node{n}
	}
	*to = nil
	for _, item := range items {
		if !item.scalar() {
			b.errorf(item.at, "%s is a list of strings, and can't hold %s", name, item.kind)
			continue
		}
		*to = append(*to, item.text)
	}
}

func (b *block) dictionary(name string, to *map[string]string) {
	b.child(name, func(entries *block) {
		for _, f := range entries.rest().fields {
			value := f.value.single()
			if value == nil || !value.scalar() {
				b.errorf(f.at, "%s holds strings, and %q is %s", name, f.name, f.value.kind)
				continue
			}
			if *to == nil {
				*to = map[string]string{}
			}
			(*to)[f.name] = value.text
		}
	})
}

func (b *block) checkRegexps(name string, expressions ...string) {
	for _, expression := range expressions {
		if _, err := regexp.Compile(expression); err != nil {
			b.errorf(b.where(name), "%s is not a valid regular expression: %v", name, err)
		}
	}
}
