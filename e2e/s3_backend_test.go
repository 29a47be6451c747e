//go:build full || soak

package e2e

import "fmt"

func s3Backend(url string) string {
	return fmt.Sprintf(`driver "terraform" { backend "s3" {
  bucket = "states", key = "tfstate", region = "local", access_key = "any", secret_key = "any-secret"
  endpoints { s3 = %q }
  use_lockfile = true, use_path_style = true, skip_s3_checksum = true
  skip_credentials_validation = true, skip_region_validation = true, skip_metadata_api_check = true, skip_requesting_account_id = true
} }`, url)
}
