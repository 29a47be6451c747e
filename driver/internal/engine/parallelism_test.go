package engine

import "testing"

func TestAnOperatorsParallelismIsNeverRaised(t *testing.T) {
	for _, c := range []struct {
		env                 []string
		wanted, plan, apply int
	}{
		{nil, 0, 0, 0},
		{nil, 5, 5, 5},
		{[]string{"TF_CLI_ARGS_apply=-parallelism=1"}, 5, 1, 1},
		{[]string{"TF_CLI_ARGS_apply=-lock=false --parallelism 2"}, 0, 2, 2},
		{[]string{`TF_CLI_ARGS='-parallelism=3' -no-color`}, 5, 3, 3},
		{[]string{`TF_CLI_ARGS_apply=-parallelism="30"`}, 5, 5, 5},
		{[]string{"TF_CLI_ARGS_apply=-parallelism=1", "TF_CLI_ARGS_plan=-parallelism=30"}, 0, 30, 1},
		{[]string{"TF_CLI_ARGS_plan=-parallelism=1"}, 0, 1, 0},
		{[]string{"TF_CLI_ARGS_apply=-parallelism=1", "TF_CLI_ARGS_apply=-no-color"}, 5, 5, 5},
		{[]string{"TF_CLI_ARGS_apply=-var=x-parallelism=1"}, 0, 0, 0},
	} {
		tf := Terraform{Env: c.env}
		if plan, apply := tf.parallelism("plan", c.wanted), tf.parallelism("apply", c.wanted); plan != c.plan || apply != c.apply {
			t.Errorf("%q and %d: got %d and %d, want %d and %d", c.env, c.wanted, plan, apply, c.plan, c.apply)
		}
	}
}
