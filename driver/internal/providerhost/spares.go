package providerhost

import (
	"context"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"
)

const (
	// maxRequests bounds the folders that wait to be warmed. When hundreds of
	// tasks run at once, most of their spares would only push each other out.
	maxRequests = 16
	// watchdogBytes is about the resident memory of a shell.
	watchdogBytes = 2 << 20
)

// spares are processes that no run has used yet. They are started one at a
// time, by a goroutine that exists only while there are requests.
type spares struct {
	budget   int64
	hostable func(Folder) ([]program, error)
	start    func(context.Context, program) (*providerProcess, error)
	logger   hclog.Logger

	ctx    context.Context // ends with the Host
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu       sync.Mutex
	requests []Folder
	working  bool
	current  string           // the folder being warmed, until it is forgotten
	all      []*spare         // the one warmed longest ago is first
	sizes    map[string]int64 // of the last spare of a package, by checksum
}

type spare struct {
	program program
	size    int64
	started chan struct{}
	process *providerProcess // set before started closes; nil if it failed
}

func newSpares(budget int64, hostable func(Folder) ([]program, error), start func(context.Context, program) (*providerProcess, error), logger hclog.Logger) *spares {
	s := &spares{budget: budget, hostable: hostable, start: start, logger: logger, sizes: map[string]int64{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *spares) request(folder Folder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.budget <= 0 || s.ctx.Err() != nil {
		return
	}
	folder.Env = slices.Clone(folder.Env)
	s.dropRequest(folder.Dir)
	s.requests = append(s.requests, folder)
	if len(s.requests) > maxRequests {
		s.requests = slices.Delete(s.requests, 0, 1)
	}
	if !s.working {
		s.working = true
		s.work.Go(s.serveRequests)
	}
}

func (s *spares) serveRequests() {
	for folder, ok := s.nextRequest(); ok; folder, ok = s.nextRequest() {
		programs, err := s.hostable(folder)
		if err != nil {
			s.logger.Debug("a provider can't be started ahead of its run", "error", err)
		}
		s.mu.Lock()
		s.discard(func(old *spare) bool {
			return old.program.folder.Dir == folder.Dir && !slices.ContainsFunc(programs, old.program.same)
		})
		s.mu.Unlock()
		for _, prog := range programs {
			if reserved := s.reserve(prog); reserved != nil {
				s.fill(reserved)
			}
		}
	}
}

func (s *spares) nextRequest() (folder Folder, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.working = len(s.requests) > 0
	if s.working {
		folder = s.requests[0]
		s.requests = slices.Delete(s.requests, 0, 1)
	}
	s.current = folder.Dir
	return folder, s.working
}

// reserve makes room for a spare. It returns nil if none is to be started.
func (s *spares) reserve(prog program) *spare {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discard(func(old *spare) bool { return old.process != nil && old.process.hasExited() })
	if ready := s.remove(func(old *spare) bool { return old.program.same(prog) }); len(ready) > 0 {
		s.all = append(s.all, ready...)
		return nil
	}
	reserved := &spare{program: prog, size: s.sizes[prog.files.checksum], started: make(chan struct{})}
	if s.current != prog.folder.Dir || !s.makeRoom(reserved) {
		return nil
	}
	s.all = append(s.all, reserved)
	return reserved
}

// fill starts a reserved spare, which a run may take in the meantime.
func (s *spares) fill(reserved *spare) {
	var size int64
	p, err := s.start(s.ctx, reserved.program)
	if err == nil {
		size, err = residentBytes(p.runner.cmd.Process.Pid)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	reserved.process, reserved.size = p, size+watchdogBytes
	close(reserved.started)
	if err != nil {
		s.logger.Debug("a provider can't be started ahead of its run", "provider", reserved.program.pkg.address, "error", err)
	} else {
		s.sizes[reserved.program.files.checksum] = reserved.size
	}
	if slices.Contains(s.all, reserved) && (err != nil || !s.makeRoom(reserved)) {
		s.discard(func(old *spare) bool { return old == reserved })
	}
}

// take returns the program's spare, or nil. One that is still starting is
// ahead of any new process, so it is waited for.
func (s *spares) take(ctx context.Context, prog program) *providerProcess {
	s.mu.Lock()
	taken := s.remove(func(old *spare) bool { return old.program.same(prog) })
	s.discard(func(old *spare) bool {
		return old.program.folder.Dir == prog.folder.Dir && old.program.pkg.address == prog.pkg.address
	})
	s.mu.Unlock()
	if len(taken) == 0 {
		return nil
	}
	select {
	case <-taken[0].started:
		if p := taken[0].process; p != nil && !p.hasExited() {
			return p
		}
	case <-ctx.Done():
	}
	s.work.Go(taken[0].stop)
	return nil
}

func (s *spares) forget(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == dir {
		s.current = ""
	}
	s.dropRequest(dir)
	s.discard(func(old *spare) bool { return old.program.folder.Dir == dir })
}

func (s *spares) close() {
	s.mu.Lock()
	s.cancel()
	s.requests, s.current = nil, ""
	s.discard(func(*spare) bool { return true })
	s.mu.Unlock()
	s.work.Wait()
}

// The methods below need the lock.

// makeRoom discards the oldest spares of other folders until one more fits. If
// it can't fit, it discards none.
func (s *spares) makeRoom(wanted *spare) bool {
	excess := wanted.size - s.budget
	for _, old := range s.all {
		if old != wanted {
			excess += old.size
		}
	}
	var victims []*spare
	for _, old := range s.all {
		if excess > 0 && old.program.folder.Dir != wanted.program.folder.Dir {
			victims, excess = append(victims, old), excess-old.size
		}
	}
	if excess > 0 {
		return false
	}
	s.discard(func(old *spare) bool { return slices.Contains(victims, old) })
	return true
}

func (s *spares) dropRequest(dir string) {
	s.requests = slices.DeleteFunc(s.requests, func(folder Folder) bool { return folder.Dir == dir })
}

func (s *spares) remove(matches func(*spare) bool) (removed []*spare) {
	s.all = slices.DeleteFunc(s.all, func(old *spare) bool {
		match := matches(old)
		if match {
			removed = append(removed, old)
		}
		return match
	})
	return removed
}

func (s *spares) discard(matches func(*spare) bool) {
	for _, old := range s.remove(matches) {
		s.work.Go(old.stop)
	}
}

func (s *spare) stop() {
	<-s.started
	if s.process != nil {
		s.process.stop()
	}
}
