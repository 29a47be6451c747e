package engine

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-version"
)

func TestEachEngineReadsItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	for _, name := range strings.Fields("a_override.tf b.tf b.tofu b.tf.json c.tofu.json c.tf.json override.tofu .d.tf e.tf~ f.tfvars g.json h.tf/i.tf") {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const ofTerraform = "b.tf b.tf.json c.tf.json a_override.tf"
	for _, c := range []struct{ name, version, want string }{
		{"Terraform", "1.14.3", ofTerraform},
		{"OpenTofu", "1.7.3", ofTerraform},
		{"OpenTofu", "1.8.0", "b.tf.json b.tofu c.tofu.json a_override.tf override.tofu"},
	} {
		binary := Binary{Name: c.name, Version: version.Must(version.NewVersion(c.version))}
		if got := strings.ReplaceAll(strings.Join(binary.ModuleFiles(dir), " "), dir+"/", ""); got != c.want {
			t.Errorf("%s reads %s, want %s", binary, got, c.want)
		}
	}
}
