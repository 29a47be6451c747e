package driver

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

func driverFor(t *testing.T, settings config.Driver) *Driver {
	settings.Path = t.TempDir()
	return &Driver{cfg: &config.Config{WorkingDir: t.TempDir(), Driver: settings}, log: hclog.NewNullLogger(), redactor: redact.New()}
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
	d, good, tampered := driverFor(t, config.Driver{Version: "9.9.9"}), startReleaseSite(t, false), startReleaseSite(t, true)
	for what, site := range map[string]releaseSite{"checksum": tampered, "signature": {good.url, tampered.publicKey}} {
		if _, err := d.findEngine(t.Context(), site); !errors.Is(err, ErrEngine) || !strings.Contains(err.Error(), what) {
			t.Fatalf("with a wrong %s: %v", what, err)
		}
	}
	for _, site := range []releaseSite{good, tampered} {
		engine, err := d.findEngine(t.Context(), site)
		if must(t, err); engine.String() != "Terraform 9.9.9" {
			t.Fatal(engine)
		}
	}
}

func TestTheProbeFindsEachEnginesCheckpoints(t *testing.T) {
	// This one ignores the variable, as a later release might.
	deaf := t.TempDir() + "/terraform"
	must(t, os.WriteFile(deaf, fmt.Appendf(nil, "#!/bin/sh\nunset %s\nexec %s \"$@\"\n", persistVariable, testenv.Program(t, "tofu")), 0o700))
	for binary, want := range map[string]string{testenv.Program(t, "tofu"): afterEachResource, testenv.Program(t, "terraform-0.13.7"): atTheEnd, deaf: atIntervals} {
		d := driverFor(t, config.Driver{Binary: binary})
		var err error
		d.engine, err = d.findEngine(t.Context(), releaseSite{})
		if must(t, err); d.Checkpoints(t.Context()) != want {
			t.Errorf("%s: got %s, want %s", d.engine, d.Checkpoints(t.Context()), want)
		}
		if want != afterEachResource {
			continue
		}
		got := fmt.Sprint([]string{
			d.checkpointMode(t.Context(), "auto", 1, 100<<20), d.checkpointMode(t.Context(), "auto", 1000, 0),
			d.checkpointMode(t.Context(), "resource", 1000, 0), d.checkpointMode(t.Context(), "interval", 1, 0),
		})
		if got != "[resource interval resource interval]" {
			t.Error(got)
		}
	}
}
