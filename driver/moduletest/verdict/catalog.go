package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// The variables that Lockstep fills.
const (
	services        = "services"
	catalogServices = "catalog_services"
	consulKV        = "consul_kv"
	nodes           = "nodes"
	intentions      = "intentions"
	serviceName     = "service_name"
	dependencies    = "dependencies"
)

var otherVariables = []string{catalogServices, consulKV, nodes, intentions}

// IsOfConsul reports whether a variable has Consul's data.
func IsOfConsul(variable string) bool {
	return entryNames[variable] != "" || variable == serviceName
}

// entryNames says what each variable has one of.
var entryNames = map[string]string{services: "instance", catalogServices: "service", consulKV: "key", nodes: "node", intentions: "intention"}

// MadeUpService is the name of the service that a module is tried with, unless the operator gives instances.
const MadeUpService = "web"

// The ports of two instances on one host. No module is likely to have them of its own.
const firstPort, secondPort = "20481", "20482"

// catalog is one input for the module.
type catalog struct {
	data  snapshot.Snapshot
	title string   // follows "can't plan"
	shown []string // the keys of the instances that the title is about
	mend  string   // for a module that can't plan with it
}

// describe says what the catalog is, in one line.
func (c catalog) describe() string {
	var instances []string
	for _, key := range c.shown {
		i := c.data.Services[key]
		instances = append(instances, fmt.Sprintf("%s on %s at %s", i.ID, i.Node, i.Endpoint()))
	}
	return strings.TrimSuffix(strings.TrimPrefix(c.title, "with ")+": "+strings.Join(instances, ", "), ": ")
}

// found returns a finding with the catalog as its input.
func (c catalog) found(f Finding) Finding {
	f.Input, f.Inputs = c.describe(), &c.data
	return f
}

const mendOrdinary = "Mend the expression. If the module is only for instances with certain names, tags or meta, pass such instances with -inputs."

// ordinaryCatalog has three entries for each variable that the module takes, or those that the operator gave.
func (j *judge) ordinaryCatalog() catalog {
	data := snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	for n, key := range slices.Sorted(maps.Keys(j.given.Services)) {
		i, filler := j.given.Services[key], madeUpInstance(MadeUpService, 100+n)
		i.ID, i.Name, i.Status = cmp.Or(i.ID, key), cmp.Or(i.Name, filler.Name), cmp.Or(i.Status, filler.Status)
		i.Node, i.Address, i.NodeDatacenter = cmp.Or(i.Node, filler.Node), cmp.Or(i.Address, filler.Address), cmp.Or(i.NodeDatacenter, filler.NodeDatacenter)
		data.Services[key] = i
	}
	madeUp := snapshot.Snapshot{Catalog: map[string][]string{}, KV: map[string]string{}, Nodes: map[string]snapshot.Node{}, Intentions: map[string]snapshot.Intention{}}
	for n, name := range []string{"billing", "search", "shop"} {
		i := madeUpInstance(MadeUpService, n)
		if !j.isGiven(services) {
			data.Services[i.Key()] = i
		}
		madeUp.Catalog[name], madeUp.KV["example/"+name] = i.Tags, strconv.Itoa(n+1)
		madeUp.Nodes[i.Node] = snapshot.Node{ID: i.NodeID, Name: i.Node, Address: i.Address, Datacenter: i.NodeDatacenter, TaggedAddresses: i.NodeTaggedAddresses, Meta: i.NodeMeta}
		destination := []string{"search", "shop", "billing"}[n]
		madeUp.Intentions[name+" => "+destination] = snapshot.Intention{
			Source: name, SourceNamespace: "default", Destination: destination, DestinationNamespace: "default", Action: "allow", Precedence: 9, Meta: map[string]string{},
		}
	}
	data.Catalog, data.KV = choose(j.module, catalogServices, j.given.Catalog, madeUp.Catalog), choose(j.module, consulKV, j.given.KV, madeUp.KV)
	data.Nodes, data.Intentions = choose(j.module, nodes, j.given.Nodes, madeUp.Nodes), choose(j.module, intentions, j.given.Intentions, madeUp.Intentions)

	c := catalog{data: data, title: "with an ordinary catalog", mend: mendOrdinary}
	switch {
	case !j.module.Takes[services].IsUsed:
	case j.isGiven(services):
		c.title = "with the instances of -inputs"
	default:
		c.title, c.shown = "with several instances", slices.Sorted(maps.Keys(data.Services))
	}
	return c
}

