package moduletest

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/moduletest/verdict"
)

const (
	modulePrefix   = "module." + taskName + "."
	variablePrefix = modulePrefix + "var."
)

// source is the text of the module and those that it calls.
type source struct {
	dir       workdir.Dir
	tree      tfmodule.Tree
	tracer    tfmodule.Tracer
	originals map[string]string // the path of each file, by that of its copy
	texts     map[string][]byte // by path
	shownAs   map[string]string // by path
	resources map[string]verdict.Resource
}

func (s *source) placeOf(at hcl.Range) verdict.Place {
	return verdict.Place{File: s.shownAs[at.Filename], Line: at.Start.Line}
}

func (s *source) placeOfVariable(name string) verdict.Place {
	for _, variable := range s.tree.Modules[taskName].Blocks("variable", "name") {
		if variable.Labels[0] == name {
			return s.placeOf(variable.DefRange)
		}
	}
	return verdict.Place{}
}

// describe returns what the rules need. Its addresses begin inside the module.
func (s *source) describe(takes, madeUp []string) verdict.Module {
	m := verdict.Module{Takes: map[string]verdict.Variable{}, MadeUp: madeUp, Resources: s.resources}
	for _, name := range takes {
		m.Takes[name] = verdict.Variable{Place: s.placeOfVariable(name), IsUsed: s.tracer.IsUsed(variablePrefix + name)}
	}
	for _, at := range s.tracer.NestedLoops(variablePrefix + "services") {
		m.NestedLoops = append(m.NestedLoops, s.placeOf(at))
	}
	return m
}

// readResources describes each resource and data source.
func (s *source) readResources() map[string]verdict.Resource {
	resources := map[string]verdict.Resource{}
	for address, blocks := range s.tree.Blocks("resource", "data", "ephemeral") {
		r := verdict.Resource{Place: s.placeOf(blocks[0].DefRange), Arguments: map[string]verdict.Place{}}
		for _, block := range blocks {
			attributes, _ := block.Body.JustAttributes() // in JSON, that takes in the blocks
			for name, attribute := range attributes {
				r.Arguments[name] = s.placeOf(attribute.NameRange)
			}
			for _, dynamic := range tfmodule.Blocks(block.Body, "dynamic", "type") {
				r.Arguments[dynamic.Labels[0]] = s.placeOf(dynamic.DefRange)
			}
			if native, is := block.Body.(*hclsyntax.Body); is {
				for _, nested := range native.Blocks {
					r.Arguments[nested.Type] = s.placeOf(nested.DefRange())
				}
			}
			if provisioners := tfmodule.Blocks(block.Body, "provisioner", "type"); len(provisioners) > 0 {
				r.Provisioner = s.placeOf(provisioners[0].DefRange)
			}
		}
		resources[strings.TrimPrefix(address, modulePrefix)] = r
	}
	return resources
}

var (
	argumentLine = regexp.MustCompile(`^\s*([\w-]+)\s*=`)
	shadowPath   = regexp.MustCompile(shadowDir + `/[^\s:]+`)
)

// explain adds to an engine's error what the source says of its place.
func (s *source) explain(d engine.Diagnostic) verdict.Error {
	e := verdict.Error{Summary: d.Summary, Detail: shadowPath.ReplaceAllStringFunc(d.Detail, func(path string) string {
		if original, isCopy := s.originals[path]; isCopy {
			return s.shownAs[original]
		}
		return path
	})}
	path, inModule := s.originals[d.Range.Filename]
	if !inModule { // the root module passes a variable that the module refuses
		root, _ := os.ReadFile(s.dir.Path(d.Range.Filename))
		if lines := strings.Split(string(root), "\n"); d.Range.Start.Line > 0 && d.Range.Start.Line <= len(lines) {
			if match := argumentLine.FindStringSubmatch(lines[d.Range.Start.Line-1]); match != nil {
				e.Place, e.Variables = s.placeOfVariable(match[1]), match[1:]
			}
		}
		return e
	}

	at := hcl.Range{Filename: path, Start: hcl.Pos{Line: d.Range.Start.Line, Byte: d.Range.Start.Byte}, End: hcl.Pos{Byte: d.Range.End.Byte}}
	trace := s.tracer.Trace(at)
	e.Place, e.Expression, e.Variables = s.placeOf(at), string(trace.Range.SliceBytes(s.texts[path])), variablesAmong(trace.Sources)
	e.LooksUp = slices.ContainsFunc(variablesAmong(trace.Key), verdict.IsOfConsul) && !slices.ContainsFunc(variablesAmong(trace.Table), verdict.IsOfConsul)
	for _, address := range trace.Sources {
		address = strings.TrimPrefix(address, modulePrefix)
		if _, isBlock := s.resources[address]; isBlock && e.Mocked == "" && !strings.Contains("."+address, ".terraform_data.") {
			e.Mocked = address
		}
	}
	return e
}

func variablesAmong(addresses []string) (names []string) {
	for _, address := range addresses {
		if name, is := strings.CutPrefix(address, variablePrefix); is {
			names = append(names, name)
		}
	}
	return names
}
