//go:build full

package backend

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// TestContractOfEachStore uses PostgreSQL and an S3 server, and stand-ins for the others.
func TestContractOfEachStore(t *testing.T) {
	postgres, s3, dynamoDB := testenv.StartPostgres(t, "terraform", "tofu"), testenv.StartS3(t), testenv.StartDynamoDB(t)
	for _, program := range []string{"terraform", "tofu"} {
		found, kubeconfig := findEngine(t, program), filepath.Join(t.TempDir(), "kubeconfig")
		must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
  "clusters": [{"name": "c", "cluster": {"server": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}`, testenv.StartKubernetes(t)), 0o600))
		for kind, arguments := range map[string]string{
			"pg":         fmt.Sprintf(`conn_str = %q`, postgres.URL(program)),
			"gcs":        fmt.Sprintf(`bucket = "states", access_token = "any-token", storage_custom_endpoint = %q`, testenv.StartGCS(t)),
			"kubernetes": fmt.Sprintf(`secret_suffix = "s", config_path = %q`, kubeconfig),
			"s3": fmt.Sprintf(`bucket = "states", key = %q, region = "local", access_key = "any", secret_key = "any-secret"
  endpoints { s3 = %q, dynamodb = %q }
  dynamodb_table = "locks", use_path_style = true, skip_s3_checksum = true
  skip_credentials_validation = true, skip_region_validation = true, skip_metadata_api_check = true, skip_requesting_account_id = true`, program, s3, dynamoDB),
		} {
			t.Run(program+"/"+kind, func(t *testing.T) {
				file := filepath.Join(t.TempDir(), "a.hcl")
				must(t, os.WriteFile(file, fmt.Appendf(nil, "driver \"terraform\" {\nbackend %q {\n%s\n}\n}", kind, arguments), 0o600))
				cfg, err := config.Load([]config.Source{{Path: file}})
				must(t, err)
				tf := withOneResource(t, found, cfg.Driver.Backend)
				// No client of a cloud may look for its metadata service.
				tf.Env = append(tf.Env, "AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST="+s3[len("http://"):])
				contract(t, New(Options{Settings: cfg.Driver.Backend, Workspace: "web", Dir: tf.Dir, Terraform: tf}), tf, "web")
			})
		}
	}
}
