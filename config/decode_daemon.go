package config

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

func (s *Syslog) decode(b *block) {
	s.Facility, s.Name = "LOCAL0", "lockstep"
	b.enabled(&s.Enabled)
	b.choice("facility", &s.Facility, "LOCAL0", "LOCAL1", "LOCAL2", "LOCAL3", "LOCAL4", "LOCAL5", "LOCAL6", "LOCAL7",
		"KERN", "USER", "MAIL", "DAEMON", "AUTH", "SYSLOG", "LPR", "NEWS", "UUCP", "CRON", "AUTHPRIV", "FTP")
	b.text("name", &s.Name)
}

func (t *ServerTLS) decode(b *block) {
	b.enabled(&t.Enabled)
	b.text("cert", &t.Cert)
	b.text("key", &t.Key)
	b.boolean("verify_incoming", &t.VerifyIncoming)
	b.text("ca_cert", &t.CACert)
	b.text("ca_path", &t.CAPath)
	if t.Enabled && t.Cert == "" {
		b.errorf(b.at, "tls needs cert")
	}
	t.Key = cmp.Or(t.Key, t.Cert) // one file may hold both
	if t.Enabled && t.VerifyIncoming && t.CACert == "" && t.CAPath == "" {
		b.errorf(b.where("verify_incoming"), "verify_incoming needs ca_cert or ca_path: any public authority's certificate would pass otherwise")
	}
}

func (c *Config) decodeAPITokens(top *block) {
	top.eachLabelled("api_token", nil, func(name string, b *block) {
		token := APIToken{Name: name}
		b.required("file", &token.File)
		b.required("role", &token.Role)
		b.choice("role", &token.Role, "read", "operate", "admin")
		b.labels(&token.Labels)
		switch {
		case b.has("labels") && token.Role == "admin":
			b.errorf(b.where("labels"), "an admin can run any code, so labels would not confine it; give the token the role operate or read")
		case b.has("labels") && len(token.Labels) == 0:
			b.errorf(b.where("labels"), "with no label the token would be for every task; name one, or leave labels out")
		case !labelName.MatchString(name):
			b.errorf(b.at, "a token's name holds letters, digits, '_', '.', '/' and '-'; %q does not", name)
		case slices.ContainsFunc(c.APITokens, func(other APIToken) bool { return other.Name == name }):
			b.errorf(b.at, "there is already an api_token %q", name)
		}
		c.APITokens = append(c.APITokens, token)
	})
}

func (c *Config) decodeNotify(b *block) {
	events := []string{"failed", "recovered", "held", "drifted", "restored"}
	b.eachLabelled("notify", []string{"webhook", "slack"}, func(kind string, b *block) {
		n := Notify{Kind: kind, Events: events}
		b.required("url", &n.URL)
		if u, err := url.Parse(n.URL); n.URL != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
			b.errorf(b.where("url"), "url must start with http:// or https://")
		}
		b.list("events", &n.Events)
		for _, event := range n.Events {
			if !slices.Contains(events, event) {
				b.errorf(b.where("events"), "the event %q is not one of %s%s", event, strings.Join(events, ", "), suggest(event, events))
			}
		}
		c.Notify = append(c.Notify, n)
		c.secrets = append(c.secrets, n.URL)
	})
}

var clusterName = regexp.MustCompile(`^[\w-][\w.-]*$`)

func (c *Config) decodeHighAvailability(b *block) {
	if !b.has("high_availability") {
		return
	}
	ha := &HighAvailability{ParentPath: c.Consul.OwnPath(), Namespace: c.Consul.KVNamespace, SessionTTL: 15 * time.Second}
	b.child("high_availability", func(b *block) {
		b.child("cluster", func(b *block) {
			b.required("name", &ha.ClusterName)
			if ha.ClusterName != "" && !clusterName.MatchString(ha.ClusterName) {
				b.errorf(b.where("name"), "a cluster's name holds letters, digits, '.', '_' and '-'")
			}
			b.eachLabelled("storage", []string{"consul"}, func(_ string, b *block) {
				b.text("parent_path", &ha.ParentPath)
				b.text("namespace", &ha.Namespace)
				b.sessionTTL(&ha.SessionTTL)
			})
		})
		b.child("instance", func(b *block) { b.text("address", &ha.Address) })
		if c.Driver.Backend.Type == "local" {
			b.errorf(b.at, "a cluster can't use the local backend: each member would have a state of its own")
		}
		if c.ServesOnlyStatus() {
			b.errorf(b.at, "members that are not on loopback need a shared api_token_file or api_token, or tls.verify_incoming")
		}
		if !c.OnLoopback() && ha.Address == "" {
			b.errorf(b.at, "instance.address must say where the other members reach this one")
		}
	})
	ha.ParentPath = strings.Trim(ha.ParentPath, "/")
	c.HighAvailability = ha
}
