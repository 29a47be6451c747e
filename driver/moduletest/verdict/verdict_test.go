package verdict

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

type arguments = map[string]string

// model stands in for a module with one resource, whose every change replaces the object.
type model struct {
	kind    string
	objects func(all []snapshot.Instance) map[string]arguments // by key
	fails   func(all []snapshot.Instance) bool
	with    Error
	inPlace bool
}

func (m model) Apply(data snapshot.Snapshot) (outcome Outcome, _ error) {
	var all []snapshot.Instance
	for _, key := range slices.Sorted(maps.Keys(data.Services)) {
		all = append(all, data.Services[key])
	}
	if m.fails != nil && m.fails(all) {
		m.with.Place = Place{"main.tf", 9}
		return Outcome{Errors: []Error{m.with}}, nil
	}
	objects := m.objects(all)
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		outcome.Objects = append(outcome.Objects, Object{Address: fmt.Sprintf("x.y[%q]", key), Resource: "x.y", Type: m.kind, Arguments: objects[key]})
	}
	return outcome, nil
}

func (m model) Plan(applied Outcome, data snapshot.Snapshot) (Outcome, error) {
	wanted, err := m.Apply(data)
	outcome := Outcome{Errors: wanted.Errors}
	for _, o := range applied.Objects {
		c := Change{Object: o, Destroys: true}
		if i := slices.IndexFunc(wanted.Objects, func(other Object) bool { return other.Address == o.Address }); i >= 0 {
			c.After, c.Destroys = wanted.Objects[i].Arguments, !m.inPlace
		}
		if !maps.Equal(c.Arguments, c.After) {
			outcome.Changes = append(outcome.Changes, c)
		}
	}
	return outcome, err
}

// each makes an object of each instance. Of two with one key, the later counts.
func each(object func(n int, i snapshot.Instance, all []snapshot.Instance) (key string, _ arguments)) func([]snapshot.Instance) map[string]arguments {
	return func(all []snapshot.Instance) map[string]arguments {
		objects := map[string]arguments{}
		for n, i := range all {
			key, values := object(n, i, all)
			values["status"] = i.Status
			objects[key] = values
		}
		return objects
	}
}

func byKey(values func(snapshot.Instance) arguments) func([]snapshot.Instance) map[string]arguments {
	return each(func(_ int, i snapshot.Instance, _ []snapshot.Instance) (string, arguments) { return i.Key(), values(i) })
}

func lists(all []snapshot.Instance) map[string]arguments {
	objects := map[string]arguments{}
	for _, i := range all {
		objects[i.Name] = arguments{"name": i.Name, "members": objects[i.Name]["members"] + " " + i.Address}
	}
	return objects
}

func some(is func(snapshot.Instance) bool) func([]snapshot.Instance) bool {
	return func(all []snapshot.Instance) bool { return slices.ContainsFunc(all, is) }
}

func catalogOf(instances ...snapshot.Instance) snapshot.Snapshot {
	data := snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	for _, i := range instances {
		i.Tags, i.Meta, i.NodeDatacenter = []string{"lb"}, map[string]string{"vip": "front"}, "dc1"
		data.Services[i.Key()] = i
	}
	return data
}

