package moduletest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/madeup"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
)

// Provisioners and terraform_remote_state are the engine's own, so no mock provider can stand in for them.
// Each installed module therefore gets a shadow: a folder with harmless copies of its
// Terraform files, in which every byte keeps its place, and with links to all else.

const (
	shadowDir = "shadow"
	// overrideFile sorts after any of the module's own, so it has the last word.
	overrideFile = "~lockstep_override.tf.json"
	remoteState  = "remote.tfstate"
)

// shadowModules makes the shadows, and has the engine use them. It returns the source that they were made from.
func shadowModules(dir workdir.Dir, binary engine.Binary, shownAs string) (*source, error) {
	installed, err := tfmodule.ReadManifest(dir.ManifestFile())
	if err != nil {
		return nil, err
	}
	own, ownErr := filepath.EvalSymlinks(dir.Path(workdir.DataDir, "modules", taskName))
	downloads, downloadsErr := filepath.EvalSymlinks(filepath.Dir(dir.ManifestFile()))
	if err := errors.Join(ownErr, downloadsErr); err != nil {
		return nil, err
	}
	s := &source{dir: dir, tree: tfmodule.Tree{Modules: map[string]tfmodule.Module{}}, originals: map[string]string{}, texts: map[string][]byte{}, shownAs: map[string]string{}}

	// A module comes before those that it calls, whose shadows may lie in its own.
	slices.SortFunc(installed, func(a, b tfmodule.Installed) int { return strings.Compare(a.Key, b.Key) })
	for i, call := range installed {
		if call.Key == "" {
			continue
		}
		if !filepath.IsAbs(call.Dir) {
			call.Dir = dir.Path(call.Dir)
		}
		original, err := filepath.EvalSymlinks(call.Dir)
		if err != nil {
			return nil, err
		}
		shadow, shown := filepath.Join(shadowDir, "other", original), original
		if below, _ := filepath.Rel(own, original); filepath.IsLocal(below) {
			shadow, shown = filepath.Join(shadowDir, "own", below), filepath.Join(shownAs, below)
		} else if below, _ := filepath.Rel(downloads, original); filepath.IsLocal(below) {
			shadow, shown = filepath.Join(shadowDir, "downloads", below), filepath.Join(".terraform/modules", below)
		}
		paths := binary.ModuleFiles(original)
		s.tree.Modules[call.Key], installed[i].Dir = tfmodule.Read(paths), shadow
		if err := makeFolder(dir.Path(), shadow, original); err != nil {
			return nil, err
		}
		for _, path := range paths {
			name := filepath.Base(path)
			s.originals[filepath.Join(shadow, name)], s.shownAs[path] = path, filepath.Join(shown, name)
			if s.texts[path], err = copyWithoutProvisioners(path, dir.Path(shadow, name)); err != nil {
				return nil, fmt.Errorf("copying %s without its provisioners: %w", s.shownAs[path], err)
			}
		}
		if err := overrideRemoteStates(s.tree.Modules[call.Key], dir.Path(shadow, overrideFile)); err != nil {
			return nil, err
		}
	}
	s.tracer, s.resources = s.tree.Tracer(), s.readResources()
	manifest, err := json.Marshal(tfmodule.Manifest{Modules: installed})
	return s, errors.Join(err, files.Write(dir.ManifestFile(), manifest), files.Write(dir.Path(remoteState), madeUpState(s.texts)))
}

// makeFolder makes a shadow, with links to all of the original but its Terraform files. A link on
// the way there becomes such a folder too, so that nothing is ever written through one.
func makeFolder(root, shadow, original string) error {
	path := root
	for name := range strings.SplitSeq(shadow, string(filepath.Separator)) {
		path = filepath.Join(path, name)
		target, notLink := os.Readlink(path)
		if notLink == nil {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
		if notLink == nil {
			if err := linkEntries(target, path); err != nil {
				return err
			}
		}
	}
	return linkEntries(original, path)
}

func linkEntries(from, to string) error {
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if !engine.IsModuleFile(entry.Name()) {
			if linkErr := os.Symlink(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); !errors.Is(linkErr, os.ErrExist) {
				err = errors.Join(err, linkErr)
			}
		}
	}
	return err
}

// copyWithoutProvisioners returns the original's text.
func copyWithoutProvisioners(from, to string) ([]byte, error) {
	text, err := os.ReadFile(from)
	if err != nil {
		return nil, err
	}
	harmless, err := withoutProvisioners(from, text)
	if err != nil {
		return nil, err
	}
	return text, files.Write(to, harmless)
}

// withoutProvisioners blanks them out, or in JSON turns them into comments.
func withoutProvisioners(path string, text []byte) ([]byte, error) {
	body, err := tfmodule.Parse(path, text)
	if err != nil {
		return nil, err
	}
	text = slices.Clone(text)
	for _, owner := range append(tfmodule.Blocks(body, "resource", "type", "name"), tfmodule.Blocks(body, "removed")...) {
		for _, provisioner := range tfmodule.Blocks(owner.Body, "provisioner", "type") {
			at, comment := provisioner.TypeRange, `"//"`
			if native, is := owner.Body.(*hclsyntax.Body); is { // the range of a body on one line lacks its closing brace
				whole := native.Blocks[slices.IndexFunc(native.Blocks, func(b *hclsyntax.Block) bool { return b.TypeRange == at })]
				at, comment = whole.Range(), ""
			}
			for i := at.Start.Byte; i < at.End.Byte; i++ {
				if text[i] != '\n' {
					text[i] = ' '
				}
			}
			copy(text[at.Start.Byte:], comment)
		}
	}
	return text, nil
}

// overrideRemoteStates points each terraform_remote_state at a made-up file. One in a check block can't be overridden.
func overrideRemoteStates(module tfmodule.Module, path string) error {
	isRemote := func(data *hcl.Block) bool { return data.Labels[0] == "terraform_remote_state" }
	for _, check := range module.Blocks("check", "name") {
		if slices.ContainsFunc(tfmodule.Blocks(check.Body, "data", "type", "name"), isRemote) {
			return fmt.Errorf("the module can't be tested: the check at %s would read a real state", check.DefRange)
		}
	}
	overrides := map[string]json.RawMessage{}
	for _, data := range module.Blocks("data", "type", "name") {
		if isRemote(data) {
			overrides[data.Labels[1]] = json.RawMessage(`{"backend": "local", "workspace": "default", "config": {"path": "` + remoteState + `"}}`)
		}
	}
	if len(overrides) == 0 {
		return nil
	}
	text, err := json.Marshal(overrides)
	return errors.Join(err, files.Write(path, fmt.Appendf(nil, `{"data": {"terraform_remote_state": %s}}`, text)))
}

var outputName = regexp.MustCompile(`\.outputs(?:\.|\[")([\w-]+)`)

// madeUpState has a string for each output that the modules seem to read.
func madeUpState(texts map[string][]byte) []byte {
	outputs := map[string]map[string]string{}
	for _, text := range texts {
		for _, match := range outputName.FindAllSubmatch(text, -1) {
			name := string(match[1])
			outputs[name] = map[string]string{"type": "string", "value": madeup.Value(cty.String, name, "").AsString()}
		}
	}
	encoded, _ := json.Marshal(outputs) // strings always encode
	return statefile.Empty(string(encoded))
}
