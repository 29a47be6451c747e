package cluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// taskID stands for a task's name in a member's record, which then has a bounded size.
type taskID uint64

func idOf(task string) taskID { return taskID(hash(task)) }

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// assign says which member, by session, should own each task. Every member
// works it out alike from the same records. Shares differ by one at most, and
// a task moves only from a member that has more than its share. A task goes
// only to a member whose configuration has it.
func assign(members []Peer, owners map[taskID]string) map[taskID]string {
	able := map[taskID][]string{}
	for _, m := range members {
		for _, task := range m.Tasks {
			able[task] = append(able[task], m.session)
		}
	}
	held := map[string][]taskID{}
	for _, task := range slices.Sorted(maps.Keys(able)) {
		if slices.Contains(able[task], owners[task]) {
			held[owners[task]] = append(held[owners[task]], task)
		}
	}

	// Those who hold the most get the odd tasks, so that they need not move.
	members = slices.Clone(members)
	slices.SortFunc(members, func(a, b Peer) int {
		return cmp.Or(cmp.Compare(len(held[b.session]), len(held[a.session])), cmp.Compare(a.session, b.session))
	})
	assigned := map[taskID]string{}
	room := map[string]int{}
	for i, m := range members {
		share := len(able) / len(members)
		if i < len(able)%len(members) {
			share++
		}
		// What no other member can run is kept first.
		mine := held[m.session]
		slices.SortStableFunc(mine, func(a, b taskID) int { return cmp.Compare(len(able[a]), len(able[b])) })
		for _, task := range mine[:min(share, len(mine))] {
			assigned[task] = m.session
		}
		room[m.session] = share - min(share, len(mine))
	}

	for _, task := range slices.Sorted(maps.Keys(able)) {
		if assigned[task] != "" {
			continue
		}
		preference := func(session string) uint64 {
			switch {
			case room[session] > 0:
				return 2 + hash(fmt.Sprint(task, session))/2
			case session == owners[task]:
				return 1
			}
			return 0
		}
		assigned[task] = slices.MaxFunc(able[task], func(a, b string) int {
			return cmp.Or(cmp.Compare(preference(a), preference(b)), cmp.Compare(a, b))
		})
		room[assigned[task]]--
	}
	return assigned
}
