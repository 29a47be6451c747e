// Package launcher is the program that terraform-exec takes for Terraform.
//
// terraform-exec can't put Terraform in a given process group or hand it an open
// file. It refuses or blanks variables that operators set, spells out defaults
// that would override TF_CLI_ARGS, and waits for as long as any process keeps
// Terraform's output open. The launcher stands between the two and makes up for that.
//
// It is the running program itself, started again with a Spec in its
// environment. This package's init notices that and never returns, so any
// program that imports it will do. It imports only a little of the standard
// library: Go then initialises it before the packages that are slow to start.
package launcher

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// Spec tells the launcher how to start Terraform. The arguments are the launcher's own.
type Spec struct {
	Binary string
	Dir    string
	Env    []string // all of Terraform's environment; of two values for a name, the later counts
	Omit   []string // arguments that are not passed on
	Extra  string   // one more, unless it is empty
	Group  int      // the process group to join
	Stdout string   // a named pipe that Terraform writes to, in place of the launcher's output; may be empty
	Holder string   // a file that Terraform inherits with a shared flock; may be empty

	// Version, if set, is given as the answer to `version -json`, and nothing is started.
	Version string
}

// The variables that carry a Spec. Terraform sees none of them.
const (
	formatVariable  = "LOCKSTEP_LAUNCHER"
	binaryVariable  = "LOCKSTEP_LAUNCHER_BINARY"
	dirVariable     = "LOCKSTEP_LAUNCHER_DIR"
	omitVariable    = "LOCKSTEP_LAUNCHER_OMIT"
	extraVariable   = "LOCKSTEP_LAUNCHER_EXTRA"
	groupVariable   = "LOCKSTEP_LAUNCHER_GROUP"
	holderVariable  = "LOCKSTEP_LAUNCHER_HOLDER"
	stdoutVariable  = "LOCKSTEP_LAUNCHER_STDOUT"
	versionVariable = "LOCKSTEP_LAUNCHER_VERSION"
	envPrefix       = "LOCKSTEP_LAUNCHER_ENV_" // hides each of Env from terraform-exec

	format = "1"
)

// Environ returns the environment in which the running program becomes the launcher.
func (s Spec) Environ() map[string]string {
	env := map[string]string{}
	for _, entry := range os.Environ() { // the program's loader may need some
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	for _, entry := range s.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[envPrefix+name] = value
	}
	env[formatVariable] = format
	env[binaryVariable] = s.Binary
	env[dirVariable] = s.Dir
	env[omitVariable] = strings.Join(s.Omit, " ")
	env[extraVariable] = s.Extra
	env[groupVariable] = strconv.Itoa(s.Group)
	env[holderVariable] = s.Holder
	env[stdoutVariable] = s.Stdout
	env[versionVariable] = s.Version
	return env
}

// readSpec is the reverse of Environ.
func readSpec() Spec {
	s := Spec{
		Binary:  os.Getenv(binaryVariable),
		Dir:     os.Getenv(dirVariable),
		Env:     []string{}, // nil would hand on the launcher's own
		Omit:    strings.Fields(os.Getenv(omitVariable)),
		Extra:   os.Getenv(extraVariable),
		Holder:  os.Getenv(holderVariable),
		Stdout:  os.Getenv(stdoutVariable),
		Version: os.Getenv(versionVariable),
	}
	s.Group, _ = strconv.Atoi(os.Getenv(groupVariable)) // Environ wrote a number
	for _, entry := range os.Environ() {
		if hidden, ok := strings.CutPrefix(entry, envPrefix); ok {
			s.Env = append(s.Env, hidden)
		}
	}
	slices.Sort(s.Env)
	return s
}
