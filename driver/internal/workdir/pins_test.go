package workdir

import (
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

const provider = "example.test/acme/device"

func at(version string) map[string]string { return map[string]string{provider: version} }

func lockedAt(version string) string {
	return "provider \"" + provider + "\" {\n  version = \"" + version + "\"\n  hashes = [\"h1:" + version + "\"]\n}\n"
}

func TestTheLockFileFollowsTheLastRunUnlessAPersonChangedIt(t *testing.T) {
	for name, c := range map[string]struct {
		lockFile, agreed, lastRun string
		want                      string
		needsInit                 bool
	}{
		"all agree":              {lockedAt("1.0.0"), "1.0.0", "1.0.0", "1.0.0", false},
		"a new host":             {"", "", "1.0.0", "1.0.0", true},
		"another host has moved": {lockedAt("1.0.0"), "1.0.0", "2.0.0", "2.0.0", true},
		"a person has moved":     {lockedAt("2.0.0"), "1.0.0", "1.0.0", "2.0.0", false},
		"a damaged lock file":    {"provider {", "1.0.0", "1.0.0", "1.0.0", true},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t, "web")
			write(t, d.root, map[string]string{lockfile.Name: c.lockFile, initRecordFile: "{}"})
			must(t, d.NoteAgreedProviders(at(c.agreed)))
			_, err := d.DropUnpinned(t.Context(), Pins{Providers: at(c.lastRun)})
			must(t, err)

			locks, err := lockfile.Read(d.Path(lockfile.Name))
			must(t, err)
			testenv.Equal(t, "versions", locks.Versions(), at(c.want))
			testenv.Equal(t, "init is needed", !files.Exists(d.Path(initRecordFile)), c.needsInit)
			testenv.Equal(t, "the checksums are dropped", len(locks[provider].Hashes) == 0, c.needsInit)
		})
	}
}

func TestAVersionThatWasPinnedIsNotTakenForAPersonsChoice(t *testing.T) {
	d := newDir(t, "web")
	for _, version := range []string{"1.0.0", "2.0.0", "3.0.0"} { // and no init succeeds between them
		_, err := d.DropUnpinned(t.Context(), Pins{Providers: at(version)})
		must(t, err)
		selected, err := d.Providers()
		must(t, err)
		testenv.Equal(t, "versions", selected, at(version))
	}
}

func TestWithoutALockFileOtherSelectionsNeedAnInit(t *testing.T) {
	for pinned, needsInit := range map[string]bool{"1.0.0": false, "2.0.0": true} {
		d := newDir(t, "web")
		d.engine = binary("Terraform", "0.13.7")
		write(t, d.root, map[string]string{pluginsDir + "/" + lockfile.SelectionsName: `{"` + provider + `": {"version": "1.0.0"}}`, initRecordFile: "{}"})
		_, err := d.DropUnpinned(t.Context(), Pins{Providers: at(pinned)})
		must(t, err)
		testenv.Equal(t, "init is needed for "+pinned, !files.Exists(d.Path(initRecordFile)), needsInit)
	}
}

func TestModulesThatAreNotThePinnedOnesAreDropped(t *testing.T) {
	for digest, kept := range map[string]bool{"": true, withDownload(t).Modules().Digest: true, "another": false} {
		d := withDownload(t)
		write(t, d.root, map[string]string{initRecordFile: "{}"})
		_, err := d.DropUnpinned(t.Context(), Pins{Modules: state.Modules{Digest: digest}})
		must(t, err)
		testenv.Equal(t, "the modules and their init are kept for the pin "+digest, []bool{files.Exists(d.Path(modulesDir)), files.Exists(d.Path(initRecordFile))}, []bool{kept, kept})
	}
}

func TestASubstituteIsAnotherAnswerToTheSameRequest(t *testing.T) {
	d := withDownload(t)
	present := d.Modules()
	has := present.Downloads[state.OwnModule]
	pin := func(request, digest string) state.Modules {
		return state.Modules{Digest: digest, Downloads: state.Downloads{state.OwnModule: {Request: request, Digest: digest}}}
	}
	for name, c := range map[string]struct {
		pinned state.Modules
		want   int
	}{
		"no pins":                           {state.Modules{}, 0},
		"the same files":                    {present, 0},
		"other files":                       {pin(has.Request, "another"), 1},
		"other files, from another request": {pin("another", "another"), 0},
		"an earlier release's, equal":       {state.Modules{Digest: present.Digest}, 0},
		"an earlier release's, not equal":   {state.Modules{Digest: "another"}, 1},
	} {
		testenv.Equal(t, "substitutes with "+name, len(d.Substitutes(c.pinned)), c.want)
	}
}

func TestASourceAtACommit(t *testing.T) {
	for source, want := range map[string]string{
		"git::https://example.test/pool":                         "git::https://example.test/pool?ref=abc",
		"git::https://example.test/pool//lb?ref=main&depth=1":    "git::https://example.test/pool//lb?ref=abc",
		"git@example.test:pool.git?sshkey=a+b%3D&ref=v1&refer=x": "git@example.test:pool.git?sshkey=a+b%3D&refer=x&ref=abc",
	} {
		testenv.Equal(t, source, atCommit(source, "abc"), want)
	}
}

func TestVersionsThatAreSetAside(t *testing.T) {
	old := map[string]string{modulesDir + "/web/main.tf": "old", lockfile.Name: "old", agreedFile: "old"}
	upgraded := map[string]string{modulesDir + "/web/new.tf": "new", pluginsDir + "/new": "new", lockfile.Name: "new"}
	upgrade := func(d Dir) {
		must(t, d.SetVersionsAside())
		for name := range old {
			testenv.Equal(t, name+" is there for init to keep", files.Exists(d.Path(name)), false)
		}
		write(t, d.root, upgraded)
	}
	for name, c := range map[string]struct {
		then func(Dir) error
		want map[string]string
	}{
		"are put back":           {Dir.PutVersionsBack, old},
		"are put back only once": {func(d Dir) error { must(t, d.PutVersionsBack()); return d.PutVersionsBack() }, old},
		"outlast a second try":   {func(d Dir) error { upgrade(d); return d.PutVersionsBack() }, old},
		"are dropped for good":   {func(d Dir) error { must(t, d.DropVersionsAside()); return d.PutVersionsBack() }, upgraded},
	} {
		d := newDir(t, "web")
		write(t, d.root, old)
		write(t, d.root, map[string]string{initRecordFile: "{}"})
		upgrade(d)
		must(t, c.then(d))
		testenv.Equal(t, "the folder, when they "+name, read(t, d.root), c.want)
	}
}
