package workdir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// Init takes the newest of whatever a folder lacks, and never downloads again what it
// has. So a folder is given the pinned versions before init, and emptied for an upgrade.

// Pins are the versions that a folder is to have, for as long as the configuration asks
// for the same things. Of whatever they don't name, the folder keeps what it has.
// A download with no Request is for whatever is asked for in its place.
type Pins struct {
	Providers map[string]string // by address
	Modules   state.Modules
}

// DropUnpinned has the next init replace what is damaged, or is not what the pins
// say. It returns them with all that the folder knows of them.
func (d Dir) DropUnpinned(ctx context.Context, pins Pins) (Pins, error) {
	if err := errors.Join(d.pinProviders(pins.Providers), d.upgradeReceipt(ctx)); err != nil {
		return pins, err
	}
	switch present := d.Modules(); {
	case pins.Modules.Digest == "":
	case present.Digest != pins.Modules.Digest:
		return pins, errors.Join(d.ForgetInit(), os.RemoveAll(d.Path(modulesDir)))
	case pins.Modules.Downloads == nil:
		pins.Modules.Downloads = present.Downloads
	}
	return pins, nil
}

// Substitutes says which of the folder's modules stand in for a pinned one that could not be had.
func (d Dir) Substitutes(pinned state.Modules) (found []string) {
	present := d.Modules()
	if pinned.Downloads == nil && pinned.Digest != "" && present.Digest != "" && present.Digest != pinned.Digest {
		return []string{"the downloaded files differ, and the release that last ran the task kept no note of their commits"}
	}
	for _, place := range slices.Sorted(maps.Keys(present.Downloads)) {
		if has, pin := present.Downloads[place], pinned.Downloads[place]; has.Request == pin.Request && !has.Same(pin) {
			found = append(found, fmt.Sprintf("%s last ran at %s, and its source now gives %s", place, pin, has))
		}
	}
	return found
}

// restoreModules downloads the modules, and puts the pinned one in the place of each whose
// source has moved on. One that can't be had is left for Substitutes to find.
func (d Dir) restoreModules(ctx context.Context, tf *engine.Terraform, pinned state.Downloads) error {
	var present state.Downloads
	for _, place := range slices.Sorted(maps.Keys(pinned)) { // a caller comes before what it calls
		if present == nil {
			if err := downloadModules(ctx, tf, d.Path()); err != nil {
				return err
			}
			packages, _ := d.downloaded()
			found, err := d.contents(ctx, packages)
			if err != nil {
				return err
			}
			present = d.describe(found)
		}
		pin := pinned[place]
		call, isCalled := d.call(d.keyOf(place))
		if !isCalled || pin.Request != "" && d.request(call) != pin.Request || present[place].Same(pin) {
			continue
		}
		restored, err := d.restoreModule(ctx, tf, call, pin)
		if err != nil {
			return err
		}
		if restored { // it may call other modules than the newest does
			present = nil
		}
	}
	return context.Cause(ctx)
}

// downloadModules gets the modules that can be had, and has them in the manifest. The newest of
// any may be broken, which is no error here: the task's init reports what still is.
func downloadModules(ctx context.Context, tf *engine.Terraform, dir string) error {
	if tf.Get(ctx, dir) == nil {
		return nil
	}
	lockFile := filepath.Join(dir, lockfile.Name)
	locks, _ := os.ReadFile(lockFile) // there may be none
	tf.ListDownloads(ctx, dir)
	if len(locks) == 0 {
		return files.Remove(lockFile)
	}
	return files.Write(lockFile, locks) // had the fault passed, init would have chosen providers for the newest modules
}

// call returns a module's entry in the manifest. One that could not be downloaded, as
// when its branch has been deleted, gets the entry that its caller asks for.
func (d Dir) call(key string) (_ tfmodule.Installed, found bool) {
	for _, module := range d.manifest() {
		if module.Key == key {
			return module, true
		}
	}
	if key == d.task.Name {
		return tfmodule.Installed{Key: key, Source: d.task.Module}, d.task.LocalModule() == ""
	}
	source := d.callArgument(key, "source", d.moduleDirs())
	return tfmodule.Installed{Key: key, Source: source}, source != ""
}

// restoreModule downloads one pinned module, and lists it under the source that its caller names.
func (d Dir) restoreModule(ctx context.Context, tf *engine.Terraform, call tfmodule.Installed, pin state.Download) (restored bool, err error) {
	source := call.Source
	switch {
	case pin.Version != "":
	case pin.Commit != "":
		source = atCommit(source, pin.Commit)
	default:
		return false, nil // an archive has only its present content
	}
	const name = "pinned"
	err = d.inEmptyFolder(templates.ModuleCall(name, source, pin.Version), func(empty string) error {
		if err := downloadModules(ctx, tf, empty); err != nil {
			return err
		}
		modules := filepath.Join(DataDir, "modules")
		arrived, _ := tfmodule.ReadManifest(filepath.Join(empty, modules, tfmodule.ManifestName))
		i := slices.IndexFunc(arrived, func(m tfmodule.Installed) bool { return m.Key == name })
		if restored = i >= 0; !restored {
			return nil
		}
		call.Version, call.Dir = pin.Version, filepath.Join(modules, call.Key, strings.TrimPrefix(arrived[i].Dir, filepath.Join(modules, name)))
		others := slices.DeleteFunc(d.manifest(), func(m tfmodule.Installed) bool { return strings.HasPrefix(m.Key+".", call.Key+".") })
		listed, _ := json.Marshal(tfmodule.Manifest{Modules: append(others, call)}) // strings always encode
		return errors.Join(files.Remove(d.Path(receiptFile)),
			replaceFolder(d.Path(modulesDir, call.Key), filepath.Join(empty, modules, name)), files.Write(d.Path(manifestFile), listed))
	})
	return restored, err
}

// atCommit returns a git source for one commit. A shallow clone can only be of a branch or a tag.
func atCommit(source, commit string) string {
	address, query, _ := strings.Cut(source, "?")
	parameters := slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		return name == "" || name == "ref" || name == "depth"
	})
	return address + "?" + strings.Join(append(parameters, "ref="+url.QueryEscape(commit)), "&")
}

// replaceFolder moves from to the place of path, and leaves that empty if there is no from.
func replaceFolder(path, from string) error {
	if err := errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	if err := os.Rename(from, path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
