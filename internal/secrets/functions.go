package secrets

import (
	"maps"
	"os"
	"strings"
	"text/template"

	"github.com/hashicorp/hcat"
	"github.com/hashicorp/hcat/dep"
	"github.com/hashicorp/hcat/tfunc"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// functions returns all that a template may call: hcat's functions, except
// those on files, and with a check around those that would hide a missing value.
func (r *renderer) functions() template.FuncMap {
	functions := template.FuncMap{}
	for _, group := range []template.FuncMap{tfunc.Helpers(), tfunc.Control(), tfunc.Math(), tfunc.ConsulFilters(), tfunc.ConsulV0(), tfunc.VaultV0()} {
		maps.Copy(functions, group)
	}
	// Connect's certificates are for a service's proxy, and not for a provider.
	delete(functions, "caLeaf")
	delete(functions, "caRoots")

	var (
		key          = bind[func(string) (string, error)](functions["key"], r.recall)
		keyExists    = bind[func(string) (bool, error)](functions["keyExists"], r.recall)
		keyOrDefault = bind[func(string, string) (string, error)](functions["keyOrDefault"], r.recall)
		ls           = bind[listKeys](functions["ls"], r.recall)
		tree         = bind[listKeys](functions["tree"], r.recall)
		secret       = bind[func(...string) (any, error)](functions["secret"], r.recall)
	)

	// hcat yields "" for a missing key, and counts on its Watcher to wait for one.
	functions["key"] = func(name string) (string, error) {
		path, err := keyPath(name)
		if err != nil {
			return "", err
		}
		exists, err := keyExists(path)
		if err != nil {
			return "", err
		}
		if !exists {
			return "", failure.New(failure.SecretUnavailable, "Consul has no key %q, or the token may not read it", name)
		}
		return key(path)
	}
	functions["keyOrDefault"] = func(name, fallback string) (string, error) {
		path, err := keyPath(name)
		if err != nil {
			return "", err
		}
		return keyOrDefault(path, fallback)
	}
	// hcat's versions of these two do not refuse an empty list, which is their purpose.
	functions["safeLs"], functions["safeTree"] = refuseEmpty(ls), refuseEmpty(tree)

	functions["secret"] = func(path string, fields ...string) (any, error) {
		if len(fields) == 0 {
			return r.readSecret(path)
		}
		return secret(append([]string{path}, fields...)...)
	}

	// hcat's versions of these two use no Recaller, so their values would not be masked.
	functions["env"] = func(name string) string { return r.envOrDefault(name, "") }
	functions["envOrDefault"] = r.envOrDefault
	return functions
}

// bind gives one of hcat's functions its Recaller, as hcat does when it renders.
func bind[Function any](unbound any, recall hcat.Recaller) Function {
	return unbound.(func(hcat.Recaller) any)(recall).(Function)
}

// keyPath prepares "path" or "path@datacenter" for hcat, which passes over an
// empty path in silence, and refuses an empty datacenter. A template makes those
// from unset variables.
func keyPath(name string) (string, error) {
	if path, _, _ := strings.Cut(name, "@"); strings.TrimPrefix(path, "/") == "" {
		return "", failure.New(failure.InputInvalid, "a template asks for a key with an empty path")
	}
	return strings.TrimSuffix(name, "@"), nil
}

type listKeys = func(prefix string) ([]*dep.KeyPair, error)

func refuseEmpty(list listKeys) listKeys {
	return func(prefix string) ([]*dep.KeyPair, error) {
		pairs, err := list(prefix)
		if err == nil && len(pairs) == 0 {
			return nil, failure.New(failure.SecretUnavailable, "Consul has no keys under %q, or the token may not read them", prefix)
		}
		return pairs, err
	}
}

func (r *renderer) envOrDefault(name, fallback string) string {
	value, isSet := os.LookupEnv(name)
	if !isSet {
		return fallback
	}
	r.resolver.redactor.Rotate("env "+name, value)
	return value
}
