package providerhost

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errEnded = errors.New("the run's providers have been ended")

// pool has the processes of one provider in one run, and gives each to one
// configuration only.
type pool struct {
	host    *Host
	program program
	run     Run
	first   *providerProcess
	warm    bool // first was a spare

	ctx    context.Context // ends when no more may start
	cancel context.CancelFunc

	// choosing is held while a process is chosen or started, so that one is
	// never given out twice.
	choosing     sync.Mutex
	unconfigured *providerProcess
	bindings     bindings

	mu      sync.Mutex
	all     []*providerProcess
	crashes []Crash
}

func newPool(ctx context.Context, host *Host, prog program, run Run, configurations int) (*pool, error) {
	p := &pool{host: host, program: prog, run: run, bindings: bindings{declared: configurations}}
	first := host.spares.take(ctx, prog)
	p.warm = first != nil
	if !p.warm {
		var err error
		if first, err = host.start(ctx, prog); err != nil {
			return nil, err
		}
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.first, p.unconfigured = first, first
	return p, p.adopt(first)
}

// adopt makes a process the run's, or else stops it.
func (p *pool) adopt(proc *providerProcess) (err error) {
	if p.run.Holder != nil {
		err = proc.runner.group.Hold(p.run.Holder)
	}
	p.mu.Lock()
	if p.ctx.Err() != nil {
		err = errEnded
	}
	if err == nil {
		proc.output.attach(p.run.Output)
		p.all = append(p.all, proc)
	}
	p.mu.Unlock()
	if err != nil {
		proc.stop()
	}
	return err
}

// fresh returns a process that has no configuration. It needs the choosing lock.
func (p *pool) fresh() (*providerProcess, error) {
	if p.ctx.Err() != nil {
		return nil, errEnded
	}
	if p.unconfigured != nil && !p.unconfigured.hasExited() {
		return p.unconfigured, nil
	}
	// Terraform runs for long, and an init elsewhere may rewrite a shared cache.
	if files, err := p.host.checksums.verify(p.program.pkg); err != nil {
		return nil, err
	} else if files.checksum != p.program.files.checksum {
		return nil, errors.New("its files have changed during the run")
	}
	proc, err := p.host.start(p.ctx, p.program)
	if err == nil {
		err = p.adopt(proc)
	}
	if err != nil {
		return nil, err
	}
	p.unconfigured = proc
	return proc, nil
}

// route returns the process for a connection's call. The request may be nil for
// a stream.
func (p *pool) route(conn *connection, m method, request []byte) (*providerProcess, error) {
	if bound := conn.binding.Load(); bound != nil && m.name != methodConfigure {
		return bound.process, nil
	}
	p.choosing.Lock()
	defer p.choosing.Unlock()
	switch m.name {
	case methodConfigure:
		return p.configure(conn, string(fieldOf(request, fieldConfigureConfig).bytes))
	case methodCheck:
		// It comes just before Configure, and is no reason to start a process.
		if b := p.bindings.find(string(fieldOf(request, fieldCheckConfig).bytes)); b != nil {
			return b.process, nil
		}
	case methodSchema, methodIdentities, methodFunction:
		// These answers can't depend on a configuration.
		if !p.first.hasExited() {
			return p.first, nil
		}
	}
	return p.fresh()
}

func (p *pool) configure(conn *connection, config string) (*providerProcess, error) {
	b := p.bindings.reuse(conn, config)
	if b == nil {
		proc, err := p.fresh()
		if err != nil {
			return nil, err
		}
		p.unconfigured = nil
		b = p.bindings.add(conn, config, proc)
	}
	conn.binding.Store(b)
	return b.process, nil
}

// stop tells each process to give up its calls.
func (p *pool) stop(ctx context.Context) {
	p.mu.Lock()
	all := slices.Clone(p.all)
	p.mu.Unlock()
	for _, proc := range all {
		_, _ = proc.invoke(ctx, stopPath(proc.protocol), nil) // it is shut down next, whatever it says
	}
}

func (p *pool) kill() {
	for _, proc := range p.end() {
		proc.kill()
	}
}

func (p *pool) close() {
	var stopping sync.WaitGroup
	for _, proc := range p.end() {
		stopping.Go(proc.stop)
	}
	stopping.Wait()
}

// end lets no more processes start, and notes those that have already exited.
func (p *pool) end() []*providerProcess {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, proc := range p.all {
		if p.ctx.Err() == nil && proc.hasExited() {
			p.crashes = append(p.crashes, Crash{Provider: p.program.pkg.address, Exit: proc.runner.cmd.ProcessState.String(), Panic: proc.output.panicLine()})
		}
	}
	p.cancel()
	return slices.Clone(p.all)
}
