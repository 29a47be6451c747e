package driver

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
)

// stateFile is a Terraform state, as far as Lockstep needs to understand one.
// The zero value is a state that does not exist.
type stateFile struct {
	raw     []byte // its JSON
	lineage string
	serial  uint64
	objects map[string]object // managed ones, by address
	outputs json.RawMessage
	opaque  bool // encrypted by OpenTofu, or not fetched: objects says nothing
}

type object struct {
	block      string // "type.name"
	tainted    bool
	attributes json.RawMessage
}

func (o object) id() string {
	var attributes struct {
		ID any `json:"id"`
	}
	if json.Unmarshal(o.attributes, &attributes) != nil || attributes.ID == nil {
		return ""
	}
	return fmt.Sprint(attributes.ID)
}

func (s stateFile) exists() bool { return len(s.raw) > 0 }

// unzip returns a state's JSON, which may be stored gzipped.
func unzip(stored []byte) ([]byte, error) {
	if zip, err := gzip.NewReader(bytes.NewReader(stored)); err == nil {
		return io.ReadAll(zip)
	}
	return stored, nil
}

// parseState reads a state, which may be gzipped.
func parseState(stored []byte) (stateFile, error) {
	raw, err := unzip(stored)
	if err != nil {
		return stateFile{}, err
	}
	if len(bytes.TrimSpace(raw)) == 0 {
		return stateFile{}, nil
	}
	var file struct {
		Lineage    string
		Serial     uint64
		Outputs    json.RawMessage
		Encryption string `json:"encryption_version"`
		Resources  []struct {
			Module, Mode, Type, Name string
			Instances                []struct {
				Key             any `json:"index_key"`
				Status, Deposed string
				Attributes      json.RawMessage
			}
		}
	}
	if err := json.Unmarshal(raw, &file); err != nil {
		return stateFile{}, err
	}
	s := stateFile{raw: raw, lineage: file.Lineage, serial: file.Serial, outputs: file.Outputs, opaque: file.Encryption != "", objects: map[string]object{}}
	for _, r := range file.Resources {
		if r.Mode != "managed" {
			continue
		}
		block := r.Type + "." + r.Name
		for _, instance := range r.Instances {
			address := strings.TrimPrefix(r.Module+"."+block, ".") + indexOf(instance.Key)
			if instance.Deposed != "" {
				address += " (deposed " + instance.Deposed + ")"
			}
			s.objects[address] = object{block: block, tainted: instance.Status == "tainted" && instance.Deposed == "", attributes: instance.Attributes}
		}
	}
	return s, nil
}

var escapeTemplates = strings.NewReplacer("${", "$${", "%{", "%%{")

// indexOf spells an instance's key as Terraform does in an address.
func indexOf(key any) string {
	switch key := key.(type) {
	case string:
		return "[" + escapeTemplates.Replace(strconv.Quote(key)) + "]"
	case float64:
		return fmt.Sprintf("[%d]", int(key))
	}
	return ""
}

// sameJSON ignores layout. Absent is the same only as absent.
func sameJSON(a, b json.RawMessage) bool {
	if bytes.Equal(a, b) {
		return true
	}
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// sameObjects reports whether two states record the same infrastructure.
func (s stateFile) sameObjects(other stateFile) bool {
	for address, o := range s.objects {
		if !sameJSON(o.attributes, other.objects[address].attributes) {
			return false
		}
	}
	return len(s.objects) == len(other.objects)
}

// foreignWrite looks for a sign that s was written by someone other than the
// run that began with base and ended with final. That run's own checkpoints lie
// between the two: each object is as it was in one or in the other.
func (s stateFile) foreignWrite(base, final stateFile) string {
	switch {
	case final.opaque || s.opaque:
		return "the states are encrypted, and can't be compared"
	case !s.exists():
		return ""
	case s.lineage != final.lineage:
		return fmt.Sprintf("the backend's lineage is %q, and the file's is %q", s.lineage, final.lineage)
	case !base.exists():
		return "there is no copy of the state from before that run to compare with"
	case s.serial == base.serial && s.sameObjects(base) && s.serial <= final.serial:
		return ""
	case s.serial >= final.serial || s.serial <= base.serial || s.sameObjects(base):
		return fmt.Sprintf("the backend's serial is %d; that run began at %d and ended at %d", s.serial, base.serial, final.serial)
	case !sameJSON(s.outputs, base.outputs) && !sameJSON(s.outputs, final.outputs):
		return "the backend has outputs that the run did not write"
	}
	for _, objects := range []map[string]object{s.objects, base.objects} {
		for address := range objects {
			found := s.objects[address].attributes
			if !sameJSON(found, base.objects[address].attributes) && !sameJSON(found, final.objects[address].attributes) {
				return "the backend's record of " + address + " is not one that the run wrote"
			}
		}
	}
	return ""
}

// knowsAllMadeBy reports whether s has every object that the run from base to
// final created. Its updates and deletes can be found again by a refresh.
func (s stateFile) knowsAllMadeBy(base, final stateFile) bool {
	for address, made := range final.objects {
		same := func(other object) bool {
			return sameJSON(made.attributes, other.attributes) || made.id() != "" && made.id() == other.id()
		}
		if !same(base.objects[address]) && !same(s.objects[address]) {
			return false
		}
	}
	return final.exists() && !final.opaque && s.lineage == final.lineage
}
