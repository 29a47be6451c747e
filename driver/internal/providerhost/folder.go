package providerhost

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
)

// ReattachVariable tells Terraform which providers are already running, and where.
const ReattachVariable = "TF_REATTACH_PROVIDERS"

// Folder is an initialised root module, and how Terraform is run in it.
type Folder struct {
	Dir string // absolute
	// Env is Terraform's whole environment, without what [Session.Env] adds.
	// Of two entries with one name, the last counts.
	Env []string
	// Engine must have its name and its version.
	Engine engine.Binary
}

func (f Folder) getenv(name string) string { return engine.Getenv(f.Env, name) }

// environment returns the variables that count, sorted, but for those named.
func (f Folder) environment(except ...string) []string {
	entries := map[string]string{}
	for _, entry := range f.Env {
		if name, _, _ := strings.Cut(entry, "="); !slices.Contains(except, name) {
			entries[name] = entry
		}
	}
	return slices.Sorted(maps.Values(entries))
}

func (f Folder) home() string {
	if home := f.getenv("HOME"); home != "" {
		return home
	}
	if current, err := user.Current(); err == nil {
		return current.HomeDir
	}
	return ""
}

// resolve returns a path as a process in the folder would understand it.
func (f Folder) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(f.Dir, path)
}

func (f Folder) dataDir() string { return cmp.Or(f.getenv("TF_DATA_DIR"), ".terraform") }

func (f Folder) dataPath(elements ...string) string {
	return filepath.Join(f.resolve(f.dataDir()), filepath.Join(elements...))
}

// protocols lists the protocol versions that the engine speaks to a reattached provider.
func (f Folder) protocols() []int {
	if !f.Engine.AtLeast("1.1.0") {
		return []int{5}
	}
	return []int{5, 6}
}

// userReattached returns the entries of the user's own ReattachVariable.
func (f Folder) userReattached() (map[string]json.RawMessage, error) {
	var entries map[string]json.RawMessage
	if text := f.getenv(ReattachVariable); text != "" {
		if err := json.Unmarshal([]byte(text), &entries); err != nil {
			return nil, fmt.Errorf("%s is set, and can't be read: %w", ReattachVariable, err)
		}
	}
	return entries, nil
}

// program is a checked provider package, as one folder would start it.
type program struct {
	folder     Folder
	folderInfo os.FileInfo
	pkg        providerPackage
	files      verified
}

// describe says that the program is hosted, or else why it is not.
func (p program) describe(obstacle error) Provider {
	provider := Provider{Address: p.pkg.address, Version: p.pkg.version, Hosted: obstacle == nil, Executable: p.files.executable}
	if obstacle != nil {
		provider.Reason = obstacle.Error()
	}
	return provider
}

// same reports whether a process of one program may stand in for the other's.
func (p program) same(other program) bool {
	return p.files == other.files &&
		os.SameFile(p.folderInfo, other.folderInfo) &&
		slices.Equal(p.folder.protocols(), other.folder.protocols()) &&
		slices.Equal(p.folder.environment(), other.folder.environment())
}

// incidentalVariables differ between folders or starts of the daemon, and
// mean nothing to a provider's schema.
var incidentalVariables = []string{
	"_", "OLDPWD", "PWD", "SHLVL", "TMPDIR", "PLUGIN_UNIX_SOCKET_DIR", "TF_DATA_DIR",
	"INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "WATCHDOG_PID",
}

// answerKey names a kept answer. The environment is part of it, since even a
// schema depends on that: an argument is often required unless a variable is set.
func (p program) answerKey(protocol int, parts ...string) string {
	return digest(p.files.checksum, fmt.Sprint(protocol), digest(p.folder.environment(incidentalVariables...)...), digest(parts...))
}

// survey is what a folder holds.
type survey struct {
	config   configuration
	programs []program
	unhosted []Provider // to Terraform
}

// survey decides which of a folder's providers can be hosted. Its only errors
// are of the type [*DamagedError].
func (h *Host) survey(folder Folder, planOnly bool) (survey, error) {
	packages, err := installedPackages(folder)
	if err != nil {
		return survey{unhosted: []Provider{{Reason: err.Error()}}}, nil //nolint:nilerr // Terraform will say what is wrong
	}
	config, configErr := readConfiguration(folder)
	reattached, reattachErr := folder.userReattached()
	overridden, overrideErr := devOverrides(folder)
	info, statErr := os.Stat(folder.Dir)
	obstacle := errors.Join(configErr, reattachErr, overrideErr, statErr)
	if obstacle == nil && !planOnly {
		obstacle = config.provisionerObstacle(folder)
	}

	result := survey{config: config}
	var damage []error
	for _, pkg := range packages {
		p := program{folder: folder, folderInfo: info, pkg: pkg}
		var err error
		switch {
		case anyNames(slices.Collect(maps.Keys(reattached)), pkg.address):
			err = errors.New("it is named in " + ReattachVariable)
		case anyNames(overridden, pkg.address):
			err = errors.New("it is named in dev_overrides")
		default:
			// Checked in spite of an obstacle, so that damage is always mended.
			p.files, err = h.checksums.verify(pkg)
		}
		if _, damaged := errors.AsType[*DamagedError](err); damaged {
			damage = append(damage, err)
		} else if err = errors.Join(err, obstacle); err != nil {
			result.unhosted = append(result.unhosted, p.describe(err))
		} else {
			result.programs = append(result.programs, p)
		}
	}
	return result, errors.Join(damage...)
}

// hostable lists the programs that an apply in the folder would start.
func (h *Host) hostable(folder Folder) ([]program, error) {
	found, err := h.survey(folder, false)
	return found.programs, err
}

// anyNames reports whether one of the sources, which may leave out the host and
// the namespace, could mean the address.
func anyNames(sources []string, address string) bool {
	return slices.ContainsFunc(sources, func(source string) bool {
		return strings.HasSuffix("/"+address, "/"+strings.ToLower(source))
	})
}
