package cluster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSharesAreEvenAndFewTasksMove(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 50 {
		tasks := make([]taskID, 1+random.IntN(60))
		for i := range tasks {
			tasks[i] = taskID(random.Uint64())
		}
		var members []Peer
		owners := map[taskID]string{}
		for step := range 12 {
			changed := fmt.Sprint("m", step)
			if i := random.IntN(len(members) + 1); len(members) > 1 && i < len(members) && random.IntN(2) == 0 {
				changed = members[i].session
				members = slices.Delete(members, i, i+1)
			} else {
				members = append(members, Peer{session: changed, Tasks: tasks})
			}

			next := assign(members, owners)
			shares := map[string]int{}
			for task, owner := range next {
				if shares[owner]++; owner != owners[task] && owner != changed && owners[task] != changed {
					t.Fatalf("a task moved from %s to %s when %s came or went", owners[task], owner, changed)
				}
			}
			for _, m := range members {
				if extra := shares[m.session] - len(tasks)/len(members); extra != 0 && extra != 1 || len(next) != len(tasks) {
					t.Fatalf("%d tasks were shared as %v", len(tasks), shares)
				}
			}
			if owners = next; !maps.Equal(assign(members, owners), owners) {
				t.Fatal("the assignment is not stable")
			}
		}
	}
}

func TestATaskGoesOnlyToAMemberThatHasIt(t *testing.T) {
	members := []Peer{{session: "new", Tasks: []taskID{1, 2, 3, 4}}, {session: "old", Tasks: []taskID{1}}}
	want := map[taskID]string{1: "old", 2: "new", 3: "new", 4: "new"}
	if got := assign(members, map[taskID]string{1: "new", 2: "new", 3: "new", 4: "new"}); !maps.Equal(got, want) || !maps.Equal(assign(members, got), want) {
		t.Error(got)
	}
}
