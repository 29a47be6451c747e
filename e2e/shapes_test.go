package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
)

// shape is a kind of module that a kill must not harm. Each has a resource r, whose objects are named ROUND-INDEX.
type shape struct {
	name   string
	module string   // with COUNT, ROUND and URL to fill in
	real   []string // HashiCorp's providers, as NAME=VERSION
	// replaces means that the kill comes in a second round, which gives each object another name.
	replaces bool
	// madeFrom lists the attributes, as TYPE.ATTRIBUTE, that the value of the object with the same index has in it.
	madeFrom []string
}

func deviceBlock(resourceType, body string) string {
	return fmt.Sprintf("resource %q \"r\" {\ncount = COUNT\nname = \"ROUND-${count.index}\"\n%s\n}\n", resourceType, body)
}

const (
	keepsValue    = "\nlifecycle { ignore_changes = [value] }"
	isProvisioned = "\nprovisioner \"local-exec\" { command = \"touch ${path.cwd}/../../provisioned/${self.name}=${self.id}\" }"
)

var (
	constant  = shape{name: "constant", module: deviceBlock("device_object", `value = "v"`)}
	stamped   = shape{name: "timestamp", module: deviceBlock("device_object", `value = "${timestamp()} ${uuid()}"`+keepsValue)}
	passwords = shape{
		name: "passwords", real: []string{"random=3.7.2", "time=0.13.1", "tls=4.1.0"},
		madeFrom: []string{"random_password.result", "time_static.rfc3339", "tls_private_key.public_key_fingerprint_md5"},
		module: `resource "random_password" "r" {
  count  = COUNT
  length = 16
}
resource "time_static" "r" { count = COUNT }
resource "tls_private_key" "r" {
  count     = COUNT
  algorithm = "ED25519"
}
` + deviceBlock("device_object", `value = join(" ", [
  random_password.r[count.index].result, time_static.r[count.index].rfc3339, tls_private_key.r[count.index].public_key_fingerprint_md5,
])`+keepsValue),
	}
	withoutID = shape{name: "no-id", real: []string{"random=3.7.2"}, module: `ephemeral "random_password" "p" { length = 16 }
` + deviceBlock("device_rule", "value = \"v\"\npassword_wo = ephemeral.random_password.p.result")}
	aliased = shape{name: "aliases", module: `provider "device" {
  alias  = "b"
  url    = "URL"
  secret = plantimestamp()
}
resource "device_object" "first" {
  name  = "first-0"
  value = "v"
}
` + deviceBlock("device_object", "provider = device.b\nvalue = device_object.first.id")}
	replaced = shape{name: "replaced", replaces: true, module: deviceBlock("device_object", `value = "v"`+isProvisioned)}
	deposed  = shape{name: "deposed", replaces: true, module: deviceBlock("device_object", "value = \"v\"\nlifecycle { create_before_destroy = true }")}

	shapes = []shape{constant, stamped, passwords, withoutID, aliased, replaced, deposed}
)

// useShape makes it the pool's module.
func (s *site) useShape(shape shape, count int, round string) {
	s.write("provisioned/none", "")
	s.write("pool/main.tf", deviceProvider+strings.NewReplacer("COUNT", fmt.Sprint(count), "ROUND", round, "URL", s.device.URL).Replace(shape.module))
	if len(shape.real) == 0 || s.read("terraformrc") != "" {
		return
	}
	s.publish(deviceAddress, "1.0.0", builtDevice())
	for _, provider := range shape.real {
		name, version, _ := strings.Cut(provider, "=")
		s.publishReal(name, version)
	}
}

// storedInstance is an object of a state, with all its attributes.
type storedInstance struct {
	Index      int `json:"index_key"`
	Status     string
	Deposed    string
	Attributes map[string]any
}

// instancesByType reads a task's state in Consul.
func (s *site) instancesByType(task string) map[string][]storedInstance {
	var file struct {
		Resources []struct {
			Mode, Type string
			Instances  []storedInstance
		}
	}
	must(s.t, json.Unmarshal(s.rawState(task), &file))
	instances := map[string][]storedInstance{}
	for _, r := range file.Resources {
		instances[r.Type] = append(instances[r.Type], r.Instances...)
	}
	return instances
}

// agrees reports whether the device has an object just as the state does, and as the state's other objects have made it.
func (s *site) agrees(shape shape, o storedInstance, all map[string][]storedInstance) bool {
	name := fmt.Sprint(o.Attributes["name"])
	value, exists := s.device.Objects()[name]
	id, hasID := o.Attributes["id"]
	same := exists && o.Attributes["value"] == value && (!hasID || id == s.device.ID(name))
	for _, source := range shape.madeFrom {
		resourceType, attribute, _ := strings.Cut(source, ".")
		found := false
		for _, other := range all[resourceType] {
			found = found || other.Index == o.Index && strings.Contains(value, fmt.Sprint(other.Attributes[attribute]))
		}
		same = same && found
	}
	return same
}
