package state

import "time"

// SetMember is a service for which a task_set has made a task. It is kept in Consul,
// so that any host knows of a task whose service went while no daemon ran.
type SetMember struct {
	Set     string    `json:"set"`
	Service string    `json:"service"` // as it was spelt when the task was made, whose name comes from it
	Task    string    `json:"task"`
	Index   uint64    `json:"index"`         // of a catalog that had the service
	Gone    time.Time `json:"gone,omitzero"` // since when the catalog has lacked it
	// Dropped is when the task was dropped. A record that is merely missing drops nothing: Consul may have lost it.
	Dropped   time.Time `json:"dropped,omitzero"`
	Destroyed bool      `json:"destroyed,omitempty"` // its resources, before it was dropped
	// SkipsProxies is false in the record of an earlier release, whose task goes on taking them.
	SkipsProxies bool `json:"skips_proxies,omitempty"`
}
