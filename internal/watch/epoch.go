package watch

import "context"

// epoch is a stretch of time in which Consul's indexes only rise. It ends when
// Consul is found to have been rebuilt or restored, and then no index or answer
// from it means anything.
type epoch struct {
	ctx context.Context
	end context.CancelFunc
}

func newEpoch() *epoch {
	ctx, cancel := context.WithCancel(context.Background())
	return &epoch{ctx: ctx, end: cancel}
}

func (w *Watcher) currentEpoch() *epoch {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.epoch
}

// startEpoch makes every watch read again. Until one has, its answer is
// unknown. The caller holds w.mu.
func (w *Watcher) startEpoch() {
	w.epoch.end()
	w.epoch = newEpoch()
	for _, shared := range w.watches {
		shared.forget()
	}
}
