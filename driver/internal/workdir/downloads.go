package workdir

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/gohcl"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// This file says which modules init has downloaded into the folder, and whether they are intact.

const (
	modulesDir   = ".terraform/modules"
	manifestFile = modulesDir + "/" + tfmodule.ManifestName
	receiptFile  = modulesDir + "/.lockstep.json"
)

// receipt describes the downloaded modules as they arrived. Some write into their own folders later.
type receipt struct {
	Digest   string             `json:"digest"`   // of every file
	Code     string             `json:"code"`     // of their sources and their .tf files
	Sizes    map[string]int64   `json:"sizes"`    // by path
	Packages map[string]content `json:"packages"` // by the key of the module that each was downloaded for
}

// content identifies what one download has in it.
type content struct {
	Commit string `json:"commit,omitempty"`
	Digest string `json:"digest"`
}

// ModuleDigest is equal for equal modules, wherever they come from. It covers those that they call.
func (d Dir) ModuleDigest() string {
	dirs := d.moduleDirs()
	delete(dirs, "") // the root
	return digestOf(dirs)
}

// packageOf names the download that a module's folder is in, or returns "".
func (d Dir) packageOf(dir string) string {
	below, installed := strings.CutPrefix(dir, d.Path(modulesDir)+"/")
	pack, _, _ := strings.Cut(below, "/")
	if _, err := os.Readlink(d.Path(modulesDir, pack)); !installed || err == nil { // a local module is linked
		return ""
	}
	return pack
}

// downloaded returns the packages, and a digest of where they came from and of their .tf files.
func (d Dir) downloaded() (packages []string, code string) {
	dirs := d.moduleDirs()
	maps.DeleteFunc(dirs, func(_, dir string) bool { return d.packageOf(dir) == "" })
	var sources []string
	for _, module := range d.manifest() {
		if dir, is := dirs[module.Key]; is {
			packages, sources = append(packages, d.packageOf(dir)), append(sources, module.Source+" "+module.Version)
		}
	}
	slices.Sort(sources)
	return sorted.Set(packages), fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, sources, digestOf(dirs))))
}

// Modules describes what init has downloaded. Their Digest is "" if there is
// nothing, and equals no real digest if they are not as they arrived.
func (d Dir) Modules() state.Modules {
	packages, code := d.downloaded()
	if len(packages) == 0 {
		return state.Modules{}
	}
	arrived, intact := d.checkReceipt(code)
	if !intact {
		return state.Modules{Digest: "altered"}
	}
	return state.Modules{Digest: arrived.Digest, Downloads: d.describe(arrived.Packages)}
}

// describe adds to the content of each download what the manifest and the callers say of it.
func (d Dir) describe(packages map[string]content) state.Downloads {
	downloads := state.Downloads{}
	for _, module := range d.manifest() {
		if has, isDownload := packages[module.Key]; isDownload {
			downloads[d.placeOf(module.Key)] = state.Download{Request: d.request(module), Version: module.Version, Commit: has.Commit, Digest: has.Digest}
		}
	}
	return downloads
}

// placeOf leaves the task's name out of a module's key, so that a rename changes nothing.
func (d Dir) placeOf(key string) string {
	return state.OwnModule + strings.TrimPrefix(key, d.task.Name)
}

func (d Dir) keyOf(place string) string {
	return d.task.Name + strings.TrimPrefix(place, state.OwnModule)
}

var (
	userInfo = regexp.MustCompile(`://[^/]*@`)
	// defaultRegistry is what each engine puts before a source that names no registry.
	defaultRegistry = regexp.MustCompile(`^registry\.(terraform\.io|opentofu\.org)/`)
)

