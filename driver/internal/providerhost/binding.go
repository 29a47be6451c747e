package providerhost

import (
	"slices"
	"sync/atomic"
)

// connection is one of Terraform's. It opens one for each provider
// configuration in each phase of a command, and closes none until it exits.
type connection struct {
	binding atomic.Pointer[binding] // nil until it is configured
	closed  atomic.Bool
}

// binding ties a process to the one configuration that it serves.
type binding struct {
	config  string
	process *providerProcess
	owner   *connection // the last to configure it
	retired atomic.Bool // it was told to stop
}

// bindings decides whether a Configure is a configuration's next phase, which
// may have the same process, or another configuration, which may not.
//
// The wire tells only the arguments, and two aliases may have equal ones. But
// once as many different arguments have been seen as the modules declare
// configurations, it is known that no two are equal. With one configuration,
// which is usual, that is known at once. In doubt, a new process is started, as
// Terraform would.
type bindings struct {
	declared int
	all      []*binding
}

func (bs *bindings) add(conn *connection, config string, proc *providerProcess) *binding {
	b := &binding{config: config, process: proc, owner: conn}
	bs.all = append(bs.all, b)
	return b
}

func (b *binding) serves(config string) bool {
	return b.config == config && !b.retired.Load() && !b.process.hasExited()
}

// find returns any usable binding of a configuration, or nil.
func (bs *bindings) find(config string) *binding {
	if i := slices.IndexFunc(bs.all, func(b *binding) bool { return b.serves(config) }); i >= 0 {
		return bs.all[i]
	}
	return nil
}

// reuse hands a binding over to a connection, or returns nil if it needs a new one.
func (bs *bindings) reuse(conn *connection, config string) *binding {
	for i, b := range bs.all {
		if b.serves(config) && (b.owner == conn || b.owner.closed.Load() || bs.identified(i)) {
			b.owner = conn
			return b
		}
	}
	return nil
}

// identified reports whether a binding's arguments are those of one configuration only.
func (bs *bindings) identified(index int) bool {
	if bs.declared == 1 {
		return true
	}
	if index >= bs.declared || len(bs.all) < bs.declared {
		return false
	}
	firstPhase := map[string]bool{}
	for _, b := range bs.all[:bs.declared] {
		firstPhase[b.config] = true
	}
	return len(firstPhase) == bs.declared
}
