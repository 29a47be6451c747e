// Package cloud stands in, on loopback, for the few calls of AWS that the real
// provider makes for target group attachments, users and access keys.
package cloud

import (
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Cloud holds what the provider has made.
type Cloud struct {
	URL string

	mu                   sync.Mutex
	targets, users, keys map[string]bool
	keysMade             int
	after                func(action string)
}

// Start starts a cloud that ends with the test.
func Start(t testing.TB) *Cloud {
	c := &Cloud{targets: map[string]bool{}, users: map[string]bool{}, keys: map[string]bool{}, after: func(string) {}}
	server := httptest.NewServer(c)
	t.Cleanup(func() { _ = server.Config.Close() })
	c.URL = server.URL
	return c
}

// Settings are the arguments that keep a version of the provider to this stand-in.
func (c *Cloud) Settings(version string) string {
	settings := fmt.Sprintf(`
region                      = "eu-north-1"
access_key                  = "test-key"
secret_key                  = "test-secret"
skip_credentials_validation = true
skip_metadata_api_check     = true
skip_requesting_account_id  = true
endpoints {
  elbv2 = %q
  iam   = %[1]q
}
`, c.URL)
	if strings.HasPrefix(version, "4.") {
		settings += "skip_get_ec2_platforms = true\n"
	}
	return settings
}

// After has a function called once each call has had its effect, and before it is answered.
func (c *Cloud) After(after func(action string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.after = after
}

// Targets lists the registered targets.
func (c *Cloud) Targets() []string { return c.list(c.targets) }

// Users lists the users' names.
func (c *Cloud) Users() []string { return c.list(c.users) }

// Keys lists the IDs of the access keys.
func (c *Cloud) Keys() []string { return c.list(c.keys) }

func (c *Cloud) list(set map[string]bool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(set))
}

// refusal is an error as AWS's query protocol has it.
type refusal struct {
	status        int
	code, message string
}

func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	action := r.Form.Get("Action")
	c.mu.Lock()
	result, refused := c.carryOut(action, r.Form)
	after := c.after
	c.mu.Unlock()
	after(action)

	answer := element(action+"Response", element(action+"Result", result))
	if refused != nil {
		w.WriteHeader(refused.status)
		answer = element("ErrorResponse", element("Error", text("Code", refused.code), text("Message", refused.message)))
	}
	fmt.Fprint(w, answer)
}

func (c *Cloud) carryOut(action string, form url.Values) (result string, _ *refusal) {
	target, user := form.Get("Targets.member.1.Id"), form.Get("UserName")
	switch action {
	case "RegisterTargets":
		c.targets[target] = true
	case "DeregisterTargets":
		delete(c.targets, target)
	case "DescribeTargetHealth":
		return element("TargetHealthDescriptions", c.health(target)), nil
	case "CreateUser":
		if c.users[user] {
			return "", &refusal{http.StatusConflict, "EntityAlreadyExists", "User with name " + user + " already exists."}
		}
		c.users[user] = true
		return describeUser(user), nil
	case "GetUser":
		if !c.users[user] {
			return "", &refusal{http.StatusNotFound, "NoSuchEntity", "The user with name " + user + " cannot be found."}
		}
		return describeUser(user), nil
	case "DeleteUser":
		delete(c.users, user)
	case "CreateAccessKey":
		c.keysMade++
		id := fmt.Sprintf("AKIA%016d", c.keysMade)
		c.keys[id] = true
		return element("AccessKey", describeKey(user, id), text("SecretAccessKey", "secret-of-"+id)), nil
	case "ListAccessKeys":
		var members []string
		for id := range c.keys {
			members = append(members, element("member", describeKey(user, id)))
		}
		return element("AccessKeyMetadata", members...), nil
	case "DeleteAccessKey":
		delete(c.keys, form.Get("AccessKeyId"))
	}
	return "", nil
}

func (c *Cloud) health(target string) string {
	if !c.targets[target] {
		return ""
	}
	return element("member", element("Target", text("Id", target), text("Port", "80")), element("TargetHealth", text("State", "healthy")))
}

func describeUser(name string) string {
	return element("User", text("UserName", name), text("Path", "/"), text("UserId", "AIDA-"+name), text("Arn", "arn:aws:iam::000000000000:user/"+name))
}

func describeKey(user, id string) string {
	return text("AccessKeyId", id) + text("UserName", user) + text("Status", "Active") + text("CreateDate", "2020-02-02T00:00:00Z")
}

func element(name string, children ...string) string {
	return "<" + name + ">" + strings.Join(children, "") + "</" + name + ">"
}

func text(name, value string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(value)) // a Builder can't fail
	return element(name, escaped.String())
}
