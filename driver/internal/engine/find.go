package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/lockstep-sync/lockstep/driver/internal/engine/launcher"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
)

// ErrUnusable means that Terraform is missing or unusable.
var ErrUnusable = errors.New("no usable Terraform or OpenTofu")

func find(ctx context.Context, o Options) (Binary, error) {
	settings := o.Settings
	var wanted *version.Version
	if settings.Version != "" {
		wanted = version.Must(version.NewVersion(settings.Version))
	}
	mayDownload := wanted != nil && (settings.Binary == "" || settings.Binary == "terraform")
	candidates := candidates(settings.Binary, settings.Path)
	if mayDownload {
		candidates = append(candidates, filepath.Join(downloadDir(o, wanted), "terraform"))
	}

	var passedOver []string
	for _, path := range candidates {
		if _, err := os.Stat(path); err != nil {
			continue
		}
		binary, err := identify(ctx, o, path)
		switch {
		case err != nil && wanted == nil:
			return Binary{}, fmt.Errorf("%w: %s: %w", ErrUnusable, path, err)
		case err != nil:
			passedOver = append(passedOver, fmt.Sprintf("%s: %v", path, err))
		case wanted == nil || binary.Version.Equal(wanted):
			return binary, nil
		default:
			passedOver = append(passedOver, fmt.Sprintf("%s is %s, not %s", path, binary, wanted))
		}
	}
	if mayDownload {
		binary, err := download(ctx, o, wanted)
		if err == nil {
			return binary, nil
		}
		passedOver = append(passedOver, fmt.Sprintf("downloading Terraform %s failed: %v", wanted, err))
	}
	if len(passedOver) == 0 {
		passedOver = append(passedOver, fmt.Sprintf("looked for %s, and on PATH; install one, or set binary, path or version in the driver block", strings.Join(candidates, " and ")))
	}
	return Binary{}, fmt.Errorf("%w: %s", ErrUnusable, strings.Join(passedOver, "; "))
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

var versionLine = regexp.MustCompile(`(?m)^(Terraform|OpenTofu) v(\S+)`)

// engineRecord saves asking a binary again what it has already answered.
type engineRecord struct {
	Stamp       string `json:"stamp"`
	Banner      string `json:"banner"`
	PerResource bool   `json:"per_resource"`
}

func identify(ctx context.Context, o Options, path string) (Binary, error) {
	banner := cachedRecord(o, path).Banner
	if banner == "" {
		var err error
		if banner, err = askVersion(ctx, o, path); err != nil {
			return Binary{}, err
		}
	}
	match := versionLine.FindStringSubmatch(banner)
	if match == nil {
		return Binary{}, errors.New("it does not say that it is Terraform or OpenTofu")
	}
	v, err := version.NewVersion(match[2])
	if err != nil {
		return Binary{}, err
	}
	binary := Binary{Path: path, Name: match[1], Version: v}
	if !binary.AtLeast("0.13.0") {
		return Binary{}, fmt.Errorf("it is %s, and 0.13 is the first that works", binary)
	}
	return binary, nil
}

// askVersion starts the launcher by itself: terraform-exec would ask for JSON,
// in which OpenTofu passes for Terraform.
func askVersion(ctx context.Context, o Options, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	self, err := launcher.Path()
	if err != nil {
		return "", err
	}
	var stdout, stderr strings.Builder
	p := launch{
		spec:   launcher.Spec{Binary: path, Env: append(os.Environ(), "CHECKPOINT_DISABLE=1")},
		kill:   ctx.Done(),
		stderr: func(line string) { stderr.WriteString(line + "\n") },
		log:    o.Log,
		name:   path,
	}
	err = p.supervise(ctx, func(env map[string]string, stderr io.Writer) error {
		cmd := exec.Command(self, "version") //nolint:noctx // supervise acts on ctx
		cmd.Stdout, cmd.Stderr = &stdout, stderr
		for name, value := range env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		return cmd.Run()
	})
	banner := stdout.String() + stderr.String()
	if err != nil {
		return "", fmt.Errorf("%w: %.200s", err, strings.TrimSpace(banner))
	}
	return banner, nil
}

// cachedRecord returns the record of the binary at path, if it is still that binary.
func cachedRecord(o Options, path string) engineRecord {
	record := files.ReadCache[engineRecord](o.recordFile())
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
