package config

import (
	"crypto/tls"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestEveryAuthorityIsTrustedHoweverItsFileWasSaved(t *testing.T) {
	first, second := testenv.NewCertificate(t, t.TempDir(), "first"), testenv.NewCertificate(t, t.TempDir(), "second")
	want := first.Pool.Clone()
	want.AddCert(second.Pair.Leaf)
	bundle := first.CertPEM + second.CertPEM
	files := map[string]string{"a comment in Latin-1": testenv.SaveAs(t, "plain", "# Z\xfcrich\n"+bundle)}
	for form := range testenv.SavedForms("") {
		files[form] = testenv.SaveAs(t, form, bundle)
	}
	for form, file := range files {
		for _, place := range [][2]string{{file, ""}, {"", filepath.Dir(file)}} {
			if got, err := LoadAuthorities(place[0], place[1]); err != nil || !got.Equal(want) {
				t.Errorf("%s, from %q: the authorities differ; the error is %v", form, place, err)
			}
		}
	}
}

func TestUnusableTLSFilesAreRefused(t *testing.T) {
	text := testenv.SaveAs(t, "plain", "no certificate")
	for want, settings := range map[string]ClientTLS{
		text + " holds no certificate": {CACert: text},
		"no certificate in PEM form":   {CAPath: filepath.Dir(text)},
		"absent.crt: no such file":     {Cert: "absent.crt", Key: text},
		"both cert and key":            {Key: text},
	} {
		if err := settings.LoadInto(&tls.Config{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %+v, the error is %v; want %q", settings, err, want)
		}
	}
}
