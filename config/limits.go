package config

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	maxLimit = 1000
	// minPerSecond is one call in a little over a quarter of an hour.
	minPerSecond = 0.001
)

// ProviderLimit protects a device from all tasks together. Zero is no limit.
type ProviderLimit struct {
	Provider  string  // "name" for all of its aliases, or "name.alias"
	Tasks     int     // runs at once
	Calls     int     // reads and changes at once
	PerSecond float64 // reads and changes begun
}

// limitsOf returns the limits that cover a provider, the wider first.
func (c *Config) limitsOf(p Provider) (limits []ProviderLimit) {
	for _, limit := range c.ProviderLimits {
		if limit.Provider == p.Name || limit.Provider == p.ID() {
			limits = append(limits, limit)
		}
	}
	return limits
}

func (c *Config) decodeProviderLimits(top *block) {
	// A limit with a mistyped label would protect nothing, and say nothing.
	known := slices.Collect(maps.Keys(c.Driver.RequiredProviders))
	for _, p := range c.Providers {
		known = append(known, p.Name, p.ID())
	}
	for _, t := range c.Tasks {
		known = append(known, t.Providers...)
	}
	slices.Sort(known)

	top.eachLabelled("provider_limit", nil, func(label string, b *block) {
		limit := ProviderLimit{Provider: label}
		b.integer("tasks", &limit.Tasks, 1, maxLimit)
		b.integer("calls", &limit.Calls, 1, maxLimit)
		if text, set := b.scalar("per_second"); set {
			var err error
			limit.PerSecond, err = strconv.ParseFloat(text, 64)
			if inRange := limit.PerSecond >= minPerSecond && limit.PerSecond <= maxLimit; err != nil || !inRange {
				b.errorf(b.where("per_second"), "per_second is a number from %v to %d, not %q", minPerSecond, maxLimit, text)
			}
		}
		// A run beyond that could only wait for its calls, and would hold a slot meanwhile.
		limit.Tasks = cmp.Or(limit.Tasks, limit.Calls)

		switch {
		case !slices.Contains(known, label):
			b.errorf(b.at, "provider_limit %q names no provider of this configuration%s", label, suggest(label, known))
		case slices.ContainsFunc(c.ProviderLimits, func(other ProviderLimit) bool { return other.Provider == label }):
			b.errorf(b.at, "there is already a provider_limit %q", label)
		case len(b.fields) == 0:
			b.errorf(b.at, "provider_limit %q needs tasks, calls or per_second", label)
		}
		c.ProviderLimits = append(c.ProviderLimits, limit)
	})
	slices.SortFunc(c.ProviderLimits, func(a, b ProviderLimit) int { return strings.Compare(a.Provider, b.Provider) })
}
