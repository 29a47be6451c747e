package workdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/go-version"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var must = testenv.Must

func binary(name, number string) engine.Binary {
	return engine.Binary{Name: name, Version: version.Must(version.NewVersion(number))}
}

// newDir creates the folder of a task whose module is downloaded, in a working folder of its own.
func newDir(t *testing.T, name string) Dir {
	cfg := &config.Config{WorkingDir: t.TempDir()}
	task := config.Task{Name: name, Module: "git::https://example.test/pool", WorkingDir: filepath.Join(cfg.WorkingDir, name)}
	d := Of(cfg, task, binary("Terraform", "1.14.3"))
	must(t, d.Create())
	return d
}

// write writes files, by their paths below dir.
func write(t *testing.T, dir string, contents map[string]string) {
	t.Helper()
	for name, content := range contents {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
}

// read is the reverse of write. It shows a link as "-> TARGET".
func read(t *testing.T, dir string) map[string]string {
	t.Helper()
	contents := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		if target, err := os.Readlink(path); err == nil {
			contents[name] = "-> " + target
			return nil
		}
		content, err := os.ReadFile(path)
		contents[name] = string(content)
		return err
	}))
	return contents
}

func modeOf(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	return info.Mode().Perm()
}

func TestCreateClosesAllButAFolderThatTheOperatorChose(t *testing.T) {
	d := newDir(t, "web")
	for root, want := range map[string]fs.FileMode{d.root: 0o700, t.TempDir(): 0o755} {
		d.root = root
		write(t, root, map[string]string{".terraform/environment": "web"})
		must(t, os.Chmod(root, 0o755))
		must(t, d.Create())
		testenv.Equal(t, "modes", []fs.FileMode{modeOf(t, root), modeOf(t, d.Path(".terraform")), modeOf(t, d.Path(privateDir))}, []fs.FileMode{want, 0o700, 0o700})
	}
}

func TestRemoveLeavesWhatIsNotLocksteps(t *testing.T) {
	d := newDir(t, "web")
	others := map[string]string{"notes.txt": "", erroredFile: "", "terraform.tfstate.d/db/terraform.tfstate": ""}
	own := map[string]string{"main.tf": "", lockfile.Name: "", manifestFile: "", copyFile: "", logFile: "", logFile + ".1": "", importsFile: ""}
	write(t, d.root, others)
	write(t, d.root, own)
	must(t, d.Remove())
	testenv.Equal(t, "what is left", read(t, d.root), others)

	d = newDir(t, "web")
	write(t, d.root, own)
	must(t, d.Remove())
	testenv.Equal(t, "a folder with nothing else in it exists", files.Exists(d.root), false)
}

func TestTheLogIsPrivateAndBounded(t *testing.T) {
	d := newDir(t, "web")
	add := func(text string) {
		log, err := d.OpenLog()
		must(t, err)
		_, err = log.WriteString(text)
		must(t, err)
		must(t, log.Close())
	}
	write(t, d.root, map[string]string{logFile: "one "})
	add("two")
	testenv.Equal(t, "the log", read(t, d.root), map[string]string{logFile: "one two"})
	testenv.Equal(t, "its mode", modeOf(t, d.Path(logFile)), 0o600)

	must(t, os.Truncate(d.Path(logFile), maxLogFile+1))
	add("three")
	logs := read(t, d.root)
	testenv.Equal(t, "the new log", logs[logFile], "three")
	testenv.Equal(t, "the old one's size", len(logs[logFile+".1"]), maxLogFile+1)
}

func TestASessionIsDeadOnlyByItsOwnUnlockedFile(t *testing.T) {
	d, alive, dead, copied := newDir(t, "web"), uuid.NewString(), uuid.NewString(), uuid.NewString()
	held, err := d.Hold(alive)
	must(t, err)
	defer held.Close()
	released, err := d.Hold(dead)
	must(t, err)
	must(t, released.Close())
	write(t, d.Path(privateDir), map[string]string{"holder." + copied: read(t, d.Path(privateDir))["holder."+alive]})

	for session, want := range map[string]bool{alive: false, dead: true, copied: false, uuid.NewString(): false, "/../holder." + dead: false} {
		testenv.Equal(t, "whether "+session+" is dead", d.IsDead(session), want)
	}
	d.SweepHolders()
	for session, want := range map[string]bool{alive: true, dead: false, copied: true} {
		testenv.Equal(t, "whether the file of "+session+" is left", files.Exists(d.holderFile(session)), want)
	}
}

func TestAScratchFolderSharesOnlyTheOperatorsFiles(t *testing.T) {
	d := newDir(t, "web")
	write(t, d.root, map[string]string{
		"key.pem": "", lockfile.Name: "locks", "main.tf": "", copyFile: "", erroredFile: "", "terraform.tfstate.d/web/terraform.tfstate": "",
	})
	download(t, d, tfmodule.Installed{Key: "web", Source: d.task.Module})
	bare, removeBare, err := d.BareScratch()
	must(t, err)
	defer removeBare()
	testenv.Equal(t, "its files", read(t, bare.root), map[string]string{"key.pem": "-> " + d.Path("key.pem"), lockfile.Name: "locks"})
	testenv.Equal(t, "its parent", filepath.Dir(bare.root), filepath.Dir(d.root))

	scratch, remove, err := d.Scratch()
	must(t, err)
	testenv.Equal(t, "its modules", scratch.Modules(), d.Modules())
	remove()
	testenv.Equal(t, "it and the operator's file exist", []bool{files.Exists(scratch.root), files.Exists(d.Path("key.pem"))}, []bool{false, true})
}

func TestOnlyAbandonedScratchFoldersAreSwept(t *testing.T) {
	d := newDir(t, "web")
	inUse, remove, err := d.BareScratch()
	must(t, err)
	defer remove()
	parent := filepath.Dir(d.root)
	abandoned, justMade := filepath.Join(parent, siblingPrefix+"1"), filepath.Join(parent, siblingPrefix+"2")
	write(t, abandoned, map[string]string{copyFile: ""})
	must(t, os.Mkdir(justMade, 0o700))

	SweepScratches(parent)
	for dir, want := range map[string]bool{d.root: true, inUse.root: true, justMade: true, abandoned: false} {
		testenv.Equal(t, dir+" exists", files.Exists(dir), want)
	}
}

func TestImportsKeepTextAsText(t *testing.T) {
	d := newDir(t, "web")
	const id = `${file("x")}`
	must(t, d.WriteImports(map[string]string{`a.b["c"]`: id}))
	testenv.Equal(t, "imports", read(t, d.root)[importsFile], "import {\n  to = a.b[\"c\"]\n  id = "+hcltext.Quote(id)+"\n}\n")
	d.RemoveImports()
	if d.WriteImports(map[string]string{`a.b[file("x")]`: "id"}) == nil {
		t.Error("an address with a call in it was taken")
	}
	testenv.Equal(t, "files", read(t, d.root), map[string]string{})
}
