package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// useExample copies an example into the site, and sets the environment that its reader would have.
func (s *site) useExample(name string) {
	if name != "" {
		must(s.t, os.CopyFS(s.dir, os.DirFS(filepath.Join("../examples", name))))
		s.write("conf/example.hcl", s.read("lockstep.hcl"))
		s.write("conf/port.hcl", fmt.Sprint("port = ", s.port))
	}
	s.env = append(s.env, "CONSUL_HTTP_ADDR="+s.address,
		"PATH="+strings.Join([]string{built, os.Getenv("PATH"), filepath.Join(testenv.Root(), ".tools", "bin")}, ":"))
}

func fetch(t *testing.T, url string) (string, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestExampleNginxTrafficFollowsConsul(t *testing.T) {
	s := newSite(t)
	s.useExample("nginx")
	front := testenv.Address(testenv.Port(t))
	s.write("nginx.conf", strings.Replace(s.read("nginx.conf"), "127.0.0.1:8080", front, 1))
	if os.Geteuid() == 0 { // nginx would switch to a user that may not exist
		s.write("nginx.conf", "user root;\n"+s.read("nginx.conf"))
	}
	s.spawn(s.command(testenv.Program(t, "nginx"), "-p", s.dir, "-e", "stderr", "-c", "nginx.conf"))

	instances := map[string]testenv.Instance{}
	for _, name := range []string{"blue", "green"} {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) }))
		t.Cleanup(backend.Close)
		instances[name] = testenv.Instance{Service: "web", ID: name, Address: "127.0.0.1", Port: backend.Listener.Addr().(*net.TCPAddr).Port}
		s.consul.Register(instances[name])
	}
	awaitTraffic := func(want map[string]bool) {
		eventually(t, func() error {
			answers := map[string]bool{}
			for range 8 {
				answer, err := fetch(t, "http://"+front)
				if err != nil {
					return err
				}
				answers[answer] = true
			}
			return differ(answers, want)
		})
	}
	s.start()
	awaitTraffic(map[string]bool{"blue": true, "green": true})
	failed := instances["blue"]
	failed.Status = "critical"
	s.consul.Register(failed)
	awaitTraffic(map[string]bool{"green": true})
}

func TestExampleFirewall(t *testing.T) {
	s := newSite(t)
	s.useExample("firewall")
	s.consul.Put("firewall/groups/app-billing", `["10.1.0.0/16"]`)
	for _, name := range []string{"app-billing", "app-shop", "app-mail", "other"} {
		s.consul.Add(name, name)
	}
	d := s.start()
	equal(t, "groups", d.awaitRuns("address-groups", 1).Counts.Add, 3)
	contains(t, s.run(0, "terraform", "-config-dir=conf", "address-groups", "show", "-no-color"), "app-billing", "10.1.0.0/16")
	s.consul.Intend("app-shop", "app-billing")
	s.consul.Intend("other", "app-billing")
	eventually(t, func() error {
		return differ(string(get[api.Reply](d, "/v1/tasks/rules/outputs").Outputs["rules"].Value), `["accept app-shop to app-billing"]`)
	})
	s.consul.Remove("app-billing", "app-shop", "app-mail")
	d.awaitHold("address-groups", failure.GuardTripped)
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

func TestExamplePipelineOnTheStarter(t *testing.T) {
	s := newSite(t)
	s.useExample("")
	s.run(0, "init")
	contains(t, s.run(11, "init"), "already exists")
	pipeline := filepath.Join(testenv.Root(), "examples/ci/pipeline")
	contains(t, s.expect(0, s.command(pipeline, "plan")).Output(), "will be created", "changes the infrastructure")
	s.expect(0, s.command(pipeline, "apply"))
	contains(t, s.read("result.json"), `"success": true`, `"add": 1`)
	must(t, os.RemoveAll(s.path("sync-tasks")))
	contains(t, s.expect(0, s.command(pipeline, "plan")).Output(), "Nothing would change")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	s := siteOn(t, &testenv.Consul{}, &device.Device{})
	s.useExample("")
	s.env = append(s.env, fmt.Sprint("DEMO_PORTS=", s.port, testenv.Port(t), testenv.Port(t), testenv.Port(t)))
	output := s.expect(0, s.command(filepath.Join(testenv.Root(), "examples/demo/run"), filepath.Join(built, "lockstep"))).Output()
	contains(t, output, "/ui/", "server web-3 10.0.0.3:8080 weight 100", "server web-2 10.0.0.2:8080 weight 0", "instance_quarantined", "guard_tripped", "left ")
}
