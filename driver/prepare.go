package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
	"github.com/lockstep-sync/lockstep/templates"
)

const (
	initRecordFile = dataDir + "/lockstep-init.json"
	taskFile       = privateDir + "/task.json"
)

// initRecord says what the folder was last initialised for.
type initRecord struct {
	Fingerprint string                         `json:"fingerprint"`
	Schemas     map[string]*tfjson.SchemaBlock `json:"schemas"`
}

// wantsInit matches the errors that show a skipped init to have been needed.
var wantsInit = regexp.MustCompile(`(?i)(?:terraform|tofu) init|module not installed|module (?:source|version requirements) ha(?:s|ve) changed|` +
	`required plugins are not installed|inconsistent dependency lock file|could not load plugin|initialization required|` +
	`failed to (?:load plugin schemas|instantiate provider)|unreadable module directory|missing required provider`)

// prepare renders the root module, and initialises it unless nothing that init
// depends on has changed. It reports whether it skipped init.
func (f *folder) prepare(ctx context.Context, in Input) (skipped bool, err error) {
	record := readCache[initRecord](f.path(initRecordFile))
	fingerprint := f.fingerprint(in)
	if record.Fingerprint == fingerprint && exists(f.path(".terraform", "terraform.tfstate")) {
		return true, f.render(in, record.Schemas)
	}

	// The arguments' shapes come from the providers, which init has yet to install.
	bare := in
	bare.Providers = slices.Clone(in.Providers)
	needSchemas := false
	for i, p := range bare.Providers {
		needSchemas = needSchemas || len(p.Args) > 0
		bare.Providers[i].Args = nil
	}
	if err := errors.Join(f.forgetInit(), f.render(bare, nil)); err != nil {
		return false, err
	}
	if err := f.init(ctx); err != nil {
		return false, f.explainModule(err, in)
	}
	record = initRecord{Fingerprint: fingerprint}
	if needSchemas {
		if record.Schemas, err = f.schemas(ctx, in.Providers); err != nil {
			return false, f.explainModule(err, in)
		}
	}
	return false, errors.Join(f.render(in, record.Schemas), writeCache(f.path(initRecordFile), record))
}

func (f *folder) forgetInit() error { return removeFile(f.path(initRecordFile)) }

func (f *folder) render(in Input, schemas map[string]*tfjson.SchemaBlock) error {
	files, err := templates.Render(templates.Input{
		Task:      in.Task,
		Source:    cmp.Or(in.Task.LocalModule(), in.Task.Module),
		Backend:   f.backend,
		Providers: in.Providers,
		Schemas:   schemas,
		Sensitive: f.engine.atLeast("0.14.0"),
		Snapshot:  in.Snapshot,
	})
	if err != nil {
		return err
	}
	for _, name := range templates.FileNames() {
		if content, wanted := files[name]; wanted {
			err = errors.Join(err, writeFile(f.path(name), content))
		} else {
			err = errors.Join(err, removeFile(f.path(name)))
		}
	}
	return errors.Join(err, writeCache(f.path(taskFile), in.Task))
}

// TaskOnDisk returns the task that last ran in a folder of the working folder.
// That is how a task made through the API is found without the daemon.
func TaskOnDisk(cfg *config.Config, name string) (config.Task, bool) {
	if !filepath.IsLocal(name) {
		return config.Task{}, false
	}
	task, err := cfg.DecodeTask(readCache[json.RawMessage](filepath.Join(cfg.WorkingDir, name, taskFile)))
	return task, err == nil && task.Name == name
}

// fingerprint sums up what init depends on.
func (f *folder) fingerprint(in Input) string {
	sum := sha256.New()
	fmt.Fprintln(sum, f.engine, f.engine.Path, f.task.Name, f.task.Module, f.task.Version, f.dir)
	fmt.Fprintln(sum, f.backend.Type, hcltext.Value(cty.ObjectVal(f.backend.Args)))
	for _, p := range in.Providers {
		fmt.Fprintln(sum, p.Name, p.Required, len(p.Args) > 0)
	}
	if root := f.task.LocalModule(); root != "" {
		root, _ = filepath.EvalSymlinks(root)
		fmt.Fprintln(sum, root)
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
			case entry.IsDir() && path != root && (strings.HasPrefix(entry.Name(), ".") || exists(filepath.Join(path, privateDir))):
				return filepath.SkipDir
			case isModuleFile(path):
				if info, err := os.Stat(path); err == nil {
					fmt.Fprintln(sum, path, info.Size(), info.ModTime().UnixNano())
				}
			}
			return nil //nolint:nilerr // an unreadable file is Terraform's to report
		})
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (f *folder) schemas(ctx context.Context, providers []config.Provider) (map[string]*tfjson.SchemaBlock, error) {
	var all tfjson.ProviderSchemas
	if err := f.captureJSON(ctx, &all, "providers", "schema", "-json", "-no-color"); err != nil {
		return nil, err
	}
	schemas := map[string]*tfjson.SchemaBlock{}
	for _, p := range providers {
		source := strings.ToLower(p.Required.Source)
		if !strings.Contains(source, "/") {
			source = "hashicorp/" + cmp.Or(source, p.Name)
		}
		for address, schema := range all.Schemas {
			if strings.HasSuffix("/"+address, "/"+source) && schema.ConfigSchema != nil {
				schemas[p.Name] = schema.ConfigSchema.Block
			}
		}
	}
	return schemas, nil
}
