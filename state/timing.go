package state

// Timing says where the time of an attempt went, in seconds.
type Timing struct {
	// QueueWait is for a provider_limit or one of max_parallel_tasks.
	QueueWait float64 `json:"queue_wait_seconds,omitempty"`
	// Init readies the folder and starts the providers.
	Init  float64 `json:"init_seconds,omitempty"`
	Plan  float64 `json:"plan_seconds,omitempty"`
	Apply float64 `json:"apply_seconds,omitempty"` // from the first change on
	// ProviderCalls is the part of all that in which a hosted provider was answering.
	ProviderCalls float64 `json:"provider_call_seconds,omitempty"`
}

// Plus returns the sum of two timings.
func (t Timing) Plus(other Timing) Timing {
	return Timing{
		QueueWait: t.QueueWait + other.QueueWait, Init: t.Init + other.Init, Plan: t.Plan + other.Plan,
		Apply: t.Apply + other.Apply, ProviderCalls: t.ProviderCalls + other.ProviderCalls,
	}
}

// ProviderUse says how an attempt used one provider.
type ProviderUse struct {
	Address string `json:"address"` // empty if the providers could not be listed
	Version string `json:"version"`
	Hosted  bool   `json:"hosted"`
	Warm    bool   `json:"warm,omitempty"`   // it had been started ahead of the run
	Reason  string `json:"reason,omitempty"` // why it could not be hosted

	Calls     int     `json:"calls,omitempty"`
	CallTime  float64 `json:"call_seconds,omitempty"`       // of all calls together
	LimitWait float64 `json:"limit_wait_seconds,omitempty"` // likewise, for provider_limit
}
