package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAModuleGetsWeightsNodesAndIntentionsIfItDeclaresThem(t *testing.T) {
	s := newSite(t)
	s.write("mesh/main.tf", `
terraform {
  required_providers {
    device = { source = "lockstep.test/test/device" }
  }
}
variable "services" { type = map(object({ id = string, weights = object({ passing = number }) })) }
variable "nodes" { type = any }
variable "intentions" { type = any }
resource "device_object" "all" {
  for_each = merge(
    { for s in var.services : "weight ${s.id}" => s.weights.passing },
    { for key, i in var.intentions : key => i.action },
    { for name, n in var.nodes : name => n.address },
  )
  name  = each.key
  value = each.value
}`)
	inputs := `module_input "nodes" { filter = "Node == node" }` + "\n" + `module_input "intentions" { destination_regexp = "^web$" }`
	web := `condition "services" { names = ["web"] }`
	s.configure(task("mesh", "./mesh", `providers = ["device"]`, web, inputs), task("plain", "./echo", web, inputs))
	s.consul.Add("web", "a")
	s.consul.Intend("shop", "web")
	s.consul.Intend("shop", "db")
	d := s.start()
	s.awaitDevice(map[string]string{"weight a": "1", "shop => web": "allow", "node": "10.0.0.1"})
	d.awaitRuns("plain", 1)
	s.consul.Write("/v1/catalog/register", map[string]any{
		"Node": "node", "Address": "10.0.0.1", "Service": map[string]any{"ID": "a", "Service": "web", "Port": 80, "Weights": map[string]int{"Passing": 7, "Warning": 1}},
	})
	s.awaitDevice(map[string]string{"weight a": "7", "shop => web": "allow", "node": "10.0.0.1"})
	equal(t, "runs of a module that takes no weights", len(d.runs("plain")), 1)
	lacks(t, s.echoed("plain"), "weights")
}

func TestADeadDatacenterIsUnknownAndTheOthersGoOn(t *testing.T) {
	s := newSite(t)
	far := testenv.StartConsul(t, `datacenter = "dc2"`)
	target, err := url.Parse("http://" + far.Address)
	must(t, err)
	toFar := httputil.NewSingleHostReverseProxy(target)
	toFar.ErrorLog = log.New(io.Discard, "", 0)
	var dead atomic.Bool
	s.proxied().Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		isFar := r.URL.Query().Get("dc") == "dc2"
		if isFar && dead.Load() {
			http.Error(w, "No path to datacenter", http.StatusInternalServerError)
		} else if isFar {
			toFar.ServeHTTP(w, r)
		}
		return isFar
	})
	s.configure(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["web"], datacenters = ["dc1", "dc2"] }`))
	far.Add("web", "far")
	s.consul.Add("web", "near")
	d := s.start()
	s.awaitMembers("far", "near")
	dead.Store(true)
	far.Add("web", "last")
	contains(t, d.awaitError("web", failure.ConsulUnreachable).Error, "dc2")
	s.consul.Remove("near")
	s.awaitMembers("far", "last")
	far.Remove("far")
	dead.Store(false)
	s.awaitMembers("last")
	d.awaitRuns("web", 1)
}

func TestAConsulWithNoPeeringDoesNotPassItsOwnInstancesOff(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "local")
	s.configure(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["web"], peer = "far" }`))
	contains(t, s.once(11).Error, "no cluster peering")
	equal(t, "members", s.members(), nil)
}

func TestATaskDrivesAPairOfDevices(t *testing.T) {
	s := newSite(t)
	standby := device.Start(t)
	s.write("pair/main.tf", `
terraform {
  required_providers {
    device = { source = "lockstep.test/test/device", configuration_aliases = [device.standby] }
  }
}
variable "services" { type = any }
resource "device_object" "active" {
  name  = "active"
  value = length(var.services)
}
resource "device_object" "standby" {
  provider = device.standby
  name     = "standby"
  value    = length(var.services)
}`)
	s.configure(fmt.Sprintf(`terraform_provider "device" { alias = "standby", url = %q }`, standby.URL),
		task("pair", "./pair", `providers = ["device", "device.standby"]`, `condition "services" { names = ["web"] }`))
	s.once(0)
	equal(t, "devices", []map[string]string{s.device.Objects(), standby.Objects()}, []map[string]string{{"active": "0"}, {"standby": "0"}})
}