func choose[V any](m Module, variable string, given, madeUp map[string]V) map[string]V {
	if _, takes := m.Takes[variable]; !takes {
		return nil
	}
	if len(given) > 0 {
		return given
	}
	return madeUp
}

// madeUpInstance returns one with a host of its own. Its names have no digits, which a module's count could be taken for.
func madeUpInstance(service string, n int) snapshot.Instance {
	letters, address := strings.Repeat("z", n/26)+string(rune('a'+n%26)), fmt.Sprintf("10.20.%d.%d", 30+n/200, 11+n%200)
	return snapshot.Instance{
		ID: service + "-" + letters, Name: service, Address: address, Port: 8080, Status: "passing",
		Tags: []string{"example"}, Meta: map[string]string{"example": "1"}, UserDefinedMeta: map[string]string{},
		Node: "node-" + letters, NodeID: fmt.Sprintf("00000000-0000-4000-8000-%012d", n+1), NodeAddress: address, NodeDatacenter: "dc1",
		NodeTaggedAddresses: map[string]string{"lan": address, "lan_ipv4": address, "wan": address, "wan_ipv4": address},
		NodeMeta:            map[string]string{"consul-network-segment": ""},
	}
}

// onHostOf returns an instance that has moved to another's node and address.
func onHostOf(i, host snapshot.Instance) snapshot.Instance {
	i.Address, i.Node, i.NodeID, i.NodeAddress, i.NodeTaggedAddresses = host.Address, host.Node, host.NodeID, host.NodeAddress, host.NodeTaggedAddresses
	return i
}

// copyOf returns another instance of the same service, with the same tags and meta.
func copyOf(i snapshot.Instance, n int) snapshot.Instance {
	other := madeUpInstance("copy", 52+n)
	i.ID = other.ID
	return onHostOf(i, other)
}

// variant returns a catalog in which instances have been edited.
func (c catalog) variant(title, mend string, edit func(map[string]snapshot.Instance) (shown []string)) catalog {
	c.data.Services = maps.Clone(c.data.Services)
	c.title, c.mend, c.shown = title, mend, edit(c.data.Services)
	return c
}

// put stores an instance in the place of the one at a key, and returns its own key.
func put(all map[string]snapshot.Instance, former string, i snapshot.Instance) string {
	delete(all, former)
	all[i.Key()] = i
	return i.Key()
}

func (c catalog) only(key string) catalog {
	return c.variant("with one instance", mendOrdinary, func(all map[string]snapshot.Instance) []string {
		maps.DeleteFunc(all, func(other string, _ snapshot.Instance) bool { return other != key })
		return []string{key}
	})
}

func (c catalog) withIPv6(key string) catalog {
	const mend = `Handle IPv6 addresses, or leave those instances out. can(regex(":", s.address)) tells them from the others.`
	return c.variant("with an IPv6 address", mend, func(all map[string]snapshot.Instance) []string {
		i := all[key]
		i.Address = "fd00:20::11"
		all[key] = i
		return []string{key}
	})
}

const (
	mendTags = `Test for the tag with contains(), or give a default with try(). If each instance is sure to have it, pass such instances with -inputs.`
	mendMeta = `Give a default, as in lookup(s.meta, "key", "default"). If each instance is sure to have the key, pass such instances with -inputs.`
)

func (c catalog) withoutTags() catalog {
	return c.variant("with no tags", mendTags, func(all map[string]snapshot.Instance) []string {
		for key, i := range all {
			i.Tags = []string{}
			all[key] = i
		}
		return nil
	})
}

func (c catalog) withoutMeta() catalog {
	return c.variant("with no meta", mendMeta, func(all map[string]snapshot.Instance) []string {
		for key, i := range all {
			i.Meta, i.NodeMeta = map[string]string{}, map[string]string{}
			all[key] = i
		}
		return nil
	})
}

func (c catalog) withSecondService() catalog {
	return c.variant("with two services", "Give each service a task of its own, or group the instances by name.", func(all map[string]snapshot.Instance) []string {
		i := madeUpInstance("api", 25)
		i.Port = 9090
		return []string{put(all, "", i), slices.Max(slices.Collect(maps.Keys(all)))}
	})
}

