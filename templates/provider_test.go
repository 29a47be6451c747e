package templates

import (
	"testing"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
)

func TestRefreshedProvidersAreAsIfRenderedAgain(t *testing.T) {
	with := func(argument, value string) Input {
		in := Input{Task: config.Task{Name: "web"}, Backend: config.Backend{Type: "local"}}
		for _, alias := range []string{"left", "right"} {
			args := map[string]cty.Value{argument: cty.StringVal(value + alias), "headers": cty.ObjectVal(map[string]cty.Value{"a": cty.StringVal(value)})}
			in.Providers = append(in.Providers, config.Provider{Name: "device", Alias: alias, Args: args})
		}
		return in
	}
	render := func(in Input) map[string][]byte {
		files, err := Render(in)
		if err != nil {
			t.Fatal(err)
		}
		return files
	}
	old, later := render(with("password", "old")), with("password", "${new}\n\"")
	read := func(name string) ([]byte, error) { return old[name], nil }

	if name, content, fits := RefreshProviders(later, read); !fits || string(content) != string(render(later)[name]) {
		t.Errorf("it fits: %t, and %s is:\n%s", fits, name, content)
	}
	if _, _, fits := RefreshProviders(with("token", "new"), read); fits {
		t.Error("a module that reads a password gets a token")
	}
}
