package tfmodule

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestResourcesAreDescribedAsAStateWould(t *testing.T) {
	tree := Tree{Modules: map[string]Module{}, Registry: "registry.test"}
	for key, file := range map[string][2]string{
		"": {"main.tf", `
terraform {
  required_providers {
    fw = { source = "Acme/wall" }
  }
}
provider "fw" { alias = "east" }
module "web" { providers = { wall.near = fw.east } }`},
		"web": {"main.tf", `
terraform {
  required_providers {
    wall = { source = "acme/wall" }
  }
}
provider "dns" { server = "own" }
locals { zone = data.wall_zone.z.id }
data "wall_zone" "z" { name = wall_zone.z.name }
resource "wall_zone" "z" { provider = wall.near }
resource "dns_record" "before" {}
module "inner" {
  zone       = local.zone
  depends_on = [dns_record.before]
}
resource "wall_pool" "p" {
  dynamic "member" { for_each = module.inner[0].members }
  lifecycle { create_before_destroy = true }
  provisioner "local-exec" {}
}
resource "wall_commit" "c" {
  provider   = wall.near[each.key]
  depends_on = [module.inner]
  provisioner "local-exec" { when = destroy }
}`},
		"web.inner": {"main.tf.json", `{
  "resource": {"dns_record": {"member": {"zone": {"id": "${var.zone}"}}, "last": {"depends_on": ["dns_record.member"]}}},
  "output": {"members": {"value": "${dns_record.member}"}}
}`},
	} {
		body, err := Parse(file[0], []byte(file[1]))
		testenv.Must(t, err)
		module := tree.Modules[key]
		module.files = append(module.files, body)
		tree.Modules[key] = module
	}
	const (
		wall, dns    = `provider["registry.test/acme/wall"]`, `module.web.provider["registry.test/hashicorp/dns"]`
		zone, before = "module.web.wall_zone.z", "module.web.dns_record.before"
		member, last = "module.web.module.inner.dns_record.member", "module.web.module.inner.dns_record.last"
	)
	testenv.Equal(t, "resources", tree.Resources(), map[string]Resource{
		zone:                       {Provider: wall + ".east", CreateBeforeDestroy: true},
		before:                     {Provider: dns, CreateBeforeDestroy: true},
		member:                     {Provider: dns, Dependencies: []string{before, zone}, CreateBeforeDestroy: true},
		last:                       {Provider: dns, Dependencies: []string{before, member, zone}},
		"module.web.wall_pool.p":   {Provider: wall, Dependencies: []string{before, member, zone}, CreateBeforeDestroy: true, Provisioned: true},
		"module.web.wall_commit.c": {Dependencies: []string{before, last, member, zone}},
	})
}
