package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

var (
	// filledVariables are those that Lockstep gives to a module.
	filledVariables = []string{"services", "catalog_services", "consul_kv"}
	// metaArguments are a module block's own settings, so no module can declare them.
	metaArguments = []string{"source", "version", "providers", "count", "for_each", "depends_on", "lifecycle", "locals"}
)

func isReservedVariable(name string) bool {
	return slices.Contains(filledVariables, name) || slices.Contains(metaArguments, name) || strings.HasPrefix(name, "services_parts_")
}

// requiresVariable reports whether a task has a variable that its module must declare.
func (t Task) requiresVariable(name string) bool {
	_, isSet := t.Variables[name]
	return isSet && !slices.Contains(t.OptionalVariables, name)
}

// decodeVariables merges variable_files, in order, and then variables. A file may be
// shared with other modules, as with Terraform's -var-file, so its values are optional.
func (t *Task) decodeVariables(b *block) {
	values, texts, optional := map[string]string{}, map[string]string{}, map[string]bool{}
	set := func(at hcl.Range, name string, value cty.Value) {
		b.checkIdentifier(at, name)
		if isReservedVariable(name) {
			b.errorf(at, "a task's variable can't be called %q", name)
		}
		values[name] = hcltext.Value(value)
		delete(texts, name)
	}

	var files []string
	b.list("variable_files", &files)
	for _, path := range files {
		b.readVariableFile(path, func(at hcl.Range, name string, value cty.Value) {
			if isReservedVariable(name) {
				b.warnf(at, "a task's variable can't be called %q, so it is left out", name)
				return
			}
			set(at, name, value)
			optional[name] = true
		})
	}
	fromFiles := maps.Clone(values)
	b.child("variables", func(entries *block) {
		for _, f := range entries.rest().fields {
			value := b.variableValue(f)
			if earlier, clash := fromFiles[f.name]; clash && earlier != hcltext.Value(value) {
				b.warnf(f.at, "variable %q is also set in variable_files; this value is used, where CTS would use the file's", f.name)
			}
			set(f.at, f.name, value)
			delete(optional, f.name)
			isText := value.IsNull() || value.Type() == cty.String || value.Type().IsPrimitiveType() && f.value.text == values[f.name]
			if f.value.kind == stringNode && !isText {
				texts[f.name] = f.value.text
			}
		}
	})

	var named []string
	b.list("optional_variables", &named)
	for _, name := range named {
		if _, isSet := values[name]; !isSet {
			b.errorf(b.where("optional_variables"), "optional_variables names %q, and the task has no such variable", name)
		}
		optional[name] = true
	}
	if len(values) > 0 {
		t.Variables, t.OptionalVariables = values, slices.Sorted(maps.Keys(optional))
	}
	if len(texts) > 0 {
		t.VariableTexts = texts
	}
}

// variableValue reads an entry of variables. A string holds an HCL value, as in the
// API. One that makes no attempt at that, such as an address or a sentence, is text.
func (b *block) variableValue(f field) cty.Value {
	if f.value.kind != stringNode || f.value.call != "" {
		return f.value.value()
	}
	parsed, err := ParseValue(f.value.text)
	if err == nil {
		return parsed
	}
	firstLine, _, _ := strings.Cut(f.value.text, "\n")
	if _, unparsed := ParseValue(firstLine); unparsed == nil || looksLikeHCL.MatchString(f.value.text) && !bracketedText.MatchString(f.value.text) {
		b.errorf(f.at, "variable %q: %v", f.name, err)
	}
	return f.value.value()
}

var (
	// looksLikeHCL matches the start of a collection, a quoted string or a call.
	looksLikeHCL = regexp.MustCompile(`^\s*([\[{"]|\w+\()`)
	// bracketedText matches what only starts like a list, as "[::1]", "[::1]:80" and "[prod] web" do.
	bracketedText = regexp.MustCompile(`^\[([[:xdigit:].]*:[[:xdigit:].:]*\]$|[\w.:%-]+\][^\],\n]*[^\],\s]$)`)
)

// Variable returns the value for a variable that the module declares with some type.
func (t Task) Variable(name string, declared cty.Type) (cty.Value, error) {
	if text, hasText := t.VariableTexts[name]; hasText && declared.Equals(cty.String) {
		return cty.StringVal(text), nil
	}
	return ParseValue(t.Variables[name])
}

// WrittenVariables returns the variables as strings that give the same task again.
func (t Task) WrittenVariables() map[string]string {
	written := maps.Clone(t.Variables)
	maps.Copy(written, t.VariableTexts)
	return written
}

func (b *block) readVariableFile(path string, set func(hcl.Range, string, cty.Value)) {
	if isJSON(path) {
		if root := b.parseFile(path); root != nil {
			for _, f := range root.fields {
				set(f.at, f.name, f.value.value())
			}
		}
		return
	}
	// A .tfvars file is Terraform's own HCL, where $${ is an escape.
	src, err := ReadText(path)
	if err != nil {
		b.errorf(b.where("variable_files"), "reading %s: %v", path, err)
		return
	}
	if !b.checkLength(path, src) || !b.checkDepth(path, src) {
		return
	}
	file, diags := hclsyntax.ParseConfig(append(src, '\n'), path, hcl.InitialPos)
	if b.diagnostics(diags); diags.HasErrors() {
		return
	}
	attributes, diags := file.Body.JustAttributes()
	b.diagnostics(diags)
	for name, attribute := range attributes {
		value, diags := attribute.Expr.Value(nil)
		if b.diagnostics(diags); diags.HasErrors() {
			continue
		}
		if err := checkNumbers(value); err != nil {
			b.errorf(attribute.Range, "%v", err)
			continue
		}
		set(attribute.NameRange, name, value)
	}
}

// TaskWithVariables returns a task that has nothing but the variables of some files, as if they were its variable_files.
func TaskWithVariables(paths []string) (Task, error) {
	r, settings := newReport(), &node{kind: objectNode}
	settings.add("variable_files", hcl.Range{}, listOf(paths))
	var t Task
	t.decodeVariables(r.newBlock("task", hcl.Range{}, settings))
	return t, r.err()
}
