package workdir

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/state"
)

// Init never downloads a module again, though its branch has moved. So a task stays
// with what its folder has, until that is taken out of init's way.

const (
	modulesDir  = ".terraform/modules"
	asideDir    = privateDir + "/modules.old"
	receiptFile = modulesDir + "/.lockstep.json"
)

// receipt describes the downloaded modules as they arrived. Some write into their own folders later.
type receipt struct {
	Digest string           `json:"digest"` // of every file
	Code   string           `json:"code"`   // of their sources and their .tf files
	Sizes  map[string]int64 `json:"sizes"`  // by path
}

// ModuleDigest is equal for equal modules, wherever they come from. It covers those that they call.
func (d Dir) ModuleDigest() string {
	dirs := d.moduleDirs()
	delete(dirs, "") // the root
	return digestOf(dirs)
}

// Requested is a digest of all that asks for a download: the task's source, and its local modules.
func (d Dir) Requested() string {
	local := d.moduleDirs()
	maps.DeleteFunc(local, func(key, dir string) bool { return key == "" || d.packageOf(dir) != "" })
	sum := sha256.Sum256(fmt.Appendln(nil, d.task.Module, d.task.Version, digestOf(local)))
	return fmt.Sprintf("%x", sum[:8])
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
	slices.Sort(packages)
	slices.Sort(sources)
	return slices.Compact(packages), fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, sources, digestOf(dirs))))
}

// Downloads is a digest of the modules that init has downloaded: "" if there are
// none, and one that equals no real digest if they are not as they arrived.
func (d Dir) Downloads() string {
	packages, code := d.downloaded()
	if len(packages) == 0 {
		return ""
	}
	if arrived, intact := d.checkReceipt(code); intact {
		return arrived.Digest
	}
	return "altered"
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

// NoteDownloads follows an init, and writes a receipt for any modules that it has changed.
func (d Dir) NoteDownloads() error {
	packages, code := d.downloaded()
	if _, intact := d.checkReceipt(code); intact || len(packages) == 0 {
		return nil
	}
	arrived, sum, root := receipt{Code: code, Sizes: map[string]int64{}}, sha256.New(), os.DirFS(d.Path(modulesDir))
	note := func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		content, err := fs.ReadFile(root, name)
		arrived.Sizes[name] = int64(len(content))
		fmt.Fprintln(sum, name, sha256.Sum256(content))
		return err
	}
	for _, pack := range packages {
		if err := fs.WalkDir(root, pack, note); err != nil {
			return err
		}
	}
	arrived.Digest = fmt.Sprintf("%x", sum.Sum(nil)[:8])
	return files.WriteCache(d.Path(receiptFile), arrived)
}

func digestOf(dirs map[string]string) string {
	sum := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(dirs)) {
		entries, _ := os.ReadDir(dirs[key])
		for _, entry := range entries {
			if isModuleFile(entry.Name()) {
				content, _ := os.ReadFile(filepath.Join(dirs[key], entry.Name())) // Terraform will say what is wrong with it
				fmt.Fprintf(sum, "%q\n", content)
			}
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

// commit is that of the task's own module, or "" unless init has cloned it.
func (d Dir) commit(ctx context.Context) string {
	repository := d.Path(modulesDir, d.task.Name, ".git")
	if d.task.LocalModule() != "" || !files.Exists(repository) {
		return ""
	}
	commit, _ := exec.CommandContext(ctx, "git", "--git-dir", repository, "rev-parse", "HEAD").Output() // the digest will do
	return strings.TrimSpace(string(commit))
}

// Installed describes what the folder is initialised with.
func (d Dir) Installed() (*state.Versions, error) {
	providers, err := d.Versions()
	return state.NewVersions(d.ModuleDigest(), files.ReadCache[initRecord](d.Path(initRecordFile)).Commit, providers), err
}

// KeepDownloads drops the downloaded modules unless they are those of the task's last
// run. They are then damaged, or older than another host's.
func (d Dir) KeepDownloads(lastRun string) error {
	if present := d.Downloads(); present == "" || lastRun == "" || present == lastRun {
		return nil
	}
	return errors.Join(d.ForgetInit(), os.RemoveAll(d.Path(modulesDir)))
}

// copyDownloads gives a scratch folder the modules that a run would use.
func (d Dir) copyDownloads(scratch Dir) error {
	if d.Downloads() == "" {
		return nil
	}
	return os.CopyFS(scratch.Path(modulesDir), os.DirFS(d.Path(modulesDir)))
}

// Newer says what an init may choose anew.
type Newer int

// What may be newer.
const (
	NewerModules Newer = iota
	NewerModulesAndProviders
)

// SetAside has the next init take the newest that is allowed. settle either keeps
// that, or puts back what was there.
func (d Dir) SetAside(newer Newer) (settle func(keep bool) error, err error) {
	locks, _ := os.ReadFile(d.Path(lockfile.Name)) // there may be none
	err = errors.Join(d.ForgetInit(), os.RemoveAll(d.Path(asideDir)), moveIfThere(d.Path(modulesDir), d.Path(asideDir)))
	if newer == NewerModulesAndProviders {
		err = errors.Join(err, files.Remove(d.Path(lockfile.Name)))
	}
	return func(keep bool) error {
		if keep {
			return os.RemoveAll(d.Path(asideDir))
		}
		return errors.Join(d.ForgetInit(), os.RemoveAll(d.Path(modulesDir)), moveIfThere(d.Path(asideDir), d.Path(modulesDir)),
			files.Write(d.Path(lockfile.Name), locks))
	}, err
}

func moveIfThere(from, to string) error {
	if err := os.Rename(from, to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
