package engine

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hc-install/product"
	"github.com/hashicorp/hc-install/releases"
)

// releaseSite is where a missing version is downloaded from. The zero value is
// HashiCorp's site and key.
type releaseSite struct{ url, publicKey string }

func downloadDir(o Options, v *version.Version) string {
	return filepath.Join(o.Dir, "terraform-"+v.String())
}

// download fetches a release, and checks its checksum and signature.
func download(ctx context.Context, o Options, v *version.Version) (Binary, error) {
	o.Log.Info("downloading Terraform", "version", v.String())
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return Binary{}, err
	}
	scratch, err := os.MkdirTemp(o.Dir, "download-")
	if err != nil {
		return Binary{}, err
	}
	defer os.RemoveAll(scratch)
	release := &releases.ExactVersion{
		Product: product.Terraform, Version: v, InstallDir: scratch, Timeout: 10 * time.Minute,
		ApiBaseURL: o.site.url, ArmoredPublicKey: o.site.publicKey,
	}
	if _, err := release.Install(ctx); errors.Is(err, fs.ErrNotExist) {
		// The library loses the real error, and then misses the file that it did not unpack.
		return Binary{}, errors.New("the archive was cut short, or did not match its signed checksum")
	} else if err != nil {
		return Binary{}, err
	}
	dir := downloadDir(o, v)
	if err := errors.Join(os.RemoveAll(dir), os.Rename(scratch, dir)); err != nil {
		return Binary{}, err
	}
	return identify(ctx, o, filepath.Join(dir, "terraform"))
}
