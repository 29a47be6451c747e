package workdir

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/templates"
)

// Input is what the root module is rendered from.
type Input struct {
	Task      config.Task
	Providers []config.Provider
	Snapshot  snapshot.Snapshot
}

// initRecord says what the folder was last initialised for.
type initRecord struct {
	Fingerprint string                         `json:"fingerprint"`
	Schemas     map[string]*tfjson.SchemaBlock `json:"schemas"`
}

// Prepare renders the root module, and initialises it unless nothing that init
// depends on has changed. It reports whether it skipped init.
func (d Dir) Prepare(ctx context.Context, tf *engine.Terraform, b backend.Backend, in Input) (skipped bool, err error) {
	record := files.ReadCache[initRecord](d.Path(initRecordFile))
	fingerprint := d.fingerprint(in)
	if record.Fingerprint == fingerprint && files.Exists(d.Path(".terraform", "terraform.tfstate")) {
		return true, d.render(in, record.Schemas)
	}

	// The arguments' shapes come from the providers, which init has yet to install.
	bare := in
	bare.Providers = slices.Clone(in.Providers)
	needSchemas := false
	for i, p := range bare.Providers {
		needSchemas = needSchemas || len(p.Args) > 0
		bare.Providers[i].Args = nil
	}
	if err := errors.Join(d.ForgetInit(), d.render(bare, nil)); err != nil {
		return false, err
	}
	if err := d.init(ctx, tf, b); err != nil {
		return false, d.ExplainModule(err, in)
	}
	record = initRecord{Fingerprint: fingerprint}
	if needSchemas {
		if record.Schemas, err = providerSchemas(ctx, tf, in.Providers); err != nil {
			return false, d.ExplainModule(err, in)
		}
	}
	return false, errors.Join(d.render(in, record.Schemas), files.WriteCache(d.Path(initRecordFile), record))
}

// Initialised reports whether the last init was for an input like this one. The
// snapshot plays no part in that.
func (d Dir) Initialised(in Input) bool {
	return files.ReadCache[initRecord](d.Path(initRecordFile)).Fingerprint == d.fingerprint(in)
}

// ForgetInit makes the next Prepare run init.
func (d Dir) ForgetInit() error { return files.Remove(d.Path(initRecordFile)) }

func (d Dir) render(in Input, schemas map[string]*tfjson.SchemaBlock) error {
	rendered, err := templates.Render(templates.Input{
		Task:      in.Task,
		Source:    cmp.Or(in.Task.LocalModule(), in.Task.Module),
		Backend:   d.backend,
		Providers: in.Providers,
		Schemas:   schemas,
		Sensitive: d.engine.AtLeast("0.14.0"),
		Snapshot:  in.Snapshot,
	})
	if err != nil {
		return err
	}
	for _, name := range templates.FileNames() {
		if content, wanted := rendered[name]; wanted {
			err = errors.Join(err, files.Write(d.Path(name), content))
		} else {
			err = errors.Join(err, files.Remove(d.Path(name)))
		}
	}
	return errors.Join(err, files.WriteCache(d.Path(taskFile), in.Task))
}

// fingerprint sums up what init depends on.
func (d Dir) fingerprint(in Input) string {
	sum := sha256.New()
	fmt.Fprintln(sum, d.engine, d.engine.Path, d.task.Name, d.task.Module, d.task.Version, d.root)
	fmt.Fprintln(sum, d.backend.Type, hcltext.Value(cty.ObjectVal(d.backend.Args)))
	for _, p := range in.Providers {
		fmt.Fprintln(sum, p.Name, p.Required, len(p.Args) > 0)
	}
	if root := d.task.LocalModule(); root != "" {
		root, _ = filepath.EvalSymlinks(root)
		fmt.Fprintln(sum, root)
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
			case entry.IsDir() && path != root && (strings.HasPrefix(entry.Name(), ".") || files.Exists(filepath.Join(path, privateDir))):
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

func providerSchemas(ctx context.Context, tf *engine.Terraform, providers []config.Provider) (map[string]*tfjson.SchemaBlock, error) {
	all, err := tf.ProviderSchemas(ctx)
	if err != nil {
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
