package statefile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// Instance is what a state keeps of an object, under the state's own names.
type Instance struct {
	Status              string          `json:"status,omitempty"`
	SchemaVersion       uint64          `json:"schema_version"`
	Attributes          json.RawMessage `json:"attributes"`
	Private             []byte          `json:"private,omitempty"`
	Dependencies        []string        `json:"dependencies,omitempty"`
	CreateBeforeDestroy bool            `json:"create_before_destroy,omitempty"`
	Marked              []string        `json:"-"` // attributes that must be marked as sensitive
}

// fields is a JSON object, of which all that is not changed stays as it was.
type fields map[string]json.RawMessage

// set leaves out a field that is null or an empty string.
func (f fields) set(name string, value any) {
	f[name], _ = json.Marshal(value) // its callers' values all encode
	if value == nil || value == "" {
		delete(f, name)
	}
}

func (f fields) text(name string) (text string) {
	_ = json.Unmarshal(f[name], &text) // one that is absent is empty
	return text
}

// Draft is a state that is being changed. Its methods take keys of Objects.
type Draft struct {
	Objects map[string]Object // as they are now; only to be read
	Changes int

	original  State
	file      fields
	others    []fields          // data sources
	resources map[string]fields // without their instances
	instances map[string]fields
	sensitive map[string]json.RawMessage // the paths that an instance of each resource has marked
}

// Edit returns a draft of the state, or of a new one if it does not exist.
func (s State) Edit() (*Draft, error) {
	d := &Draft{original: s, Objects: map[string]Object{}, resources: map[string]fields{}, instances: map[string]fields{}, sensitive: map[string]json.RawMessage{}}
	maps.Copy(d.Objects, s.Objects)
	if !s.Exists() {
		s.Raw = Empty("{}")
	}
	var resources []fields
	if err := json.Unmarshal(s.Raw, &d.file); err != nil {
		return nil, err
	}
	if err := decodeList(d.file["resources"], &resources); err != nil {
		return nil, err
	}
	for _, r := range resources {
		if r.text("mode") != "managed" {
			d.others = append(d.others, r)
			continue
		}
		name := Address{Module: r.text("module"), Type: r.text("type"), Name: r.text("name")}.resource()
		var instances []fields
		if err := decodeList(r["instances"], &instances); err != nil {
			return nil, err
		}
		for _, instance := range instances {
			var key any
			_ = json.Unmarshal(instance["index_key"], &key) // it may have none
			d.instances[PlaceOf(name+indexOf(key), instance.text("deposed"))] = instance
			d.resources[name], d.sensitive[name] = r, instance["sensitive_attributes"]
		}
	}
	return d, nil
}

func decodeList(text json.RawMessage, into *[]fields) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil
	}
	return json.Unmarshal(text, into)
}

// Remove forgets an object.
func (d *Draft) Remove(place string) {
	delete(d.Objects, place)
	delete(d.instances, place)
	d.Changes++
}

// Move gives an object another address of its type, or deposes it.
func (d *Draft) Move(from, to string) {
	o, instance := d.Objects[from], d.instances[from]
	old, _ := CutDeposed(from)
	was := ParseAddress(old).resource()
	d.Remove(from)
	name := d.store(to, d.resources[was].text("provider"), o.Tainted, instance)
	d.sensitive[name] = instance["sensitive_attributes"]
}

// Put records an object over what is at its address. The provider counts only for a resource that
// is new. Further attributes are marked as those of the resource's other objects are, and else by sensitive.
func (d *Draft) Put(address, provider string, object Instance, sensitive func() []string) {
	instance := d.instances[address]
	delete(instance, "private")
	text, _ := json.Marshal(object) // its attributes came from JSON
	_ = json.Unmarshal(text, &instance)
	name := d.store(address, provider, object.Status != "" || d.Objects[address].Tainted, instance)
	if d.sensitive[name] == nil {
		d.sensitive[name] = withMarks(nil, sensitive())
	}
	if instance["sensitive_attributes"] == nil {
		instance["sensitive_attributes"] = d.sensitive[name]
	}
	instance["sensitive_attributes"] = withMarks(instance["sensitive_attributes"], object.Marked)
}

func (d *Draft) store(place, provider string, tainted bool, instance fields) (resource string) {
	address, deposed := CutDeposed(place)
	a := ParseAddress(address)
	resource = a.resource()
	if d.resources[resource] == nil {
		d.resources[resource] = fields{}
		for name, value := range map[string]string{"module": a.Module, "mode": "managed", "type": a.Type, "name": a.Name, "provider": provider} {
			d.resources[resource].set(name, value)
		}
	}
	instance.set("index_key", a.Key)
	if a.Key == "" { // which is a key like any other
		instance["index_key"] = []byte(`""`)
	}
	instance.set("deposed", deposed)
	d.instances[place], d.Objects[place] = instance, Object{Block: a.Type + "." + a.Name, Tainted: tainted && deposed == "", Attributes: instance["attributes"]}
	d.Changes++
	return resource
}

// State returns what the draft has become, under the serial that it had.
func (d *Draft) State() (State, error) {
	if d.Changes == 0 {
		return d.original, nil
	}
	instances := map[string][]fields{}
	for _, place := range slices.Sorted(maps.Keys(d.instances)) {
		address, _ := CutDeposed(place)
		name := ParseAddress(address).resource()
		if d.resources[name] == nil {
			return State{}, fmt.Errorf("the state has an object at %s, which is no address", place)
		}
		instances[name] = append(instances[name], d.instances[place])
	}
	resources := append([]fields{}, d.others...)
	for _, name := range slices.Sorted(maps.Keys(instances)) {
		d.resources[name].set("instances", instances[name])
		resources = append(resources, d.resources[name])
	}
	d.file.set("resources", resources)
	return fromFields(d.file)
}
