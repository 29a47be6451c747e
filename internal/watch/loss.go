package watch

import (
	"slices"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// loss is what one answer lacks of what was last applied.
type loss struct {
	part
	was  snapshot.Source
	gone []snapshot.Entry
	// exact means that gone lists all of it. Without the record of what was
	// applied, only a count and perhaps a sample are known.
	exact bool
	// needs are the permissions without which it would only seem to be gone.
	needs []consul.Permission
}

func lossOf(p part, applied *snapshot.Summary) loss {
	entries, exact := applied.Entries(p.view.Key)
	l := loss{part: p, was: applied.Sources[p.view.Key], gone: snapshot.Missing(entries, p.view.Entries), exact: exact}
	if !exact {
		present := snapshot.Subjects(p.view.Entries)
		for _, subject := range l.was.Sample {
			if _, found := slices.BinarySearch(present, subject); !found {
				l.gone = append(l.gone, snapshot.Entry{Subject: subject})
			}
		}
	}
	l.needs = p.input.Needs(snapshot.Subjects(l.gone))

	// A current Consul leaves a service out of its catalog if all its nodes are hidden.
	if listing, isListing := p.input.(source.Listing); isListing {
		for _, name := range snapshot.Subjects(l.gone) {
			listed := listing.InputFor(name)
			instances, _ := applied.Entries(listed.Query().String())
			l.needs = append(l.needs, listed.Needs(snapshot.Subjects(instances))...)
		}
	}
	return l
}

// certain reports whether anything has gone, whatever else has come.
func (l loss) certain() bool { return len(l.gone) > 0 || !l.exact && l.view.Count < l.was.Count }

// count is at least how much has gone.
func (l loss) count() int { return max(len(l.gone), l.was.Count-l.view.Count) }
