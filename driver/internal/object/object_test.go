package object

import (
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
	"github.com/zclconf/go-cty/cty/msgpack"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func packed(t *testing.T, value cty.Value) Object {
	encoded, err := msgpack.Marshal(value, value.Type())
	testenv.Must(t, err)
	return FromMessagePack(encoded)
}

func TestAValueReadsTheSameFromAProviderAndFromAState(t *testing.T) {
	value := cty.ObjectVal(map[string]cty.Value{
		"id": cty.StringVal("é/1"), "port": cty.NumberIntVal(443), "big": cty.NumberUIntVal(1 << 63), "weight": cty.NumberFloatVal(0.5), "on": cty.True,
		"off": cty.False, "zero": cty.Zero, "none": cty.NullVal(cty.String), "empty": cty.ListValEmpty(cty.String),
		"rule": cty.SetVal([]cty.Value{cty.MapVal(map[string]cty.Value{"to": cty.StringVal("b"), "from": cty.StringVal("a")})}),
	})
	stored, err := ctyjson.Marshal(value, value.Type())
	testenv.Must(t, err)
	want := Object{ID: "é/1", Facts: []string{"big=9223372036854775808", "id=é/1", "on=true", "port=443", "rule=a", "rule=b", "weight=0.5"}}
	if diff := cmp.Diff([]Object{want, want}, []Object{packed(t, value), FromAttributes(Attributes(stored))}); diff != "" {
		t.Error(diff)
	}
}

func TestWhatIsUnknownOrMalformedSaysNothing(t *testing.T) {
	planned := packed(t, cty.ObjectVal(map[string]cty.Value{"id": cty.UnknownVal(cty.String), "name": cty.StringVal("a")}))
	made := FromAttributes(Attributes([]byte(`{"id": "1", "name": "a"}`)))
	if !planned.Within(made) || made.Within(planned) {
		t.Errorf("planned %v, made %v", planned, made)
	}
	for _, malformed := range []string{"", "\xc1", "\xdf\xff\xff\xff\xff", "\x81\xa2id"} {
		if o := FromMessagePack([]byte(malformed)); o.ID != "" || len(o.Facts) > 0 {
			t.Errorf("%q reads as %v", malformed, o)
		}
	}
}

func TestAProvidersValueBecomesWhatTerraformReadsFromAState(t *testing.T) {
	value := cty.ObjectVal(map[string]cty.Value{
		"tenth": cty.MustParseNumberVal("0.1"), "huge": cty.MustParseNumberVal("1e40"), "low": cty.NumberIntVal(-1 << 60), "text": cty.StringVal("<é>"),
		"empty": cty.ListValEmpty(cty.String), "nothing": cty.MapValEmpty(cty.Bool), "pair": cty.SetVal([]cty.Value{cty.True, cty.False}),
		"dynamic": cty.TupleVal([]cty.Value{cty.StringVal("a"), cty.Zero}), "unset": cty.NullVal(cty.DynamicPseudoType),
	})
	types := maps.Clone(value.Type().AttributeTypes())
	types["dynamic"] = cty.DynamicPseudoType
	encoded, err := msgpack.Marshal(value, cty.Object(types))
	testenv.Must(t, err)
	read, err := ctyjson.Unmarshal(ToJSON(encoded), cty.Object(types))
	testenv.Must(t, err)
	stored, err := ctyjson.Marshal(value, cty.Object(types))
	testenv.Must(t, err)
	if !read.RawEquals(value) || FromJSON(stored).Digest() != FromMessagePack(encoded).Digest() {
		t.Errorf("%s reads as %#v, and Terraform writes %s", ToJSON(encoded), read, stored)
	}
}
