// Package device is a small fake of a firewall's or a cloud's API, for the test
// provider. It can lag, throttle, answer slowly and fail after a create, and it
// records every call.
package device

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
)

// Request is what the provider sends.
type Request struct {
	Op      string // configure, create, wait, read, update or delete; wait is the read that ends a create
	ID      string // empty for an object that goes by its name
	Name    string
	Value   string
	Process string // of the provider, which tells one Terraform from another
}

// Response is what the provider gets.
type Response struct {
	ID, Name, Value string
	Missing         bool
	Error           string
}

// Fault is what the device does to one call.
type Fault struct {
	Error string // answer with this, and do nothing
	Value string // show this in place of the object's own
	// NameID gives a new object its name for its ID, whatever NameIDs has said.
	NameID bool
	// The answer comes after the work, and after these in turn.
	Until <-chan struct{}
	Delay time.Duration
}

// KeepsPlan in the error of an update has the provider record the planned value
// even so, as those of the older SDK do.
const KeepsPlan = "and the state has the plan"

// Panics as the error of a call has the provider panic.
const Panics = "the provider panics"

// Call is one request that the device has received.
type Call struct {
	Request
	Start, End time.Time // End is zero while it lasts
	Done       bool      // it had its effect
}

type object struct {
	name, value string
	created     time.Time
	hidden      time.Duration // from the next read on
	shown       time.Time
}

// Device holds named objects.
type Device struct {
	URL string

	mu      sync.Mutex
	objects map[string]object // by ID
	calls   []Call
	lag     time.Duration
	nameIDs bool
	fault   func(Request) Fault
}

// Start starts a device on loopback.
func Start(t testing.TB) *Device {
	d := &Device{objects: map[string]object{}}
	server := httptest.NewServer(d)
	t.Cleanup(func() { _ = server.Config.Close() })
	d.URL = server.URL
	return d
}

// Inject has a function choose each call's fault. It is called for one call at a time.
func (d *Device) Inject(fault func(Request) Fault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = fault
}

// Lag hides each new object from reads for a time.
func (d *Device) Lag(lag time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lag = lag
}

// Hide hides one object for a time, which begins when it is next read.
func (d *Device) Hide(name string, span time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id := d.idOf(name)
	o := d.objects[id]
	o.hidden = span
	d.objects[id] = o
}

// NameIDs says whether a new object's ID is its name, or one that the device makes up.
func (d *Device) NameIDs(on bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.nameIDs = on
}

// Put makes or changes an object behind Terraform's back. A new one has its name for its ID.
func (d *Device) Put(name, value string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.objects[cmp.Or(d.idOf(name), name)] = object{name: name, value: value}
}

func (d *Device) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request Request
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	d.mu.Lock()
	var fault Fault
	if d.fault != nil {
		fault = d.fault(request)
	}
	response := Response{Error: fault.Error}
	if fault.Error == "" {
		response = d.carryOut(request, d.nameIDs || fault.NameID)
		response.Value = cmp.Or(fault.Value, response.Value)
	}
	call := len(d.calls)
	d.calls = append(d.calls, Call{Request: request, Start: time.Now(), Done: response.Error == "" && !response.Missing})
	d.mu.Unlock()

	if fault.Until != nil {
		select {
		case <-fault.Until:
		case <-r.Context().Done():
		}
	}
	wait.Sleep(r.Context(), fault.Delay)
	d.mu.Lock()
	d.calls[call].End = time.Now()
	d.mu.Unlock()
	_ = json.NewEncoder(w).Encode(response) // the provider may have been killed
}

func (d *Device) carryOut(r Request, nameID bool) Response {
	if r.ID == "" {
		r.ID = d.idOf(r.Name)
	}
	o, known := d.objects[r.ID]
	if o.hidden > 0 {
		o.hidden, o.shown = 0, time.Now().Add(o.hidden)
		d.objects[r.ID] = o
	}
	switch {
	case r.Op == "configure":
	case r.Op == "create" && d.idOf(r.Name) != "":
		return Response{Error: fmt.Sprintf("an object named %s already exists", r.Name)}
	case r.Op == "create":
		r.ID, o = fmt.Sprint("obj-", len(d.calls)), object{name: r.Name, value: r.Value, created: time.Now()}
		if nameID {
			r.ID = r.Name
		}
		d.objects[r.ID] = o
	case !known || time.Since(o.created) < d.lag || time.Now().Before(o.shown):
		return Response{Missing: true}
	case r.Op == "update":
		o.value = r.Value
		d.objects[r.ID] = o
	case r.Op == "delete":
		delete(d.objects, r.ID)
	}
	return Response{ID: r.ID, Name: o.name, Value: o.value}
}

func (d *Device) idOf(name string) string {
	for id, o := range d.objects {
		if o.name == name {
			return id
		}
	}
	return ""
}

// ID returns the ID of the object with a name, or "".
func (d *Device) ID(name string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.idOf(name)
}

// Objects returns each object's value, by name.
func (d *Device) Objects() map[string]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	values := map[string]string{}
	for _, o := range d.objects {
		values[o.name] = o.value
	}
	return values
}

// Remove deletes an object behind Terraform's back.
func (d *Device) Remove(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.objects, d.idOf(name))
}

// Calls returns the calls of the given kinds, in the order in which they began.
func (d *Device) Calls(ops ...string) []Call {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(d.calls), func(c Call) bool { return !slices.Contains(ops, c.Op) })
}

// Done counts the calls of one kind that had their effect.
func (d *Device) Done(op string) int {
	return len(slices.DeleteFunc(d.Calls(op), func(c Call) bool { return !c.Done }))
}

// Peak is the most calls that have been under way at once, leaving out the
// configure that an unhosted provider makes when it likes.
func (d *Device) Peak() (peak int) {
	calls := d.Calls("create", "wait", "read", "update", "delete")
	for i, call := range calls {
		underWay := 1
		for _, earlier := range calls[:i] {
			if earlier.End.IsZero() || earlier.End.After(call.Start) {
				underWay++
			}
		}
		peak = max(peak, underWay)
	}
	return peak
}
