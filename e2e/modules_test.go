package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockstep-sync/lockstep/state"
)

// git runs commands in a repository of the site.
func (s *site) git(repository string, commands ...string) {
	s.t.Helper()
	script := "cd " + repository
	for _, command := range commands {
		script += " && git -c user.name=test -c user.email=test@example.com " + command
	}
	s.expect(0, s.command("sh", "-c", script))
}

func (s *site) commit(repository string) (source string) {
	s.git(repository, "init -q -b main .", "add .", "commit -qm change")
	return "git::file://" + s.path(repository)
}

func objectModule(name, value string) string {
	return deviceProvider + fmt.Sprintf("resource \"device_object\" \"m\" {\nname = %s\nvalue = %s\n}", name, value)
}

// push commits a module whose one object has a value, and returns its source.
func (s *site) push(value string) (source string) {
	s.write("repo/main.tf", objectModule(`"m"`, value))
	return s.commit("repo") + "?ref=main"
}

func moduleTask(source string, settings ...string) string {
	return task("web", source, append(settings, `providers = ["device"]`, `condition "services" { names = ["web"] }`)...)
}

func (s *site) moveToNewHost() { must(s.t, os.RemoveAll(s.path("sync-tasks"))) }

// The task's module calls two folders of another repository, of which init clones one and copies the other.
func TestEveryHostGetsTheCommitsOfTheLastRun(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		pushParts := func(value string) (source string) {
			s.write("parts/a/main.tf", objectModule(`"a"`, value))
			s.write("parts/b/main.tf", objectModule(`"b"`, value))
			return s.commit("parts")
		}
		const call = "module %q {\nsource = \"%s//%[1]s?ref=main&depth=1\"\nservices = {}\n}\n"
		parts := pushParts(`"one"`)
		s.write("repo/calls.tf", fmt.Sprintf(call, "a", parts)+fmt.Sprintf(call, "b", parts))
		s.configure(moduleTask(s.push(`"one"`)))
		s.once(0)

		pushParts(`"two"`)
		s.push(`"two"`)
		s.moveToNewHost()
		contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "the module a moves from commit")
		atTwo := map[string]string{"m": "two", "a": "two", "b": "two"}
		equal(t, "after -once on a new runner", s.device.Objects(), atTwo)

		pushParts("[[[")
		s.push("[[[")
		s.moveToNewHost()
		d := s.start()
		equal(t, "a daemon's run on a new host", d.awaitRuns("web", 1).Result, state.Succeeded)
		d.stop()
		s.moveToNewHost()
		s.run(0, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode")
		s.once(0)
		equal(t, "after that, and -once on a new runner", s.device.Objects(), atTwo)
	}, "terraform-0.13.7")
}

// startSetFromGit has the task p-app-a, whose object has the value "one".
func (s *site) startSetFromGit() (push func(value string) (source string)) {
	push = func(value string) (source string) {
		s.write("repo/main.tf", objectModule("terraform.workspace", value))
		return s.commit("repo")
	}
	s.consul.Add("app-a", "a")
	s.configure(fmt.Sprintf("task_set \"p\" {\nmodule = %q\nproviders = [\"device\"]\nfor_each \"service\" { regexp = \"^app-\" }\n}", push(`"one"`)))
	s.start()
	s.awaitMembers("p-app-a")
	return push
}

func TestASetsNewTaskStartsWithTheSetsVersions(t *testing.T) {
	s := newSite(t)
	push := s.startSetFromGit()
	push(`"unseen"`)
	s.consul.Add("app-b", "b")
	s.awaitMembers("p-app-a", "p-app-b")
	equal(t, "objects", s.device.Objects(), map[string]string{"p-app-a": "one", "p-app-b": "one"})
}

// startRegistry serves registry.test/acme/pool/device. The object of each release has its version for a value.
func (s *site) startRegistry() (release func(version string)) {
	var versions atomic.Value
	routes := http.NewServeMux()
	routes.HandleFunc("/acme/pool/device/versions", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"modules": [{"versions": [%s]}]}`, versions.Load())
	})
	routes.HandleFunc("/acme/pool/device/{version}/download", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Terraform-Get", "git::file://"+s.path("repo")+"?ref=v"+r.PathValue("version"))
		w.WriteHeader(http.StatusNoContent)
	})
	registry := httptest.NewServer(routes)
	s.t.Cleanup(registry.Close)
	var listed []string
	release = func(version string) {
		s.push(strconv.Quote(version))
		s.git("repo", "tag v"+version)
		listed = append(listed, fmt.Sprintf(`{"version": %q}`, version))
		versions.Store(strings.Join(listed, ","))
	}
	s.write("registry.tfrc", fmt.Sprintf("host \"registry.test\" {\nservices = { \"modules.v1\" = \"%s/\" }\n}\nprovider_installation {\nfilesystem_mirror { path = %q }\n}",
		registry.URL, filepath.Join(built, "mirror")))
	s.env = append(s.env, "TF_CLI_CONFIG_FILE="+s.path("registry.tfrc"))
	return release
}

func TestAModuleFromARegistryKeepsItsVersion(t *testing.T) {
	s := newSite(t)
	release := s.startRegistry()
	require := func(constraint string) {
		s.write("caller/main.tf", fmt.Sprintf("variable \"services\" {}\nmodule \"pool\" {\nsource = \"registry.test/acme/pool/device\"\nversion = %q\nservices = {}\n}", constraint))
	}

	release("1.0.0")
	require("~> 1.0")
	s.configure(moduleTask("./caller"))
	s.once(0)
	release("1.1.0")
	release("2.0.0")
	s.write("sync-tasks/web/.terraform/modules/modules.json", "")
	s.once(0)
	equal(t, "after the folder was damaged", s.device.Objects()["m"], "1.0.0")
	require("~> 2.0")
	contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "the module pool moves from version 1.0.0 to version 2.0.0")
	equal(t, "under a new constraint", s.device.Objects()["m"], "2.0.0")
}
