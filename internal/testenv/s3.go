package testenv

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// StartS3 starts SeaweedFS with a bucket called states, and returns its URL.
func StartS3(t testing.TB) string {
	identities := filepath.Join(t.TempDir(), "identities.json")
	Must(t, os.WriteFile(identities, []byte(`{"identities": [
  {"name": "anonymous", "actions": ["Admin", "Read", "Write", "List"]},
  {"name": "test", "actions": ["Admin", "Read", "Write", "List"], "credentials": [{"accessKey": "any", "secretKey": "any-secret"}]}
]}`), 0o600))
	args := []string{"server", "-s3.config=" + identities, "-dir=" + t.TempDir(), "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0",
		"-master.telemetry=false", "-master.volumeSizeLimitMB=8", "-volume.max=50", "-volume.minFreeSpace=0"}
	var url string
	for _, server := range []string{"master", "volume", "filer", "s3"} {
		port := Port(t)
		args = append(args, fmt.Sprintf("-%s.port=%d", server, port), fmt.Sprintf("-%s.port.grpc=%d", server, Port(t)))
		url = "http://" + Address(port)
	}
	cmd := exec.Command(Program(t, "weed"), args...) //nolint:noctx // Start ends it
	cmd.Dir, cmd.Env = t.TempDir(), []string{}
	Start(t, cmd)
	for _, path := range []string{"/states", "/states/ready"} {
		Eventually(t, func() error {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url+path, strings.NewReader(strings.TrimPrefix(path, "/states")))
			Must(t, err)
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusConflict {
				return fmt.Errorf("PUT %s: %s", path, resp.Status)
			}
			return nil
		})
	}
	return url
}
