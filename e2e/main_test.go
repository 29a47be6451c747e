// Package e2e tests the built binary against real Consul, Terraform and OpenTofu.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
)

// built is the folder of what TestMain builds.
var built string

func TestMain(m *testing.M) {
	var err error
	if built, err = os.MkdirTemp("", "lockstep-e2e-"); err == nil {
		err = build()
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(built)
	os.Exit(code)
}

// build makes Lockstep, with the race detector if the tests have it, and a
// mirror that holds the test provider.
func build() error {
	lockstep := []string{"build", "-ldflags=-w", "-o", filepath.Join(built, "lockstep")}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		lockstep = append(lockstep, "-race")
	}
	mirror := filepath.Join(built, "mirror")
	provider := filepath.Join(mirror, "lockstep.test/test/device/1.0.0", runtime.GOOS+"_"+runtime.GOARCH, "terraform-provider-device_v1.0.0")
	for _, args := range [][]string{append(lockstep, "../cmd/lockstep"), {"build", "-ldflags=-s -w", "-o", provider, "./provider"}} {
		if output, err := exec.Command("go", args...).CombinedOutput(); err != nil { //nolint:noctx // there is no test yet
			return fmt.Errorf("go %v: %w\n%s", args, err, output)
		}
	}
	settings := fmt.Sprintf("provider_installation {\n  filesystem_mirror { path = %q }\n}\n", mirror)
	return os.WriteFile(filepath.Join(built, "terraformrc"), []byte(settings), 0o600)
}
