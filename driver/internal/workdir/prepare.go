package workdir

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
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
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// initRecord says what the folder was last initialised for.
type initRecord struct {
	Fingerprint string `json:"fingerprint"`
	// Outside sums up the modules that init found in other folders of this host.
	Outside  string                         `json:"outside,omitempty"`
	Schemas  map[string]*tfjson.SchemaBlock `json:"schemas"`
	Products string                         `json:"products"` // sums up the files that init made
}

// Prepare renders the root module, and initialises it with the pinned versions,
// unless nothing that init depends on has changed. It reports whether it skipped init.
func (d Dir) Prepare(ctx context.Context, tf *engine.Terraform, b backend.Backend, in workspace.Spec, pins Pins) (skipped bool, err error) {
	if pins, err = d.DropUnpinned(ctx, pins); err != nil {
		return false, err
	}
	record := files.ReadCache[initRecord](d.Path(initRecordFile))
	fingerprint := d.fingerprint(in)
	if record.Fingerprint == fingerprint && record.Outside == d.outsideModules() && record.Products == d.initFilesDigest() {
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
	if err := d.init(ctx, tf, b, pins); err != nil {
		return false, d.ExplainModule(err, in)
	}
	record = initRecord{Fingerprint: fingerprint, Outside: d.outsideModules(), Products: d.initFilesDigest()}
	if needSchemas {
		if record.Schemas, err = providerSchemas(ctx, tf, in.Providers); err != nil {
			return false, d.ExplainModule(err, in)
		}
	}
	return false, errors.Join(d.render(in, record.Schemas), files.WriteCache(d.Path(initRecordFile), record))
}

// Initialised reports whether the last init was for an input like this one. The
// snapshot plays no part in that.
func (d Dir) Initialised(in workspace.Spec) bool {
	record := files.ReadCache[initRecord](d.Path(initRecordFile))
	return record.Fingerprint == d.fingerprint(in) && record.Products == d.initFilesDigest() && !files.Exists(d.Path(incompleteFile))
}

// initFilesDigest sums up the small files that init leaves. Terraform does not sync them, and takes
// an empty one for a default: without its workspace it would build everything a second time.
func (d Dir) initFilesDigest() string {
	sum := sha256.New()
	for _, name := range []string{
		DataDir + "/environment", DataDir + "/terraform.tfstate", DataDir + "/modules/modules.json",
		".terraform/environment", ".terraform/terraform.tfstate", lockfile.Name,
	} {
		content, _ := os.ReadFile(d.Path(name)) // a missing one counts as empty
		fmt.Fprintf(sum, "%q", content)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// ForgetInit makes the next Prepare run init.
func (d Dir) ForgetInit() error { return files.Remove(d.Path(initRecordFile)) }

// fingerprint sums up what init depends on.
func (d Dir) fingerprint(in workspace.Spec) string {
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
			default:
				stampModuleFile(sum, path)
			}
			return nil //nolint:nilerr // an unreadable file is Terraform's to report
		})
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// outsideModules sums up the files of the installed modules that are neither
// downloaded nor below the task's own. A provider's constraint may change in any
// of them, and Terraform does not check that of a hosted provider.
func (d Dir) outsideModules() string {
	downloads, _ := filepath.EvalSymlinks(d.Path(".terraform"))
	own, _ := filepath.EvalSymlinks(cmp.Or(d.task.LocalModule(), downloads))
	isBelow := func(dir, parent string) bool { return strings.HasPrefix(dir+"/", parent+"/") }

	var stamps bytes.Buffer
	dirs := d.moduleDirs()
	delete(dirs, "") // the root module
	for _, key := range slices.Sorted(maps.Keys(dirs)) {
		dir, err := filepath.EvalSymlinks(dirs[key])
		if err != nil || isBelow(dir, downloads) || isBelow(dir, own) {
			continue
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			stampModuleFile(&stamps, filepath.Join(dir, entry.Name()))
		}
	}
	if stamps.Len() == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(stamps.Bytes()))
}

func stampModuleFile(w io.Writer, path string) {
	if !engine.IsModuleFile(path) {
		return
	}
	if info, err := os.Stat(path); err == nil {
		fmt.Fprintln(w, path, info.Size(), info.ModTime().UnixNano())
	}
}

func providerSchemas(ctx context.Context, tf *engine.Terraform, providers []config.Provider) (map[string]*tfjson.SchemaBlock, error) {
	all, err := tf.ProviderSchemas(ctx)
	if err != nil {
		return nil, err
	}
	schemas := map[string]*tfjson.SchemaBlock{}
	for _, p := range providers {
		for address, schema := range all.Schemas {
			if p.Configures(address) && schema.ConfigSchema != nil {
				schemas[p.Name] = schema.ConfigSchema.Block
			}
		}
	}
	return schemas, nil
}