// withPeerOf finds another instance of the same service on another host, or else adds one.
func (c catalog) withPeerOf(key string) (_ catalog, peer string) {
	first := c.data.Services[key]
	for _, peer := range slices.Sorted(maps.Keys(c.data.Services)) {
		if i := c.data.Services[peer]; i.Name == first.Name && i.Node != first.Node && i.Address != first.Address && slices.Equal(i.Tags, first.Tags) {
			return c, peer
		}
	}
	c = c.variant("with two instances of a service", mendOrdinary, func(all map[string]snapshot.Instance) []string {
		return []string{key, put(all, "", copyOf(first, 0))}
	})
	return c, c.shown[1]
}

func (c catalog) withOneID(first, second string) catalog {
	return c.variant("with one ID on two nodes", mendKeys, func(all map[string]snapshot.Instance) []string {
		i := all[second]
		i.ID, i.Port = all[first].ID, all[first].Port
		return []string{first, put(all, second, i)}
	})
}

// withOwnIDs changes nothing if the two have different ones.
func (c catalog) withOwnIDs(first, second string) catalog {
	return c.variant("with an ID for each instance", mendOrdinary, func(all map[string]snapshot.Instance) []string {
		if i := all[second]; i.ID == all[first].ID {
			i.ID = copyOf(i, 1).ID
			second = put(all, second, i)
		}
		return []string{first, second}
	})
}

func (c catalog) withOwnPorts(first, second string) catalog {
	return c.variant("with a port for each instance", mendOrdinary, func(all map[string]snapshot.Instance) []string {
		a, b := all[first], all[second]
		a.Port, _ = strconv.Atoi(firstPort)
		b.Port, _ = strconv.Atoi(secondPort)
		all[first], all[second] = a, b
		return []string{first, second}
	})
}

func (c catalog) onOneHost(first, second string) catalog {
	return c.variant("with two instances on one host", mendKeys, func(all map[string]snapshot.Instance) []string {
		i := onHostOf(all[second], all[first])
		if i.ID == all[first].ID { // a node has each ID only once
			i.ID = copyOf(i, 1).ID
		}
		return []string{first, put(all, second, i)}
	})
}

func (c catalog) withCopies(key string, count int) catalog {
	return c.variant(fmt.Sprintf("with %d instances", count), mendOrdinary, func(all map[string]snapshot.Instance) []string {
		original := all[key]
		maps.DeleteFunc(all, func(_ string, i snapshot.Instance) bool { return i.Name == original.Name })
		for n := range count {
			put(all, "", copyOf(original, n))
		}
		return nil
	})
}

func (c catalog) withDraining(key string) catalog {
	return c.variant("with an instance that is draining", `Handle the status "draining", as by a weight of 0.`, func(all map[string]snapshot.Instance) []string {
		i := all[key]
		i.Status = snapshot.Draining
		all[key] = i
		return []string{key}
	})
}

func (c catalog) again() catalog {
	return catalog{data: c.data, title: "with the same catalog a second time", mend: "Mend the expression."}
}

func (c catalog) emptied(variable string) catalog {
	return catalog{
		data: drop(c.data, variable, func(string) bool { return true }), title: "with no " + entryNames[variable],
		mend: fmt.Sprintf("Let var.%s be empty, as it is when the last one leaves: use for_each, or give a default with try() or lookup().", variable),
	}
}

func (c catalog) without(variable, key string) catalog {
	return catalog{
		data: drop(c.data, variable, func(other string) bool { return other == key }), title: fmt.Sprintf("with the %s %q leaving", entryNames[variable], key),
		mend: "Let its objects be destroyed, and ask for a person's approval with the task's guard block.",
	}
}

func drop(data snapshot.Snapshot, variable string, goes func(key string) bool) snapshot.Snapshot {
	switch variable {
	case services:
		data.Services = dropKeys(data.Services, goes)
	case catalogServices:
		data.Catalog = dropKeys(data.Catalog, goes)
	case consulKV:
		data.KV = dropKeys(data.KV, goes)
	case nodes:
		data.Nodes = dropKeys(data.Nodes, goes)
	case intentions:
		data.Intentions = dropKeys(data.Intentions, goes)
	}
	return data
}

func dropKeys[V any](all map[string]V, goes func(string) bool) map[string]V {
	all = maps.Clone(all)
	maps.DeleteFunc(all, func(key string, _ V) bool { return goes(key) })
	return all
}
