package audit

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/state"
)

// Query picks acts. A field that is empty picks all.
type Query struct {
	Task     string // that an act names, or that its pause covers
	Action   string
	By       string // any part of the caller's description, in any case
	Outcomes []state.ActOutcome
	Before   string // the ID of the last act of the page before
	Limit    int
}

func (q Query) picks(act state.Act) bool {
	return (q.Task == "" || act.Task == q.Task || slices.Contains(act.Tasks, q.Task)) &&
		(q.Action == "" || strings.EqualFold(act.Action, q.Action)) &&
		strings.Contains(strings.ToLower(act.By), strings.ToLower(q.By)) &&
		(len(q.Outcomes) == 0 || slices.Contains(q.Outcomes, act.Outcome)) &&
		(q.Before == "" || act.ID < q.Before)
}

// Search returns a page of acts, newest first, and the Before of the next page if there is one.
// view gives an act as the reader may see it, if at all. The query sees no more than that.
func (l *Log) Search(ctx context.Context, q Query, view func(state.Act) (state.Act, bool)) (page []state.Act, next string, err error) {
	acts, err := l.store.Acts(ctx)
	page = []state.Act{}
	for _, act := range acts {
		act, seen := view(act)
		switch {
		case !seen || !q.picks(act):
		case len(page) == q.Limit:
			return page, page[len(page)-1].ID, nil
		default:
			page = append(page, act)
		}
	}
	return page, "", err
}
