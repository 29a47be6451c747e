package workdir

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// download leaves modules in a folder as init would, each with a main.tf and a data.txt, and writes their receipt.
func download(t *testing.T, d Dir, modules ...tfmodule.Installed) {
	t.Helper()
	for i, module := range modules {
		modules[i].Dir = filepath.Join(modulesDir, module.Key)
		write(t, d.Path(modules[i].Dir), map[string]string{"main.tf": `variable "services" {}`, "data.txt": "data"})
	}
	listed, err := json.Marshal(tfmodule.Manifest{Modules: modules})
	must(t, err)
	write(t, d.root, map[string]string{manifestFile: string(listed)})
	must(t, d.noteDownloads(t.Context()))
}

// withDownload returns a folder in which the task's module has been downloaded.
func withDownload(t *testing.T) Dir {
	d := newDir(t, "web")
	download(t, d, tfmodule.Installed{Key: "web", Source: d.task.Module})
	return d
}

func TestAReceiptTellsDamageFromWhatAModuleWrites(t *testing.T) {
	for name, c := range map[string]struct {
		files  map[string]string
		remove string
		intact bool
	}{
		"a new file":           {files: map[string]string{"web/out.zip": "built"}, intact: true},
		"a file that grows":    {files: map[string]string{"web/data.txt": "data and more"}, intact: true},
		"a file cut short":     {files: map[string]string{"web/data.txt": ""}},
		"a file that is lost":  {remove: "web/data.txt"},
		"code of equal length": {files: map[string]string{"web/main.tf": `variable "servicez" {}`}},
		"more code":            {files: map[string]string{"web/more.tf": "locals {}"}},
		"no receipt":           {remove: filepath.Base(receiptFile)},
	} {
		t.Run(name, func(t *testing.T) {
			d := withDownload(t)
			want := d.Modules()
			write(t, d.Path(modulesDir), c.files)
			if c.remove != "" {
				must(t, os.Remove(d.Path(modulesDir, c.remove)))
			}
			if !c.intact {
				want = state.Modules{Digest: "altered"}
			}
			testenv.Equal(t, "modules", d.Modules(), want)

			must(t, d.AcceptDownloads(t.Context()))
			testenv.Equal(t, "downloads, once a person has accepted them", len(d.Modules().Downloads), 1)
		})
	}
}

func TestALinkedModuleIsNoDownload(t *testing.T) {
	d := withDownload(t)
	local := filepath.Join(t.TempDir(), "module")
	must(t, os.Rename(d.Path(modulesDir, "web"), local))
	must(t, os.Symlink(local, d.Path(modulesDir, "web")))
	testenv.Equal(t, "modules", d.Modules(), state.Modules{})
}

func TestAnEarlierReleasesReceiptGetsItsPackages(t *testing.T) {
	d := withDownload(t)
	want := d.Modules()
	earlier := files.ReadCache[receipt](d.Path(receiptFile))
	earlier.Packages = nil
	must(t, files.WriteCache(d.Path(receiptFile), earlier))

	pins, err := d.DropUnpinned(t.Context(), Pins{Modules: state.Modules{Digest: want.Digest}})
	must(t, err)
	testenv.Equal(t, "the folder's modules", d.Modules(), want)
	testenv.Equal(t, "the pins", pins.Modules, want)
}

func TestWhatMakesAnotherRequestForAModule(t *testing.T) {
	type calls struct{ task, source, constraint, inner, innerConstraint string }
	// requests returns those for the task's module, and for one that it calls.
	requests := func(c calls) [2]string {
		d := newDir(t, c.task)
		d.task.Version = c.constraint
		write(t, d.Path(modulesDir, c.task), map[string]string{"calls.tf": `module "inner" { version = "` + c.innerConstraint + `" }`})
		download(t, d, tfmodule.Installed{Key: c.task, Source: c.source, Version: "1.0.0"}, tfmodule.Installed{Key: c.task + ".inner", Source: c.inner, Version: "1.0.0"})
		downloads := d.Modules().Downloads
		return [2]string{downloads[state.OwnModule].Request, downloads[state.OwnModule+".inner"].Request}
	}
	first := calls{"web", "https://me:first-password@example.test/pool", "~> 1.0", "acme/inner/device", "~> 1.0"}
	before := requests(first)
	for name, c := range map[string]struct {
		edit  func(*calls)
		moves [2]bool
	}{
		"a rename":             {func(c *calls) { c.task = "www" }, [2]bool{false, false}},
		"a new password":       {func(c *calls) { c.source = "https://me:second-password@example.test/pool" }, [2]bool{false, false}},
		"Terraform's registry": {func(c *calls) { c.inner = "registry.terraform.io/" + c.inner }, [2]bool{false, false}},
		"OpenTofu's registry":  {func(c *calls) { c.inner = "registry.opentofu.org/" + c.inner }, [2]bool{false, false}},
		"the source":           {func(c *calls) { c.source += "?ref=v2" }, [2]bool{true, true}},
		"the constraint":       {func(c *calls) { c.constraint = "~> 2.0" }, [2]bool{true, true}},
		"the inner source":     {func(c *calls) { c.inner = "acme/other/device" }, [2]bool{false, true}},
		"the inner constraint": {func(c *calls) { c.innerConstraint = "~> 2.0" }, [2]bool{false, true}},
	} {
		edited := first
		c.edit(&edited)
		after := requests(edited)
		testenv.Equal(t, "the requests that change with "+name, [2]bool{after[0] != before[0], after[1] != before[1]}, c.moves)
	}
}

func TestAModuleThatCouldNotBeDownloadedIsKnownFromItsCaller(t *testing.T) {
	const source = "git::https://example.test/inner?ref=deleted"
	d := newDir(t, "web")
	write(t, d.Path(modulesDir, "web"), map[string]string{"calls.tf": `module "inner" { source = "` + source + `" }`})
	download(t, d, tfmodule.Installed{Key: "web", Source: d.task.Module})
	call, _ := d.call("web.inner")
	testenv.Equal(t, "the call", call, tfmodule.Installed{Key: "web.inner", Source: source})
	_, found := d.call("web.other")
	testenv.Equal(t, "one that nothing calls", found, false)
}
