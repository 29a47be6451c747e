package providerhost

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-version"
	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/mod/sumdb/dirhash"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// message encodes pairs of a field's number and its string or bytes.
func message(pairs ...any) (encoded []byte) {
	for pair := range slices.Chunk(pairs, 2) {
		encoded = protowire.AppendTag(encoded, protowire.Number(pair[0].(int)), protowire.BytesType)
		encoded = protowire.AppendString(encoded, fmt.Sprintf("%s", pair[1]))
	}
	return encoded
}

const (
	fakePackage    = ".terraform/providers/example.test/acme/wall/1.0.0/" + platform
	fakeExecutable = fakePackage + "/terraform-provider-wall_v1.0.0"
)

// fakeFolder looks as if init had installed one provider.
func fakeFolder(t *testing.T, files map[string]string) Folder {
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{fakeExecutable: "a program"})
	writeFiles(t, dir, files)
	hash, err := dirhash.HashDir(filepath.Join(dir, fakePackage), "", dirhash.Hash1)
	must(t, err)
	writeFiles(t, dir, map[string]string{
		".terraform.lock.hcl":             fmt.Sprintf("provider \"example.test/acme/wall\" {\n version = \"1.0.0\"\n hashes = [\"zh:0\", %q]\n}", hash),
		".terraform/modules/modules.json": `{"Modules": [{"Key": "", "Dir": "."}, {"Key": "m", "Dir": "m"}]}`,
	})
	writeFiles(t, dir, files)
	return Folder{Dir: dir, Env: []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH")}, Engine: terraformAt("1.9.0")}
}

func terraformAt(release string) engine.Binary {
	return engine.Binary{Name: "Terraform", Version: version.Must(version.NewVersion(release))}
}

func TestWhatIsLeftToTerraform(t *testing.T) {
	override := func(source string) string {
		return fmt.Sprintf("provider_installation {\n dev_overrides {\n %q = \"/build\"\n }\n}", source)
	}
	provisioner := func(kind, body string) string {
		return fmt.Sprintf("resource \"a\" \"b\" {\n provisioner %q {\n%s\n}\n}", kind, body)
	}
	for _, c := range []struct{ file, text, env, reason string }{
		{file: "m/a.tf", text: `# a provisioner in a comment`},
		{file: "m/a.tf", text: provisioner("remote-exec", "")},
		{file: "m/a.tf", text: provisioner("local-exec", "")},
		{file: "m/a.tf", text: provisioner("ansible", ""), reason: "m/a.tf:2 would inherit"},
		{file: "a.tofu", text: provisioner("ansible", "")}, // which Terraform does not read
		{file: "a.tf", text: "removed {\n provisioner \"ansible\" {}\n}", reason: "would inherit"},
		{file: "m/a.tf.json", text: `{"resource": {"a": {"b": {"provisioner": [{"ansible": {}}]}}}}`, reason: "would inherit"},
		{file: "a.tf", text: `provider "wall" {`, reason: "reading the configuration"},
		{file: ".terraform/modules/modules.json", text: `{`, reason: "modules.json"},
		{file: ".terraform.lock.hcl", text: `provider {`, reason: ".terraform.lock.hcl"},
		{file: ".terraform.lock.hcl", text: `provider "../.." { version = "1" }`, reason: "not a provider"},
		{file: ".terraform.lock.hcl", text: "provider \"example.test/acme/wall\" {\n version = \"1.0.0\"\n hashes = [\"zh:0\"]\n}", reason: "no h1"},
		{file: ".terraformrc", text: override("acme/other")},
		{file: ".terraformrc", text: "# dev_overrides { \"acme/wall\" = \"\" }"},
		{file: ".terraformrc", text: override("Acme/wall"), reason: "dev_overrides"},
		{file: ".config/opentofu/tofurc", text: override("example.test/acme/wall"), reason: "dev_overrides"},
		{file: ".terraform.d/a.tfrc.json", text: `{"provider_installation": {"dev_overrides": {"acme/wall": "/build"}}}`, reason: "dev_overrides"},
		{file: "rc", text: override("acme/wall"), env: "TF_CLI_CONFIG_FILE=rc", reason: "dev_overrides"},
		{file: "none", env: ReattachVariable + `={"wall": {}}`, reason: "named in TF_REATTACH"},
		{file: "none", env: ReattachVariable + `={"firewall": {}}`},
		{file: "none", env: ReattachVariable + `={`, reason: "can't be read"},
	} {
		folder := fakeFolder(t, map[string]string{c.file: c.text})
		folder.Env = append(folder.Env, c.env)
		found, err := newHost(t, Options{}).Check(folder)
		must(t, err)
		if len(found) != 1 || found[0].Hosted != (c.reason == "") || !strings.Contains(found[0].Reason, c.reason) {
			t.Errorf("%+v: found %+v", c, found)
		}
	}
}

