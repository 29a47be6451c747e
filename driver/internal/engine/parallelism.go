package engine

import (
	"cmp"
	"regexp"
	"strconv"
)

var parallelismFlag = regexp.MustCompile(`(?:^|\s)["']?--?parallelism["']?(?:=|\s+)["']?(\d+)`)

// lowest returns the lowest of the limits that are set, or 0 if none is.
func lowest(limits ...int) (least int) {
	for _, limit := range limits {
		if limit > 0 && (least == 0 || limit < least) {
			least = limit
		}
	}
	return least
}

// parallelism returns the -parallelism for a plan or an apply, or 0 for the
// engine's default. It is never above what the operator has put in TF_CLI_ARGS,
// which a flag on the command line would override.
func (t *Terraform) parallelism(command string, limits ...int) int {
	// Whoever limits only the apply expects it to make its own plan.
	own := cmp.Or(t.parallelismIn("TF_CLI_ARGS_"+command), t.parallelismIn("TF_CLI_ARGS_apply"))
	return lowest(lowest(limits...), own, t.parallelismIn("TF_CLI_ARGS"))
}

func (t *Terraform) parallelismIn(variable string) (limit int) {
	for _, match := range parallelismFlag.FindAllStringSubmatch(Getenv(t.Env, variable), -1) {
		limit, _ = strconv.Atoi(match[1]) // Terraform refuses one that is too large
	}
	return limit
}
