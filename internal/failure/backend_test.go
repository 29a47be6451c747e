package failure

import "testing"

func TestWhereNoProviderRunsAnErrorIsNotTheDevices(t *testing.T) {
	for text, code := range map[string]Code{
		"Error loading the state: operation error S3: ListObjectsV2, https response error StatusCode: 503": BackendUnreachable,
		"Failed to refresh state: api error ExpiredToken: no":                                              BackendUnreachable,
		"googleapi: Error 429: too fast, rateLimitExceeded":                                                BackendUnreachable,
		"No valid credential sources found":                                                                BackendUnreachable,
		"dial tcp 127.0.0.1:5432: connect: connection refused":                                             BackendUnreachable,
		`pq: database "edge" does not exist`:                                                               BackendUnreachable,
		"failed to lock s3 state: PreconditionFailed Lock Info: ID: 1":                                     LockHeld,
		"Failed to download module: dial tcp: connection refused":                                          DownloadFailed,
		"Failed to update module manifest: write modules.json: no space left on device":                    HostError,
		"Unsupported argument": ModuleInvalid,
		"Failed to refresh state: decryption failed for all provided methods": ApplyFailed,
	} {
		if got := (Classifier{}).Classify(Diagnostic{Summary: text, NoProvider: true}).Code; got != code {
			t.Errorf("%s: got %s, want %s", text, got, code)
		}
	}
}
