package driver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hc-install/product"
	"github.com/hashicorp/hc-install/releases"
)

// ErrEngine means that Terraform is missing or unusable.
var ErrEngine = errors.New("no usable Terraform or OpenTofu")

// Engine is a Terraform or OpenTofu binary.
type Engine struct {
	Path    string
	Name    string // Terraform or OpenTofu
	Version *version.Version
}

func (e Engine) String() string { return e.Name + " " + e.Version.String() }

func (e Engine) atLeast(v string) bool {
	return e.Version.Core().GreaterThanOrEqual(version.Must(version.NewVersion(v)))
}

// streamsJSON reports whether plan and apply take -json.
func (e Engine) streamsJSON() bool { return e.atLeast("0.15.3") }

// releaseSite is where a missing version is downloaded from. The zero value is
// HashiCorp's site and key.
type releaseSite struct{ url, publicKey string }

var hashicorpReleases releaseSite

func (d *Driver) findEngine(ctx context.Context, site releaseSite) (Engine, error) {
	settings := d.cfg.Driver
	var wanted *version.Version
	if settings.Version != "" {
		wanted = version.Must(version.NewVersion(settings.Version))
	}
	mayDownload := wanted != nil && (settings.Binary == "" || settings.Binary == "terraform")
	candidates := candidates(settings.Binary, settings.Path)
	if mayDownload {
		candidates = append(candidates, filepath.Join(d.downloadDir(wanted), "terraform"))
	}

	var passedOver []string
	for _, path := range candidates {
		if _, err := os.Stat(path); err != nil {
			continue
		}
		engine, err := d.identify(ctx, path)
		switch {
		case err != nil && wanted == nil:
			return Engine{}, fmt.Errorf("%w: %s: %w", ErrEngine, path, err)
		case err != nil:
			passedOver = append(passedOver, fmt.Sprintf("%s: %v", path, err))
		case wanted == nil || engine.Version.Equal(wanted):
			return engine, nil
		default:
			passedOver = append(passedOver, fmt.Sprintf("%s is %s, not %s", path, engine, wanted))
		}
	}
	if mayDownload {
		engine, err := d.download(ctx, site, wanted)
		if err == nil {
			return engine, nil
		}
		passedOver = append(passedOver, fmt.Sprintf("downloading Terraform %s failed: %v", wanted, err))
	}
	if len(passedOver) == 0 {
		passedOver = append(passedOver, fmt.Sprintf("looked for %s, and on PATH; install one, or set binary, path or version in the driver block", strings.Join(candidates, " and ")))
	}
	return Engine{}, fmt.Errorf("%w: %s", ErrEngine, strings.Join(passedOver, "; "))
}

// candidates lists the files that may be the engine, the preferred one first.
func candidates(binary, dir string) []string {
	if strings.ContainsRune(binary, filepath.Separator) {
		path, _ := filepath.Abs(binary)
		return []string{path}
	}
	names := []string{binary}
	if binary == "" {
		names = []string{"terraform", "tofu"}
	}
	var paths []string
	for _, name := range names {
		// A folder called terraform is a common neighbour of a config.
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || !info.IsDir() {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

func (d *Driver) downloadDir(v *version.Version) string { return d.shared("terraform-" + v.String()) }

// download fetches a release, and checks its checksum and signature.
func (d *Driver) download(ctx context.Context, site releaseSite, v *version.Version) (Engine, error) {
	d.log.Info("downloading Terraform", "version", v.String())
	if err := os.MkdirAll(d.shared(""), 0o700); err != nil {
		return Engine{}, err
	}
	scratch, err := os.MkdirTemp(d.shared(""), "download-")
	if err != nil {
		return Engine{}, err
	}
	defer os.RemoveAll(scratch)
	release := &releases.ExactVersion{
		Product: product.Terraform, Version: v, InstallDir: scratch, Timeout: 10 * time.Minute,
		ApiBaseURL: site.url, ArmoredPublicKey: site.publicKey,
	}
	if _, err := release.Install(ctx); errors.Is(err, fs.ErrNotExist) {
		// The library loses the real error, and then misses the file that it did not unpack.
		return Engine{}, errors.New("the archive was cut short, or did not match its signed checksum")
	} else if err != nil {
		return Engine{}, err
	}
	dir := d.downloadDir(v)
	if err := errors.Join(os.RemoveAll(dir), os.Rename(scratch, dir)); err != nil {
		return Engine{}, err
	}
	return d.identify(ctx, filepath.Join(dir, "terraform"))
}

var versionLine = regexp.MustCompile(`(?m)^(Terraform|OpenTofu) v(\S+)`)

// engineRecord saves asking a binary again what it has already answered.
type engineRecord struct {
	Stamp       string `json:"stamp"`
	Banner      string `json:"banner"`
	PerResource bool   `json:"per_resource"`
}

func (d *Driver) identify(ctx context.Context, path string) (Engine, error) {
	banner := d.recall(path).Banner
	if banner == "" {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		// terraform-exec asks for JSON, in which OpenTofu passes for Terraform.
		cmd := exec.CommandContext(ctx, path, "version")
		cmd.Env, cmd.WaitDelay = append(os.Environ(), "CHECKPOINT_DISABLE=1"), time.Second
		out, err := cmd.CombinedOutput()
		if banner = string(out); err != nil {
			return Engine{}, fmt.Errorf("%w: %.200s", err, strings.TrimSpace(banner))
		}
	}
	match := versionLine.FindStringSubmatch(banner)
	if match == nil {
		return Engine{}, errors.New("it does not say that it is Terraform or OpenTofu")
	}
	v, err := version.NewVersion(match[2])
	if err != nil {
		return Engine{}, err
	}
	engine := Engine{Path: path, Name: match[1], Version: v}
	if !engine.atLeast("0.13.0") {
		return Engine{}, fmt.Errorf("it is %s, and 0.13 is the first that works", engine)
	}
	return engine, nil
}

// recall returns the record of the binary at path, if it is still that binary.
func (d *Driver) recall(path string) engineRecord {
	record := readCache[engineRecord](d.shared("engine.json"))
	if record.Stamp == "" || record.Stamp != stamp(path) {
		return engineRecord{}
	}
	return record
}

// stamp identifies a binary. A script has none: it may run anything.
func stamp(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 2))
	info, err := file.Stat()
	if err != nil || bytes.Equal(start, []byte("#!")) {
		return ""
	}
	return fmt.Sprint(path, " ", info.Size(), " ", info.ModTime().UnixNano())
}
