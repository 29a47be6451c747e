package copies

import (
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/driver/workspace"
)

func TestNewsOfALossDoesNotHideAJob(t *testing.T) {
	var byOthers []bool
	f := &follower{FollowOptions: FollowOptions{Tell: func(_ string, news *workspace.StateNews) { byOthers = append(byOthers, news.ByOthers) }}}
	s, acted := &followed{ledgerWentBack: true}, time.Unix(1, 0)
	for _, s.job = range []time.Time{{}, acted, acted, {}} {
		f.tell(s, s.otherNews())
	}
	if want := []bool{false, true}; !slices.Equal(byOthers, want) {
		t.Errorf("the task was told %v of whether others have had its device, want %v", byOthers, want)
	}
}

func TestNewsOfALossDoesNotHideARename(t *testing.T) {
	var told *workspace.StateNews
	f := &follower{FollowOptions: FollowOptions{Tell: func(_ string, news *workspace.StateNews) { told = news }}}
	f.tell(&followed{isRenamed: true}, &workspace.StateNews{ID: "lost by Consul"})
	if told == nil || !told.ByOthers {
		t.Errorf("the task was told %+v", told)
	}
}
