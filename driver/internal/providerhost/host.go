// Package providerhost starts Terraform's providers itself, and relays
// Terraform's calls to them.
//
// Left alone, Terraform checks, starts and reads the schema of each provider
// several times in one command, which is nearly all of a small run's time. Told
// through TF_REATTACH_PROVIDERS that a provider is already running, it does
// none of that. A [Host] lasts as long as the program, and keeps checksums,
// schemas and spare processes. A [Session] serves one run:
//
//	session, err := host.Open(ctx, run) // after init
//	extra, err := session.Env(types)    // for each plan or apply
//	report := session.Close()           // before the state lock is released
//	host.Warm(run.Folder)               // for the next run
//
// A change that has begun does not depend on Terraform, and runs to its end if
// that dies.
//
// Hosting must never change a result. So a process serves one run and one
// provider configuration, every call that can reach a device is passed on, and
// whatever is in doubt is left to Terraform.
package providerhost

import (
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options are a Host's settings.
type Options struct {
	// CacheDir keeps checksums and schemas. Programs may share it. It is made
	// only where its parent exists. Without it, runs are only slower.
	CacheDir string
	// WarmMemory bounds the resident memory of all spare processes, in bytes.
	// With 0 there are none.
	WarmMemory int64
	// Observe, if set, is told of each call as it ends. It must not block.
	Observe func(call Call, took time.Duration)
	// Logger hears of the troubles that cost only time.
	Logger hclog.Logger
}

// Host holds what outlasts a run. It is safe for concurrent use, and does
// nothing while no run or Warm asks it to.
type Host struct {
	observe   func(Call, time.Duration)
	cache     *cache
	checksums *checksums
	sockets   *socketDir
	spares    *spares
}

// New returns a Host, which must be closed.
func New(options Options) *Host {
	logger := cmp.Or(options.Logger, hclog.NewNullLogger())
	h := &Host{
		observe: options.Observe,
		cache:   newCache(options.CacheDir, logger),
		sockets: &socketDir{parent: socketParent(os.TempDir())},
	}
	h.checksums = &checksums{cache: h.cache}
	h.spares = newSpares(options.WarmMemory, h.hostable, h.start, logger)
	return h
}

// Check says what Open would find in a folder, but starts nothing. It is also
// how a run without the host learns that a provider has to be installed again:
// its errors are a [*DamagedError] for each.
func (h *Host) Check(folder Folder) ([]Provider, error) {
	found, err := h.survey(folder, false)
	providers := found.unhosted
	for _, prog := range found.programs {
		providers = append(providers, prog.describe(nil))
	}
	slices.SortFunc(providers, byAddress)
	return providers, err
}

// Warm starts a folder's providers in the background, for its next run. It
// returns at once. Spares that are ready stay, those that are out of date are
// replaced, and the folders warmed longest ago make room.
func (h *Host) Warm(folder Folder) { h.spares.request(folder) }

// Forget ends the spares of a folder that will not run again.
func (h *Host) Forget(dir string) { h.spares.forget(dir) }

// SocketDir returns a folder that only this user can enter, with a short path.
// Ask each time: it is made again if it has been cleaned away.
func (h *Host) SocketDir() (string, error) { return h.sockets.path() }

// Close ends the spares and removes the sockets' folder. Close every Session first.
func (h *Host) Close() {
	h.spares.close()
	h.sockets.remove()
}