// request is the state.Download's Request for a module. A new password or another engine is no request for a newer one.
func (d Dir) request(module tfmodule.Installed) string {
	sum, dirs := sha256.New(), d.moduleDirs()
	callers := slices.DeleteFunc(d.manifest(), func(m tfmodule.Installed) bool {
		return !strings.HasPrefix(module.Key, m.Key+".") || d.packageOf(dirs[m.Key]) != m.Key
	})
	slices.SortFunc(callers, func(a, b tfmodule.Installed) int { return strings.Compare(a.Key, b.Key) })
	for _, m := range append(callers, module) {
		source := userInfo.ReplaceAllString(defaultRegistry.ReplaceAllString(m.Source, ""), "://")
		for _, secret := range (config.Task{Module: source}).Secrets() {
			source = strings.ReplaceAll(source, secret, "")
		}
		fmt.Fprintf(sum, "%q %q\n", source, d.constraint(m, dirs))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

// constraint returns the versions that the caller of a module from a registry allows.
func (d Dir) constraint(module tfmodule.Installed, dirs map[string]string) string {
	switch {
	case module.Version == "":
		return ""
	case module.Key == d.task.Name:
		return d.task.Version
	}
	return d.callArgument(module.Key, "version", dirs)
}

// callArgument returns an argument of the block by which another module calls this one, or "".
func (d Dir) callArgument(key, name string, dirs map[string]string) (text string) {
	dot := strings.LastIndex(key, ".")
	caller := tfmodule.Read(d.engine.ModuleFiles(dirs[key[:max(dot, 0)]]))
	for _, call := range caller.Blocks("module", "name") {
		if argument := tfmodule.Attribute(call, name); argument != nil && call.Labels[0] == key[dot+1:] {
			_ = gohcl.DecodeExpression(argument, nil, &text) // OpenTofu may take it from a variable
		}
	}
	return text
}

// checkReceipt reports whether the downloads, whose code has this digest, are as they arrived.
func (d Dir) checkReceipt(code string) (arrived receipt, intact bool) {
	arrived = files.ReadCache[receipt](d.Path(receiptFile))
	for name, size := range arrived.Sizes {
		if info, err := os.Stat(d.Path(modulesDir, name)); err != nil || info.Size() < size {
			return arrived, false
		}
	}
	return arrived, arrived.Code == code
}

// noteDownloads follows an init, and writes a receipt for any modules that it has changed.
func (d Dir) noteDownloads(ctx context.Context) (err error) {
	packages, code := d.downloaded()
	if _, intact := d.checkReceipt(code); intact || len(packages) == 0 {
		return nil
	}
	arrived, sum := receipt{Code: code, Sizes: map[string]int64{}}, sha256.New()
	for _, pack := range packages {
		err = errors.Join(err, d.readPackage(pack, func(name string, data []byte) {
			arrived.Sizes[name] = int64(len(data))
			fmt.Fprintln(sum, name, sha256.Sum256(data))
		}))
	}
	if err != nil {
		return err
	}
	arrived.Digest = fmt.Sprintf("%x", sum.Sum(nil)[:8])
	return d.writeReceipt(ctx, arrived, packages)
}

// upgradeReceipt adds to one of an earlier release what each download has in it.
func (d Dir) upgradeReceipt(ctx context.Context) error {
	if arrived := files.ReadCache[receipt](d.Path(receiptFile)); arrived.Digest == "" || arrived.Packages != nil {
		return nil
	}
	packages, code := d.downloaded()
	arrived, intact := d.checkReceipt(code)
	if !intact {
		return nil
	}
	return d.writeReceipt(ctx, arrived, packages)
}

func (d Dir) writeReceipt(ctx context.Context, arrived receipt, packages []string) (err error) {
	if arrived.Packages, err = d.contents(ctx, packages); err != nil {
		return err
	}
	return files.WriteCache(d.Path(receiptFile), arrived)
}

// AcceptDownloads takes the modules as they are, after a person has upgraded them.
func (d Dir) AcceptDownloads(ctx context.Context) error {
	return errors.Join(files.Remove(d.Path(receiptFile)), d.noteDownloads(ctx))
}

// contents reads some downloads. For a second call of one source, init copies the
// first without its hidden files, .git among them. So equal files share their commit.
func (d Dir) contents(ctx context.Context, packages []string) (map[string]content, error) {
	found, commits := map[string]content{}, map[string]string{}
	for _, pack := range packages {
		sum := sha256.New()
		err := d.readPackage(pack, func(name string, data []byte) {
			if name = strings.TrimPrefix(name, pack); !strings.Contains(name, "/.") {
				fmt.Fprintln(sum, name, sha256.Sum256(data))
			}
		})
		if err != nil {
			return nil, err
		}
		has := content{Commit: d.commit(ctx, pack), Digest: fmt.Sprintf("%x", sum.Sum(nil)[:8])}
		found[pack], commits[has.Digest] = has, cmp.Or(commits[has.Digest], has.Commit)
	}
	for pack, has := range found {
		found[pack] = content{Commit: cmp.Or(has.Commit, commits[has.Digest]), Digest: has.Digest}
	}
	return found, nil
}

// readPackage visits each file of a download, by its path among all the modules.
func (d Dir) readPackage(pack string, visit func(name string, data []byte)) error {
	root := os.DirFS(d.Path(modulesDir))
	return fs.WalkDir(root, pack, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		data, err := fs.ReadFile(root, name)
		visit(name, data)
		return err
	})
}

func digestOf(dirs map[string]string) string {
	sum := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(dirs)) {
		for _, path := range engine.AllModuleFiles(dirs[key]) {
			text, _ := os.ReadFile(path) // Terraform will say what is wrong with it
			fmt.Fprintf(sum, "%q\n", text)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

// commit returns the git commit of a download, or "" unless init has cloned it.
func (d Dir) commit(ctx context.Context, pack string) string {
	repository := d.Path(modulesDir, pack, ".git")
	if !files.Exists(repository) {
		return ""
	}
	// A stop must not leave a receipt with no commit in it.
	commit, _ := exec.CommandContext(context.WithoutCancel(ctx), "git", "--git-dir", repository, "rev-parse", "HEAD").Output() // the digest will do
	return strings.TrimSpace(string(commit))
}

// Installed describes what the folder is initialised with.
func (d Dir) Installed() (*state.Versions, error) {
	providers, err := d.Providers()
	return state.NewVersions(d.ModuleDigest(), d.Modules().Downloads, providers), err
}

// copyDownloads gives a scratch folder the modules that a run would use.
func (d Dir) copyDownloads(scratch Dir) error {
	if packages, _ := d.downloaded(); len(packages) == 0 {
		return nil
	}
	return os.CopyFS(scratch.Path(modulesDir), os.DirFS(d.Path(modulesDir)))
}
