package config

import (
	"math"
	"time"
)

func defaultPolicy() Policy {
	return Policy{
		BufferPeriod: BufferPeriod{Enabled: true, Min: 5 * time.Second, Max: 20 * time.Second, Eager: true},
		Lock:         Lock{Timeout: 5 * time.Minute, SessionTTL: 15 * time.Second},
		Retry:        Retry{Timeout: 5 * time.Minute, Min: time.Second, Max: 5 * time.Minute},
		Checkpoint:   "auto",
		OnTainted:    "auto",
		Refresh:      "after",
		Drift:        Drift{Action: "repair"},
	}
}

// decode lays the block's settings over p, field by field.
func (p *Policy) decode(b *block) {
	b.child("buffer_period", p.BufferPeriod.decode)
	b.child("lock", func(b *block) {
		b.duration("timeout", &p.Lock.Timeout, 0)
		b.sessionTTL(&p.Lock.SessionTTL)
	})
	b.child("retry", p.Retry.decode)
	b.choice("checkpoint", &p.Checkpoint, "auto", "resource", "interval")
	b.choice("on_tainted", &p.OnTainted, "auto", "replace", "hold")
	b.duration("timeout", &p.Timeout, 0)
	b.choice("refresh", &p.Refresh, "after", "always", "drift")
	if b.has("provider_host") {
		p.ProviderHost = new(bool)
		b.boolean("provider_host", p.ProviderHost)
	}
	b.integer("parallelism", &p.Parallelism, 1, maxLimit)
	b.child("instances", p.Instances.decode)
	b.child("guard", p.decodeGuard)
	b.child("drift", func(b *block) {
		if !b.duration("interval", &p.Drift.Interval, 0) && len(b.fields) > 0 && p.Drift.Interval == 0 {
			p.Drift.Interval = 10 * time.Minute
		}
		b.choice("action", &p.Drift.Action, "repair", "report")
	})
}

func (p *BufferPeriod) decode(b *block) {
	b.enabled(&p.Enabled)
	p.Eager = p.Eager && !b.hasValues()
	b.boolean("eager", &p.Eager)
	if b.duration("min", &p.Min, 0) {
		p.Max = 4 * p.Min
	}
	longest := p.Max
	switch {
	case !b.duration("max", &longest, 0):
	case !b.has("min"):
		p.Min, p.Max = min(p.Min, longest), longest
	case longest == 0: // what CTS's client sends where only min is set
	case longest < p.Min:
		b.warnf(b.where("max"), "buffer_period's max (%s) is below its min (%s), so every run waits for max", longest, p.Min)
		p.Min, p.Max = longest, longest
	default:
		p.Max = longest
	}
}

func (r *Retry) decode(b *block) {
	b.duration("timeout", &r.Timeout, 0)
	if b.duration("min", &r.Min, time.Millisecond) {
		r.Max = max(r.Max, r.Min)
	}
	if b.duration("max", &r.Max, time.Millisecond) && !b.has("min") {
		r.Min = min(r.Min, r.Max)
	}
	if r.Max < r.Min {
		b.errorf(b.where("max"), "retry's max (%s) is below its min (%s)", r.Max, r.Min)
	}
	for name, to := range map[string]*[]string{"on": &r.On, "never": &r.Never} {
		if b.has(name) {
			b.list(name, to)
			b.checkRegexps(name, *to...)
		}
	}
}

func (i *Instances) decode(b *block) {
	b.duration("stable_for", &i.StableFor, 0)
	b.duration("drain", &i.Drain, 0)
	onError := ""
	if b.choice("on_error", &onError, "fail", "quarantine"); onError != "" {
		i.Quarantine = onError == "quarantine"
	}
}

func (p *Policy) decodeGuard(b *block) {
	p.Guard.decode(b)
	if b.choice("on_trip", &p.OnTrip, "hold", "apply_additions"); p.OnTrip == "hold" {
		p.OnTrip = ""
	}
	if b.list("command", &p.GuardCommand); len(p.GuardCommand) > 0 && p.GuardCommand[0] == "" {
		b.errorf(b.where("command"), "a guard's command is a list of the program and its arguments")
	}
}

func (g *Guard) decode(b *block) {
	b.integer("min_instances", &g.MinInstances, 0, math.MaxInt32)
	var limit int
	if b.integer("max_destroy", &limit, 0, math.MaxInt32) {
		g.MaxDestroy = new(limit)
	}
	if b.integer("max_destroy_percent", &limit, 0, 100) {
		g.MaxDestroyPercent = new(limit)
	}
	b.boolean("require_approval", &g.RequireApproval)
}

// sessionTTL keeps to the range that Consul accepts.
func (b *block) sessionTTL(to *time.Duration) {
	if b.duration("session_ttl", to, 10*time.Second) && *to > 24*time.Hour {
		b.errorf(b.where("session_ttl"), "session_ttl can't be above 24h")
	}
}
