package config

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The first release gave these digests. An override stands only while its
// BlockDigest does, and members of a cluster compare Digest, so neither may change
// for a configuration that has not. Leave a new setting out of both while it is unset.
func TestDigestsAreThoseOfTheFirstRelease(t *testing.T) {
	for name, test := range map[string]struct {
		file, content string
		want          []string // Digest, then each task's BlockDigest
	}{
		"nothing set": {
			file: "a.hcl", content: ``,
			want: []string{"6090c5cd00399af1"},
		},
		"defaults": {
			file: "a.hcl", content: `
task {
  name   = "web"
  module = "./pool"
  condition "services" { names = ["web"] }
}`,
			want: []string{"15490c50786b85b4", "4aea4824a7a789bd"},
		},
		"every setting of a task": {
			file: "a.hcl", content: `
driver "terraform" {
  backend "s3" {
    bucket = "states"
    key    = "edge"
  }
  required_providers {
    panos = { source = "PaloAltoNetworks/panos", version = "~> 1.11" }
  }
}
terraform_provider "panos" {
  alias    = "edge"
  hostname = "{{ key \"firewalls/edge\" }}"
  zones    = ["a", "b"]
  task_env { PANOS_TIMEOUT = "30" }
}
guard { min_instances = 1 }
task {
  name        = "edge"
  description = "<R&D> é"
  enabled     = false
  module      = "acme/pool/panos"
  version     = "1.2.3"
  providers   = ["panos.edge"]
  variables   = { ports = "[80, 443]", zone = "dmz" }
  checkpoint  = "interval"
  on_tainted  = "hold"
  timeout     = "10m"
  refresh     = "drift"
  condition "services" {
    regexp                = "^web"
    filter                = "Service.Port == 80"
    datacenter            = "dc2"
    namespace             = "team"
    cts_user_defined_meta = { zone = "a" }
  }
  module_input "consul-kv" {
    path    = "app/"
    recurse = true
  }
  after_apply { command = ["commit", "-all"] }
  buffer_period {
    min = "1s"
    max = "9s"
  }
  lock {
    timeout     = "1m"
    session_ttl = "20s"
  }
  retry {
    min     = "2s"
    max     = "2m"
    timeout = "3m"
    on      = ["busy"]
    never   = ["denied"]
  }
  guard {
    max_destroy         = 0
    max_destroy_percent = 50
    require_approval    = true
  }
  drift {
    interval = "1h"
    action   = "report"
  }
}
task {
  name   = "catalog"
  module = "./dns"
  condition "catalog-services" {
    regexp              = ".*"
    node_meta           = { rack = "1" }
    use_as_module_input = false
  }
}
task {
  name   = "nightly"
  module = "./dns"
  condition "schedule" { cron = "@daily" }
  module_input "services" { names = ["web", "api"] }
}`,
			want: []string{"476a37163e7806b6", "6af8446581e9c1be", "b8e283fef2d5f313", "741aab700398388f"},
		},
		"older spellings, in HCL 1": {
			file: "a.hcl", content: `
service { name = "web", datacenter = "dc2" }
task { name = "web", source = "./pool", services = ["web", "api"] }`,
			want: []string{"c3a2ae94f9cea319", "a18e13cfccd49e00"},
		},
		"JSON": {
			file: "a.json", content: `{"task": [{"name": "key", "module": "./m", "condition": {"consul-kv": {"path": "app/limit"}}}]}`,
			want: []string{"d10a67751aba752a", "f5dac14ce381d1e4"},
		},
	} {
		cfg, err := load(t, test.file, test.content)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got := []string{cfg.Digest()}
		for _, task := range cfg.Tasks {
			got = append(got, task.BlockDigest)
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s (-released +today):\n%s", name, diff)
		}
	}
}