func TestJudge(t *testing.T) {
	sound := byKey(func(i snapshot.Instance) arguments { return arguments{"name": i.Key(), "at": i.Endpoint()} })
	always := func(all []snapshot.Instance) bool { return len(all) > 0 }
	lacksVIP := some(func(i snapshot.Instance) bool { return i.Meta["vip"] == "" })
	runs := 0
	stamped := byKey(func(i snapshot.Instance) arguments {
		runs++
		return arguments{"at": i.Endpoint(), "stamp": strings.Repeat("x", runs)}
	})
	shares := each(func(_ int, i snapshot.Instance, all []snapshot.Instance) (string, arguments) {
		return i.Key(), arguments{"at": i.Endpoint(), "share": strings.Repeat("x", len(all))}
	})
	// Two services share each host, and each has one ID and one port.
	crowded := catalogOf(
		snapshot.Instance{ID: "db", Name: "db", Node: "n1", Address: "10.0.0.1", Port: 5432}, snapshot.Instance{ID: "db", Name: "db", Node: "n2", Address: "10.0.0.2", Port: 5432},
		snapshot.Instance{ID: "web", Name: "web", Node: "n1", Address: "10.0.0.1", Port: 80}, snapshot.Instance{ID: "web", Name: "web", Node: "n2", Address: "10.0.0.2", Port: 80})
	const blocked = "not_judged: the other checks need a catalog that the module can plan"

	tests := map[string]struct {
		model
		given snapshot.Snapshot
		want  []string
	}{
		"an object for each key":    {model: model{objects: sound}},
		"the same, on shared hosts": {model: model{objects: sound}, given: crowded},
		"a list for each service":   {model: model{objects: lists}, want: []string{"note: it ignores draining"}},
		"lists, on shared hosts":    {model: model{objects: lists}, given: crowded, want: []string{"note: it ignores draining"}},
		"an object for each address": {model: model{objects: each(func(_ int, i snapshot.Instance, _ []snapshot.Instance) (string, arguments) {
			return i.Address, arguments{"name": i.Address}
		})}},
		"needs an instance": {
			model: model{objects: sound, fails: func(all []snapshot.Instance) bool { return len(all) == 0 }, with: Error{Mocked: "x.y"}},
			want:  []string{"fault: can't plan with no instance"},
		},
		"takes only a few": {
			model: model{objects: sound, fails: func(all []snapshot.Instance) bool { return len(all) > 8 }},
			want:  []string{"fault: can't plan with 16 instances"},
		},
		"needs IPv4": {
			model: model{objects: sound, fails: some(func(i snapshot.Instance) bool { return strings.Contains(i.Address, ":") })},
			want:  []string{"fault: can't plan with an IPv6 address"},
		},
		"needs a tag": {
			model: model{objects: sound, fails: some(func(i snapshot.Instance) bool { return len(i.Tags) == 0 })},
			want:  []string{"fault: can't plan with no tags"},
		},
		"needs meta": {
			model: model{objects: sound, fails: lacksVIP, with: Error{Expression: "s.meta.vip"}},
			want:  []string{"fault: can't plan for an instance that lacks some meta", blocked},
		},
		"needs meta that it is given": {model: model{objects: sound, fails: lacksVIP}, given: crowded, want: []string{"note: can't plan with no meta"}},
		"takes one service": {
			model: model{objects: sound, fails: some(func(i snapshot.Instance) bool { return i.Name != MadeUpService })},
			want:  []string{"note: can't plan with two services"},
		},
		"fails on a data source": {
			model: model{objects: sound, fails: always, with: Error{Mocked: "data.x.y"}},
			want:  []string{"not_judged: it fails with one instance, but the made-up attributes of data.x.y may be the cause", blocked},
		},
		"fails on a made-up variable": {
			model: model{objects: sound, fails: always, with: Error{Variables: []string{"services", "prefix"}}},
			want:  []string{"not_judged: it fails with one instance, but the made-up value of var.prefix may be the cause", blocked},
		},
		"has a typo beside a mock": {
			model: model{objects: sound, fails: always, with: Error{Summary: "Unsupported argument", Mocked: "data.x.y"}},
			want:  []string{"fault: can't plan with any catalog", blocked},
		},
		"keyed by ID": {
			model: model{objects: sound, with: Error{Summary: "Duplicate object key"}, fails: func(all []snapshot.Instance) bool {
				return len(slices.CompactFunc(slices.Clone(all), func(a, b snapshot.Instance) bool { return a.ID == b.ID })) < len(all)
			}},
			want: []string{"fault: keys collide with one ID on two nodes"},
		},
		"merged by ID": {
			model: model{objects: each(func(_ int, i snapshot.Instance, _ []snapshot.Instance) (string, arguments) {
				return i.ID, arguments{"at": i.Endpoint()}
			})},
			want: []string{"fault: two instances become one object"},
		},
		"named by address": {
			model: model{objects: byKey(func(i snapshot.Instance) arguments { return arguments{"name": "host_" + i.Address, "comment": i.ID} })},
			want:  []string{"fault: two instances become one object"},
		},
		"named by a digest of the address": {
			model: model{objects: byKey(func(i snapshot.Instance) arguments {
				return arguments{"name": fmt.Sprintf("%x", i.Address), "comment": i.ID}
			})},
			want: []string{"fault: two instances become one object"},
		},
		"named by service, with a member each": {
			model: model{objects: byKey(func(i snapshot.Instance) arguments { return arguments{"name": i.Name, "member": i.Endpoint()} })}, given: crowded,
		},
		"named by an ID that is the service's name": {
			model: model{objects: byKey(func(i snapshot.Instance) arguments { return arguments{"name": i.ID, "member": i.Endpoint()} })}, given: crowded,
			want: []string{"fault: two instances become one object"},
		},
		"counted, and named by a digest": {
			model: model{inPlace: true, objects: func(all []snapshot.Instance) map[string]arguments {
				objects := map[string]arguments{"all": {"members": fmt.Sprint(all)}}
				for n, i := range all {
					objects[strconv.Itoa(n)] = arguments{"name": fmt.Sprintf("%x", i.Key())}
				}
				return objects
			}},
			want: []string{"fault: one leaving replaces others' objects"},
		},
		"named by address, with a port": {
			model: model{objects: byKey(func(i snapshot.Instance) arguments { return arguments{"name": i.Address, "port": strconv.Itoa(i.Port)} })},
			want:  []string{"not_judged: two instances become one object, unless the device tells them apart by port"},
		},
		"counted": {
			model: model{inPlace: true, objects: each(func(n int, i snapshot.Instance, _ []snapshot.Instance) (string, arguments) {
				return strconv.Itoa(n), arguments{"at": i.Endpoint()}
			})},
			given: crowded, want: []string{"fault: one leaving replaces others' objects"},
		},
		"has a share of the whole": {model: model{objects: shares}, want: []string{"fault: one leaving replaces others' objects"}},
		"may change its share in place": {
			model: model{objects: shares, inPlace: true},
			want:  []string{"not_judged: one leaving changes the share of others' objects, and only the provider knows whether that replaces them"},
		},
		"has a timestamp":               {model: model{objects: stamped}, want: []string{"fault: a second run is not empty"}},
		"has a timestamp, as a trigger": {model: model{objects: stamped, kind: "null_resource"}, want: []string{"note: a trigger fires in every run"}},
		"lists all in each object": {
			model: model{kind: "terraform_data", inPlace: true, objects: each(func(_ int, i snapshot.Instance, all []snapshot.Instance) (string, arguments) {
				return i.Key(), arguments{"self": i.Key(), "peers": lists(all)[i.Name]["members"]}
			})},
			want: []string{"note: its cost grows faster than its input"},
		},
		"takes none of them": {
			model: model{objects: func([]snapshot.Instance) map[string]arguments { return nil }},
			want:  []string{"not_judged: no object shows any of the instances, so little was tested"},
		},
	}
	module := Module{Takes: map[string]Variable{services: {IsUsed: true}}, MadeUp: []string{"prefix"}, Resources: map[string]Resource{"x.y": {Place: Place{"main.tf", 5}}}}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			findings, err := Judge(test.model, module, test.given)
			testenv.Must(t, err)
			var got []string
			for _, f := range findings {
				got = append(got, fmt.Sprintf("%s: %s", f.Level, f.Message))
			}
			testenv.Equal(t, "findings", got, test.want)
		})
	}
}

type brokenSandbox struct{ model }

func (brokenSandbox) Plan(Outcome, snapshot.Snapshot) (Outcome, error) {
	return Outcome{}, errors.ErrUnsupported
}

func TestNoVerdictWithoutTheEngine(t *testing.T) {
	module := Module{Takes: map[string]Variable{services: {IsUsed: true}}}
	if findings, err := Judge(brokenSandbox{model{objects: lists}}, module, snapshot.Snapshot{}); !errors.Is(err, errors.ErrUnsupported) || findings != nil {
		t.Errorf("got %v and %v, want only the sandbox's error", findings, err)
	}
}

func TestMarksAreFoundWhole(t *testing.T) {
	object := Object{Address: `x.y["web"]`, Arguments: arguments{"name": "HOST_10-0-0-11", "pool": "web", "zone": "a.test"}}
	for mark, want := range map[string]bool{"10.0.0.11": true, "web": true, "10.0.0.1": false, "web-a": false, "": false} {
		testenv.Equal(t, "it has "+mark, object.words().has(mark), want)
	}
}
