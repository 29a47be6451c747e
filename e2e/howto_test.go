//go:build full

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// reader follows one page of the manual, on a host of their own. The service web starts with the instance web-1.
type reader struct {
	*site
	page   manualPage
	left   []shownCommand
	daemon *daemon
}

// howTos has what happens around the commands of each page. Those that its function leaves are typed afterwards.
var howTos = map[string]func(*reader){
	"approvals.md": func(r *reader) {
		r.register("web", 2)
		r.startWith(r.block("hcl", "min_instances"))
	},
	"ci.md": func(r *reader) {
		r.register("web", 2)
		r.use(webPool)
	},
	"commands.md": func(r *reader) { r.startWith(webFirewall, webPool) },
	"configuration.md": func(r *reader) {
		r.write("lockstep.hcl", r.block("hcl", `name   = "web"`))
	},
	"deploys.md": func(r *reader) {
		r.startWith(webFirewall, webPool, `retry { never = "reserved" }`)
		r.refuse("create", "web-3")
		r.typeUpTo("-timeout")
		r.run(0, "wait", "-live", "-task=firewall", "web-3")
		r.daemon.await("pool", func(task api.TaskStatus) bool { return task.Error != nil && task.CurrentRun == "" })
		r.typeUpTo("deregister -id web-2")
		r.device.Inject(nil)
		r.write("pool/main.tf", strings.Replace(poolModule, `port}"`, `port} ${each.value.status}"`, 1))
		r.use(webTask("pool", "./pool", r.block("hcl", "drain")))
		r.run(0, "reload", "-wait")
	},
	"migration.md": func(r *reader) {
		r.use(webPool)
		r.once(0)
		r.write("cts.hcl", r.read("lockstep.hcl"))
	},
	"modules.md": func(r *reader) {
		r.write("pool/main.tf", r.block("terraform", "device_object")+strings.Split(deviceProvider, "variable")[0])
		r.typeUpTo("task upgrade")
		push := func(release string) (source string) {
			r.write("repo/main.tf", objectModule("var.name", release)+"\nvariable \"name\" {}")
			return r.commit("repo") + "?ref=main"
		}
		source := push(`"one"`)
		r.startWith(
			webTask("canary", source, `variables = { name = "canary" }`, `labels = { app = "web", stage = "canary" }`),
			webTask("main", source, `variables = { name = "main" }`, `labels = { app = "web" }`))
		push(`"two"`)
		r.write("smoke", "#!/bin/sh\nexit 1\n")
	},
	"operations.md": func(r *reader) { r.startWith(webPool) },
	"security.md":   func(r *reader) { r.startWith(webPool) },
	"state.md": func(r *reader) {
		r.startWith(webPool)
		r.typeUpTo("task disable")
		r.register("web", 2)
		r.run(0, "wait", "-live", "web-2")
		r.write("new.hcl", r.read("lockstep.hcl")+`driver "terraform" { backend "consul" { path = "states" } }`)
	},
	"tasks.md": func(r *reader) {
		r.startWith(r.block("hcl", "task_set"))
		r.typeUpTo("reload")
		r.use(r.block("hcl", "depends_on"))
		r.typeUpTo("task output")
		r.typeUpTo("reload")
		r.use(r.block("hcl", "renamed_from"), strings.SplitAfter(r.block("hcl", "depends_on"), "\n}\n")[0])
		r.typeUpTo("-inspect")
		r.register("legacy", 1)
		r.device.Put("legacy-1", "10.0.0.1:80")
		r.use(r.block("hcl", "adopt"))
	},
	"troubleshooting.md": func(r *reader) {
		r.failing("create", -1, "401 Unauthorized")
		r.use(webPool)
		r.daemon = r.start()
	},
}

var webPool, webFirewall = webTask("pool", "./pool"), webTask("firewall", "./firewall")

func webTask(name, module string, settings ...string) string {
	return task(name, module, append(settings, `providers = ["device"]`, `condition "services" { names = ["web"] }`)...)
}

const zoneRulesModule = deviceProvider + `
resource "device_object" "rule" {
  for_each = { for s in var.services : s.id => s }
  name     = "allow-${each.key}"
  value    = each.value.address
}
output "zone" { value = "dmz" }
`

// The pages take turns on one Consul.
func TestTheHowTosPrintWhatTheyShow(t *testing.T) {
	t.Parallel()
	consul := testenv.StartConsul(t)
	node, err := consul.Agent().NodeName()
	must(t, err)
	paths, err := filepath.Glob("../docs/*.md")
	must(t, err)
	followed := 0
	for _, path := range paths {
		name := filepath.Base(path)
		if name == "walkthrough.md" || len(readPage(t, name).commands()) == 0 {
			continue
		}
		followed++
		t.Run(name, func(t *testing.T) {
			must(t, holds(howTos[name] != nil, "the page has commands, and no entry in howTos"))
			r := &reader{site: siteOn(t, consul, device.Start(t))}
			r.page = readPage(t, name, "localhost:8500", consul.Address, "localhost:8558", testenv.Address(r.port), "node-1", node)
			r.left = r.page.commands()
			r.useExample("")
			r.write("firewall/main.tf", zoneRulesModule)
			r.resetConsul()

			howTos[name](r)
			for _, command := range r.left {
				r.follow(command)
			}
			if r.daemon != nil {
				r.daemon.stop() // so that the next page meets no lock-delay
			}
		})
	}
	equal(t, "pages with commands", followed, len(howTos))
}

// typeUpTo types the page's commands, and stops before the next one that has a text.
func (r *reader) typeUpTo(text string) {
	r.t.Helper()
	next := slices.IndexFunc(r.left, func(c shownCommand) bool { return strings.Contains(c.line, text) })
	must(r.t, holds(next >= 0, "no further command of the page has %q", text))
	for _, command := range r.left[:next] {
		r.follow(command)
	}
	r.left = r.left[next:]
}

// block returns the page's first code block that has a text.
func (r *reader) block(language, text string) string {
	r.t.Helper()
	blocks := r.page.blocks(language)
	i := slices.IndexFunc(blocks, func(block string) bool { return strings.Contains(block, text) })
	must(r.t, holds(i >= 0, "no %s block of the page has %q", language, text))
	return blocks[i]
}

// use writes the configuration, also to the file that commands read by default.
func (r *reader) use(parts ...string) {
	r.configure(parts...)
	r.write("lockstep.hcl", r.read("conf/1-base.hcl")+r.read("conf/2-test.hcl")+"\n")
	r.skipProbe()
}

// startWith starts a daemon, and waits for each task's first run.
func (r *reader) startWith(parts ...string) {
	r.use(parts...)
	r.daemon = r.start()
	for name := range r.daemon.statuses() {
		r.daemon.awaitRuns(name, 1)
	}
}

// register goes through the agent, as the pages' commands do.
func (r *reader) register(service string, n int) {
	must(r.t, r.consul.Agent().ServiceRegister(&consulapi.AgentServiceRegistration{
		Name: service, ID: fmt.Sprint(service, "-", n), Address: fmt.Sprint("10.0.0.", n), Port: 80,
	}))
}

func (r *reader) resetConsul() {
	services, err := r.consul.Agent().Services()
	must(r.t, err)
	for id := range services {
		must(r.t, r.consul.Agent().ServiceDeregister(id))
	}
	_, err = r.consul.KV().DeleteTree("", nil)
	must(r.t, err)
	r.register("web", 1)
}
