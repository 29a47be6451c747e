package statefile

import (
	"fmt"
	"reflect"
	"testing"
)

func TestTwins(t *testing.T) {
	target := func(attributes string) Object { return Object{Block: "target.t", Attributes: []byte(attributes)} }
	first := target(`{"id":"1","ip":"a","port":80}`)
	for name, test := range map[string]struct {
		a, b  Object
		twins bool
	}{
		"another ID":     {first, target(`{"id":"2","ip":"a","port":80}`), true},
		"another block":  {first, Object{Block: "target.other", Attributes: first.Attributes}, true},
		"another port":   {first, target(`{"id":"1","ip":"a","port":81}`), false},
		"swapped values": {target(`{"from":"a","to":"b"}`), target(`{"from":"b","to":"a"}`), false},
		"another type":   {first, Object{Block: "pool.t", Attributes: first.Attributes}, false},
		"on no device":   {Object{Block: "null_resource.n", Attributes: []byte(`{"id":"1"}`)}, Object{Block: "null_resource.n", Attributes: []byte(`{"id":"2"}`)}, false},
	} {
		var want [][]string
		if test.twins {
			want = [][]string{{"a", "b"}}
		}
		if got := (State{Objects: map[string]Object{"a": test.a, "b": test.b}}).Twins(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func BenchmarkTwins(b *testing.B) {
	s := State{Objects: map[string]Object{}}
	for n := range 10_000 {
		s.Objects[fmt.Sprint(n)] = Object{Block: "target.t", Attributes: fmt.Appendf(nil, `{"id":"%d","name":"web-%[1]d","port":80,"tags":["a","b"],"zone":null}`, n)}
	}
	for b.Loop() {
		s.Twins()
	}
}
