package filter

import (
	"strings"
	"testing"
)

// What a filter takes is tested against a real Consul, in package source.

func TestWhatIsRefusedComesWithTheSpellingToUse(t *testing.T) {
	for text, want := range map[string]string{
		`Checks.Status != "Critical"`:                                `write "passing", "warning", "critical"`,
		`Checks.Status not matches "fail"`:                           AnyHealth,
		`Checks.Status matches "("`:                                  "missing closing",
		`Checks.Status in ["passing", "warning"]`:                    `Checks.Status == "passing" or Checks.Status == "warning"`,
		`Checks.Status == passing and Checks.Status == warning`:      "no instance can match",
		`Checks.0.Status == passing`:                                 "write Checks.Status",
		`"/Checks/Status" == passing`:                                "a filter looks like",
		`Checks.Name == disk and Checks.Status == passing`:           "or Checks.Name alone",
		`Checks.Name != disk`:                                        `write: not Checks.Name == "disk"`,
		`v2 not in Checks.ServiceTags`:                               `write: not Checks.ServiceTags contains "v2"`,
		`a == 1) or (b == 2`:                                         "a filter looks like",
		strings.Repeat("(", 40) + "a == 1" + strings.Repeat(")", 40): "nested too deeply",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestWhatAFilterSaysApartFromChecks(t *testing.T) {
	for _, test := range []struct {
		text, withoutChecks string
		choosesKind         bool
	}{
		{``, ``, false},
		{`Checks.ServiceID != ""`, ``, false},
		{`not Checks.Status == critical and Service.Port == 80`, `Service.Port == "80"`, false},
		{`Checks.Status == passing or Service.Port == 80`, ``, false},
		{`not (Checks.Status == critical or Service.Meta.a == "Service.Kind")`, `not Service.Meta.a == "Service.Kind"`, false},
		{`Service["Kind"] == "mesh-gateway"`, `Service.Kind == "mesh-gateway"`, true},
		{`Service.Proxy.DestinationServiceName == web`, `Service.Proxy.DestinationServiceName == "web"`, true},
	} {
		f, err := Parse(test.text)
		if err != nil || f.WithoutChecks() != test.withoutChecks || f.ChoosesKind() != test.choosesKind {
			t.Errorf("%+v: got %q, %v, %v", test, f.WithoutChecks(), f.ChoosesKind(), err)
		}
	}
}
