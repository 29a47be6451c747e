//go:build full

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/cloud"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestTheAWSProviderLeavesTheSameStateHostedOrNot(t *testing.T) {
	realProvider{
		name: "aws", version: "4.23.0",
		module: `resource "aws_iam_user" "member" {
  for_each = var.services
  name     = each.value.address
}`,
		start: func(s *site) (string, func() []string) {
			aws := cloud.Start(s.t)
			return aws.Settings("4.23.0"), aws.Users
		},
	}.compareStates(t, "terraform")
}

// moto is a server that acts as AWS.
type moto struct {
	t   *testing.T
	url string
}

// find makes a call, and returns the text of each element of one name in the answer.
func (m moto) find(service, query, element string) (texts []string, err error) {
	req, err := http.NewRequestWithContext(m.t.Context(), http.MethodPost, m.url, strings.NewReader(query))
	must(m.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/"+service+"/aws4_request, SignedHeaders=host, Signature=0")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	for _, match := range regexp.MustCompile("<"+element+">([^<]*)").FindAllSubmatch(body, -1) {
		texts = append(texts, string(match[1]))
	}
	slices.Sort(texts)
	return texts, errors.Join(err, holds(resp.StatusCode == http.StatusOK, "moto says %s", body))
}

// awaitTargets waits until there are just these target groups, with these addresses.
func (m moto) awaitTargets(want map[string][]string) {
	m.t.Helper()
	eventually(m.t, func() error {
		const service, version = "elasticloadbalancing", "Version=2015-12-01&"
		groups, err := m.find(service, version+"Action=DescribeTargetGroups", "TargetGroupArn")
		got := map[string][]string{}
		for _, arn := range groups {
			targets, failed := m.find(service, version+"Action=DescribeTargetHealth&TargetGroupArn="+url.QueryEscape(arn), "Id")
			got[strings.Split(arn, "/")[1]], err = targets, errors.Join(err, failed)
		}
		return errors.Join(err, differ(got, want))
	})
}

func TestExampleAWSGivesEachServiceATargetGroup(t *testing.T) {
	s := newSite(t)
	s.useExample("aws")
	s.publishReal("aws", "4.23.0")
	port := testenv.Port(t)
	aws := moto{t, "http://" + testenv.Address(port)}
	s.spawn(s.command(testenv.Program(t, "moto_server"), "-H", "127.0.0.1", "-p", fmt.Sprint(port)))
	var vpcs []string
	eventually(t, func() (err error) {
		vpcs, err = aws.find("ec2", "Version=2016-11-15&Action=CreateVpc&CidrBlock=10.0.0.0/16", "vpcId")
		return err
	})
	s.env = append(s.env, "VPC_ID="+vpcs[0], "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true")
	s.write("conf/example.hcl", "buffer_period { enabled = false }\n"+strings.NewReplacer(`"10m"`, `"0s"`, `region = "eu-west-1"`, fmt.Sprintf(`region = "eu-west-1"
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  skip_metadata_api_check     = true
  skip_get_ec2_platforms      = true
  endpoints { elbv2 = %q }`, aws.url)).Replace(s.read("lockstep.hcl")))
	register := func(service, address string, tags ...string) {
		s.consul.Register(testenv.Instance{Service: service, ID: address, Address: address, Port: 8080, Tags: tags})
	}
	register("web", "10.0.0.1", "lb")
	register("db", "10.0.0.9")
	s.start()
	aws.awaitTargets(map[string][]string{"web": {"10.0.0.1"}})
	register("web", "10.0.0.2", "lb")
	register("api", "10.0.1.1", "lb")
	aws.awaitTargets(map[string][]string{"web": {"10.0.0.1", "10.0.0.2"}, "api": {"10.0.1.1"}})
	s.consul.Remove("10.0.0.1", "10.0.1.1")
	aws.awaitTargets(map[string][]string{"web": {"10.0.0.2"}})
}
