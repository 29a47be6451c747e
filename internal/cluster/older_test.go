package cluster

import (
	"slices"
	"testing"
	"time"
)

func TestWhenAnOlderMemberStopsCounting(t *testing.T) {
	const grace = 15 * time.Second
	self, old := Peer{ID: "one", Seals: true}, Peer{ID: "two"}
	for name, test := range map[string]struct {
		before, now []Peer
		after       time.Duration
		want        []string
	}{
		"it stays":                      {[]Peer{old}, []Peer{old}, time.Hour, []string{"two"}},
		"it has vanished":               {[]Peer{old}, nil, grace - 1, []string{"two"}},
		"it has vanished long ago":      {[]Peer{old}, nil, grace, nil},
		"it is stopping":                {[]Peer{old}, []Peer{{ID: "two", Draining: true}}, 0, []string{"two"}},
		"it has stopped":                {[]Peer{{ID: "two", Draining: true}}, nil, 0, nil},
		"it has come back upgraded":     {[]Peer{old}, []Peer{{ID: "two", Seals: true}}, 0, nil},
		"it is this one's last session": {nil, []Peer{{ID: "one"}}, 0, nil},
	} {
		older, start := olderMembers{}, time.Unix(1000, 0)
		older.note(test.before, self, start.Add(-time.Hour))
		older.note(test.now, self, start)
		if got := older.names(start.Add(test.after), grace); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
