//go:build full

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/cloud"
)

// killAmongAWSCalls kills a -once when AWS has carried out three calls of one
// action, and answered only the first.
func (s *site) killAmongAWSCalls(module, action string, v victim) (aws *cloud.Cloud, log string) {
	s.unhosted = false
	s.publishReal("aws", "4.23.0")
	aws = cloud.Start(s.t)
	s.write("real/main.tf", `variable "services" { type = any }`+"\n"+module)
	s.configure(fmt.Sprintf("terraform_provider \"aws\" {%s}", aws.Settings("4.23.0")),
		task("web", "./real", `providers = ["aws"]`, `parallelism = 2`, `checkpoint = "interval"`, `condition "services" { names = ["web"] }`))
	var calls atomic.Int32
	killed := make(chan struct{})
	aws.After(func(called string) {
		if called == action && calls.Add(1) > 1 {
			<-killed
		}
	})
	p := s.startOnce()
	eventually(s.t, func() error { return differ(calls.Load(), 3) })
	pids := s.processesOf(p, v)
	sigkill(pids)
	s.awaitGone(pids)
	close(killed)
	if v == theHost {
		s.replaceHost("web", pids)
		p = s.startOnce()
	}
	s.reports(p, 0)
	return aws, p.Stderr.String()
}

func TestAWSUsersAreAdoptedByTheirNamesAfterTheHostIsLost(t *testing.T) {
	s := newSite(t)
	aws, log := s.killAmongAWSCalls("resource \"aws_iam_user\" \"u\" {\ncount = 5\nname = \"u${count.index}\"\n}", "CreateUser", theHost)
	equal(t, "users, and objects in the state", []int{len(aws.Users()), len(s.state("web"))}, []int{5, 5})
	equal(t, "adoptions", strings.Count(log, "adopted the object"), 2)
	lacks(t, log, "in doubt after")
}

func TestEqualRequestsForAWSKeysEachKeepTheirOwnAnswer(t *testing.T) {
	s := newSite(t)
	aws, log := s.killAmongAWSCalls("resource \"aws_iam_access_key\" \"k\" {\ncount = 5\nuser = \"u\"\n}", "CreateAccessKey", theEngine)
	recorded := string(s.rawState("web"))
	equal(t, "keys", len(aws.Keys()), 5)
	equal(t, "keys that the state lacks", slices.DeleteFunc(aws.Keys(), func(id string) bool { return strings.Contains(recorded, "secret-of-"+id) }), []string{})
	lacks(t, log, "secret-of-", "in doubt after")
}