func TestAnExecutableThatIsCutShortIsDamagedWhateverTheLockFileSays(t *testing.T) {
	whole, err := os.ReadFile(testenv.Program(t, "terraform-provider-local_v2.9.0"))
	must(t, err)
	for _, size := range []int{0, 20, 4096, len(whole) / 2, len(whole)} {
		_, err := newHost(t, Options{}).Check(fakeFolder(t, map[string]string{fakeExecutable: string(whole[:size])}))
		damaged, ok := errors.AsType[*DamagedError](err)
		if ok != (size < len(whole)) || ok && !strings.HasPrefix(damaged.Checksum, "h1:") {
			t.Errorf("with %d bytes: %v", size, err)
		}
	}
}

func TestDamageIsFoundInAPackageThatWasWhole(t *testing.T) {
	for name, damage := range map[string]func(executable string) error{
		"cut short": func(executable string) error { return os.Truncate(executable, 3) },
		"removed":   os.Remove,
		"swept":     func(executable string) error { return os.RemoveAll(filepath.Dir(executable)) },
		"a dead link": func(executable string) error {
			return errors.Join(os.RemoveAll(filepath.Dir(executable)), os.Symlink("gone", filepath.Dir(executable)))
		},
		"rewritten": func(executable string) error {
			return errors.Join(os.WriteFile(executable, []byte("A PROGRAM"), 0), os.Chtimes(executable, time.Time{}, time.Unix(1, 0)))
		},
	} {
		folder, h := fakeFolder(t, nil), newHost(t, Options{})
		_, err := h.Check(folder)
		must(t, errors.Join(err, damage(folder.resolve(fakeExecutable))))
		_, err = h.Open(t.Context(), Run{Folder: folder})
		if damaged, ok := errors.AsType[*DamagedError](err); !ok || damaged.Dir != folder.resolve(fakePackage) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAPackageIsReadOnceForAllHosts(t *testing.T) {
	dir, cacheDir := fakeFolder(t, nil).resolve(fakePackage), t.TempDir()
	first := newHost(t, Options{CacheDir: cacheDir})
	_, stamp, err := first.checksums.hash(dir)
	must(t, err)
	key := digest("checksum", stamp)
	if _, ok := newCache(cacheDir, nil).get(key); !ok {
		t.Fatal("the checksum is not on disk")
	}
	first.cache.put(key, []byte("not from the files"))
	checksum, _, err := newHost(t, Options{CacheDir: cacheDir}).checksums.hash(dir)
	must(t, err)
	equal(t, "not from the files", checksum)
}

func TestConfigurationsAreCounted(t *testing.T) {
	const renamed = "terraform {\n required_providers {\n fw = { source = \"acme/Wall\", configuration_aliases = [fw.x] }\n}\n}\n"
	for _, c := range []struct {
		root, child string
		want        int
	}{
		{want: 1},
		{root: `provider "wall" {}`, child: `provider "other" {}`, want: 1},
		{root: `provider "wall" { alias = "a" }`, want: 2},
		{root: `provider "wall" {}`, child: renamed + `provider "fw" {}`, want: 2},
		{root: "provider \"wall\" {\n alias = \"a\"\n for_each = var.x\n}", want: unbounded},
	} {
		config, err := readConfiguration(fakeFolder(t, map[string]string{"a.tf": c.root, "m/a.tf": c.child}))
		must(t, err)
		if got := config.configurations("example.test/acme/wall"); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestWhichConfigureMayHaveAProcessAgain(t *testing.T) {
	// Each letter is a new connection's arguments, and a bar is Terraform's exit.
	// Each digit is the process that it gets.
	for _, c := range []struct {
		declared   int
		calls, got string
	}{
		{1, "aaa", "000"},
		{1, "abb", "011"}, // an argument that was unknown in the plan
		{2, "abba", "0110"},
		{2, "aaaa", "0123"},
		{2, "aabb", "0123"},
		{2, "abcc", "0123"},
		{3, "abab", "0123"},
		{2, "aa|aa", "01|01"},
		{unbounded, "aba", "012"},
	} {
		bs, got := bindings{declared: c.declared}, ""
		for _, config := range strings.Split(c.calls, "") {
			if config == "|" {
				for _, b := range bs.all {
					b.owner.closed.Store(true)
				}
				got += config
				continue
			}
			conn := &connection{}
			b := bs.reuse(conn, config)
			if b == nil {
				b = bs.add(conn, config, &providerProcess{runner: &groupRunner{}})
			}
			got += fmt.Sprint(slices.Index(bs.all, b))
		}
		if got != c.got {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWords(t *testing.T) {
	for text, want := range map[string]string{
		`resource "a_b" c-d {`:         "a_b c-d resource",
		`to = module.m["k"].a_b.c`:     "a_b c k m module to",
		`"a\u005fb" "\U00000063"`:      "a_b c",
		`"x\na_b\u003c\\u0041\u00e9y"`: "00e9y a_b u0041 x",
		`\u12 \`:                       "12",
	} {
		found := words{}
		found.add([]byte(text))
		equal(t, want, strings.Join(slices.Sorted(maps.Keys(found)), " "))
	}
}

func TestACutKeepsAllButUnusedTypes(t *testing.T) {
	used, unused, odd := message(1, "used", 2, "schema"), message(1, "unused", 2, "schema"), message(1, "ünused")
	whole := message(1, unused, 2, used, 2, unused, 2, odd, 3, unused, 7, unused, 8, unused, 9, unused, 10, unused, 11, unused, 11, used, 99, unused)
	equal(t, message(1, unused, 2, used, 2, odd, 7, unused, 10, unused, 11, used, 99, unused), providerSchema.cut(whole, words{"used": true}))
	equal(t, whole, providerSchema.cut(whole, nil))
	equal(t, whole[:5], providerSchema.cut(whole[:5], words{}))
	equal(t, message(1, used), identitySchemas.cut(message(1, used, 1, unused), words{"used": true}))
}

func TestStringsAreFoundAtAnyDepth(t *testing.T) {
	encoded, err := msgpack.Marshal([]any{"a", 1, nil, map[string]any{"b": []any{true, "c"}}, time.Unix(0, 0), "d"})
	must(t, err)
	found, err := msgpackStrings(encoded)
	must(t, err)
	equal(t, []string{"a", "b", "c", "d"}, found)
	if _, err := msgpackStrings(encoded[:len(encoded)-1]); err == nil {
		t.Error("a value that is cut short was read")
	}
}

func TestWhichLinesReachTheRun(t *testing.T) {
	for _, c := range []struct{ env, printed, want string }{
		{printed: "plain\n[WARN] secret\n[ERROR] secret"},
		{env: "TF_LOG=debug", printed: "plain\nunfinished", want: "plain|unfinished"},
		{env: "TF_LOG=warn", printed: `{"@caller":"x","@level":"debug","@message":"secret"}` + "\n" + `{"@level":"warn"}` + "\nplain", want: `{"@level":"warn"}`},
		{env: "TF_LOG=error", printed: "2026/01/02 03:04:05 [DEBUG] request: {\n  Password: secret\n}\n[ERROR] a\nb", want: "[ERROR] a|b"},
		{printed: "2026/01/02 03:04:05 no level: secret"},
		{printed: "[DEBUG] a\npanic: b\n\ngoroutine 1", want: "panic: b|goroutine 1"},
		{printed: "[DEBUG] a body:\nfatal error: quoted\n[DEBUG] secret", want: "fatal error: quoted"},
		{env: "TF_LOG=debug", printed: "[TRACE] a\n[DEBUG] b", want: "[DEBUG] b"},
		{env: "TF_LOG_PROVIDER=json", printed: "[TRACE] a", want: "[TRACE] a"},
	} {
		var run strings.Builder
		o := newOutput(program{folder: Folder{Env: []string{c.env}}, pkg: providerPackage{address: "a/b/wall"}})
		stream := o.stream()
		for i, b := range []byte(c.printed) {
			if i == len(c.printed)/2 {
				o.attach(&run)
			}
			_, _ = stream.Write([]byte{b})
		}
		o.flush()
		equal(t, c.want, strings.NewReplacer("provider wall: ", "", "\n", "|").Replace(strings.TrimSpace(run.String())))
	}
}

func TestTheCacheDropsWhatWasUsedLongestAgo(t *testing.T) {
	dir := t.TempDir()
	c := newCache(dir, nil)
	for i, key := range []string{"a", "b", "c"} {
		c.put(key, make([]byte, 1000))
		must(t, os.Chtimes(filepath.Join(c.dir, key), time.Time{}, time.Unix(int64(i+1), 0)))
	}
	newCache(dir, nil).get("a")
	left := func() []string {
		files, _ := filepath.Glob(c.dir + "/*")
		return files
	}
	c.prune(2, 1<<20)
	equal(t, []string{c.dir + "/a", c.dir + "/c"}, left())
	c.prune(2, 1500)
	equal(t, []string{c.dir + "/a"}, left())
}

func TestACacheThatCannotBeWrittenOnlyWarns(t *testing.T) {
	var log strings.Builder
	c := newCache(fakeFolder(t, nil).resolve(fakeExecutable), hclog.New(&hclog.LoggerOptions{Output: &log}))
	c.put("key", []byte("value"))
	value, _ := c.get("key")
	equal(t, "value", string(value))
	contains(t, log.String(), "can't write its cache")
}

func TestOnlyAbandonedSocketFoldersAreSwept(t *testing.T) {
	parent := t.TempDir()
	living := &socketDir{parent: parent}
	defer living.remove()
	inUse, err := living.path()
	must(t, err)
	abandoned, foreign := filepath.Join(parent, socketDirPrefix+"dead"), filepath.Join(parent, "other")
	for _, dir := range []string{inUse, abandoned, foreign} {
		must(t, errors.Join(os.MkdirAll(dir, 0o700), os.Chtimes(dir, time.Time{}, time.Unix(1, 0))))
	}
	sweepSocketDirs(parent)
	left, _ := filepath.Glob(parent + "/*")
	equal(t, []string{inUse, foreign}, left)
	equal(t, "/tmp", socketParent("/"+strings.Repeat("long", 20)))
}
