package engine

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var must = testenv.Must

func optionsFor(t *testing.T, settings config.Driver) Options {
	settings.Path = t.TempDir()
	return Options{Settings: settings, Dir: t.TempDir(), Log: hclog.NewNullLogger(), Redactor: redact.New()}
}

// startReleaseSite serves a signed release of Terraform 9.9.9. With tamper, its
// archive is not the one that was signed.
func startReleaseSite(t *testing.T, tamper bool) releaseSite {
	signer, err := openpgp.NewEntity("releases", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	must(t, err)
	var key, signature, archive bytes.Buffer
	armored, err := armor.Encode(&key, openpgp.PublicKeyType, nil)
	must(t, err)
	must(t, errors.Join(signer.Serialize(armored), armored.Close()))

	packer := zip.NewWriter(&archive)
	program, err := packer.Create("terraform")
	must(t, err)
	fmt.Fprintln(program, "#!/bin/sh\necho Terraform v9.9.9")
	must(t, packer.Close())
	sums := fmt.Sprintf("%x  terraform.zip\n", sha256.Sum256(archive.Bytes()))
	must(t, openpgp.DetachSign(&signature, signer, bytes.NewReader([]byte(sums)), nil))
	if tamper {
		archive.WriteByte(0)
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path.Base(r.URL.Path) {
		case "index.json":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"name": "terraform", "version": "9.9.9", "shasums": "SUMS", "shasums_signature": "terraform_SHA256SUMS.sig",
"builds": [{"os": %q, "arch": %q, "filename": "terraform.zip", "url": "http://%s/terraform.zip"}]}`, runtime.GOOS, runtime.GOARCH, r.Host)
		case "SUMS":
			fmt.Fprint(w, sums)
		case "terraform_SHA256SUMS.sig":
			_, _ = w.Write(signature.Bytes())
		default:
			w.Header().Set("Content-Type", "application/zip")
			_, _ = w.Write(archive.Bytes())
		}
	}))
	t.Cleanup(server.Close)
	return releaseSite{url: server.URL, publicKey: key.String()}
}

func TestAMissingVersionIsDownloadedOnceAndVerified(t *testing.T) {
	o, good, tampered := optionsFor(t, config.Driver{Version: "9.9.9"}), startReleaseSite(t, false), startReleaseSite(t, true)
	for what, site := range map[string]releaseSite{"checksum": tampered, "signature": {good.url, tampered.publicKey}} {
		o.site = site
		if _, err := Find(t.Context(), o); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), what) {
			t.Fatalf("with a wrong %s: %v", what, err)
		}
	}
	for _, site := range []releaseSite{good, tampered} {
		o.site = site
		e, err := Find(t.Context(), o)
		must(t, err)
		if e.Binary.String() != "Terraform 9.9.9" {
			t.Fatal(e.Binary)
		}
	}
}

func TestTheProbeFindsEachEnginesCheckpoints(t *testing.T) {
	// This one ignores the variable, as a later release might.
	deaf := t.TempDir() + "/terraform"
	must(t, os.WriteFile(deaf, fmt.Appendf(nil, "#!/bin/sh\nunset %s\nexec %s \"$@\"\n", PersistVariable, testenv.Program(t, "tofu")), 0o700))
	modes := map[string]string{testenv.Program(t, "tofu"): AfterEachResource, deaf: AtIntervals}
	if testenv.Full {
		modes[testenv.Program(t, "terraform-0.13.7")] = AtTheEnd
	}
	for binary, want := range modes {
		e, err := Find(t.Context(), optionsFor(t, config.Driver{Binary: binary}))
		must(t, err)
		if got := e.Checkpoints(t.Context()); got != want {
			t.Errorf("%s: got %s, want %s", e.Binary, got, want)
		}
		if want != AfterEachResource {
			continue
		}
		got := fmt.Sprint([]string{
			e.CheckpointMode(t.Context(), "auto", 1, 100<<20), e.CheckpointMode(t.Context(), "auto", 1000, 0),
			e.CheckpointMode(t.Context(), "resource", 1000, 0), e.CheckpointMode(t.Context(), "interval", 1, 0),
		})
		if got != "[resource interval resource interval]" {
			t.Error(got)
		}
	}
}
