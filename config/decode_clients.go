package config

import (
	"cmp"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
)

const defaultKVPath = "consul-terraform-sync/"

func (c *Consul) decode(b *block) {
	*c = Consul{
		Address:      cmp.Or(os.Getenv("CONSUL_HTTP_ADDR"), "localhost:8500"),
		Token:        cmp.Or(os.Getenv("CONSUL_TOKEN"), os.Getenv("CONSUL_HTTP_TOKEN")),
		KVPath:       defaultKVPath,
		Partition:    os.Getenv("CONSUL_PARTITION"),
		TLS:          tlsFromEnv("CONSUL"),
		Registration: Registration{Enabled: true, ServiceName: "consul-terraform-sync", CheckEnabled: true},
	}
	if verify, err := strconv.ParseBool(os.Getenv("CONSUL_HTTP_SSL_VERIFY")); err == nil {
		c.TLS.Verify = verify
	}
	if auth := os.Getenv("CONSUL_HTTP_AUTH"); auth != "" {
		c.Auth.Enabled = true
		c.Auth.Username, c.Auth.Password, _ = strings.Cut(auth, ":")
	}

	b.text("address", &c.Address)
	if strings.HasPrefix(c.Address, "http://") {
		c.TLS.Enabled = false // whatever certificates the environment names
	}
	if on, err := strconv.ParseBool(os.Getenv("CONSUL_HTTP_SSL")); err == nil {
		c.TLS.Enabled = on
	}
	if !b.text("token", &c.Token) {
		c.TokenFile = os.Getenv("CONSUL_HTTP_TOKEN_FILE")
	}
	b.text("token_file", &c.TokenFile)
	if path, set := b.literal("kv_path"); set {
		c.KVPath = path // an empty one keeps Lockstep's own keys at the top; see statePaths
	}
	b.text("partition", &c.Partition)
	b.text("kv_namespace", &c.KVNamespace)
	b.child("auth", func(b *block) {
		b.enabled(&c.Auth.Enabled)
		b.text("username", &c.Auth.Username)
		b.text("password", &c.Auth.Password)
	})
	c.TLS.Enabled = c.TLS.Enabled || strings.HasPrefix(c.Address, "https://")
	b.child("tls", c.TLS.decode)
	b.child("transport", c.Transport.decode)
	b.child("service_registration", func(b *block) {
		r := &c.Registration
		b.boolean("enabled", &r.Enabled)
		b.text("service_name", &r.ServiceName)
		b.text("address", &r.Address)
		b.text("namespace", &r.Namespace)
		b.child("default_check", func(b *block) {
			b.boolean("enabled", &r.CheckEnabled)
			b.text("address", &r.CheckAddress)
		})
	})
}

func (v *Vault) decode(b *block) {
	*v = Vault{
		Address:    os.Getenv("VAULT_ADDR"),
		Namespace:  os.Getenv("VAULT_NAMESPACE"),
		Token:      os.Getenv("VAULT_TOKEN"),
		RenewToken: true,
		TLS:        tlsFromEnv("VAULT"),
	}
	if skip, _ := strconv.ParseBool(os.Getenv("VAULT_SKIP_VERIFY")); skip {
		v.TLS.Verify = false
	}
	v.UnwrapToken, _ = strconv.ParseBool(os.Getenv("VAULT_UNWRAP_TOKEN"))

	b.text("address", &v.Address)
	v.Enabled = v.Address != ""
	b.boolean("enabled", &v.Enabled)
	b.text("namespace", &v.Namespace)
	b.text("token", &v.Token)
	b.boolean("unwrap_token", &v.UnwrapToken)
	if b.text("vault_agent_token_file", &v.AgentTokenFile) {
		v.RenewToken = v.UnwrapToken // the agent renews a token, but not one that it has wrapped
	}
	b.boolean("renew_token", &v.RenewToken)
	b.child("tls", v.TLS.decode)
	b.child("transport", v.Transport.decode)
}

func tlsFromEnv(prefix string) ClientTLS {
	t := ClientTLS{
		CACert:     os.Getenv(prefix + "_CACERT"),
		CAPath:     os.Getenv(prefix + "_CAPATH"),
		Cert:       os.Getenv(prefix + "_CLIENT_CERT"),
		Key:        os.Getenv(prefix + "_CLIENT_KEY"),
		ServerName: os.Getenv(prefix + "_TLS_SERVER_NAME"),
	}
	t.Enabled = t != ClientTLS{}
	t.Verify = true
	return t
}

func (t *ClientTLS) decode(b *block) {
	b.enabled(&t.Enabled)
	b.boolean("verify", &t.Verify)
	b.text("ca_cert", &t.CACert)
	b.text("ca_path", &t.CAPath)
	b.text("cert", &t.Cert)
	b.text("key", &t.Key)
	b.text("server_name", &t.ServerName)
	t.Key = cmp.Or(t.Key, t.Cert) // one file may hold both
	// Terraform runs in another folder, and needs these too.
	for _, path := range []*string{&t.CACert, &t.CAPath, &t.Cert, &t.Key} {
		if *path != "" {
			*path = absolute(*path)
		}
	}
}

func (t *Transport) decode(b *block) {
	*t = Transport{
		DialKeepAlive:       30 * time.Second,
		DialTimeout:         30 * time.Second,
		IdleConnTimeout:     5 * time.Second,
		MaxIdleConnsPerHost: 100,
		TLSHandshakeTimeout: 10 * time.Second,
	}
	b.duration("dial_keep_alive", &t.DialKeepAlive, 0)
	b.duration("dial_timeout", &t.DialTimeout, 0)
	b.boolean("disable_keep_alives", &t.DisableKeepAlives)
	b.duration("idle_conn_timeout", &t.IdleConnTimeout, 0)
	b.integer("max_idle_conns", &t.MaxIdleConns, 0, math.MaxInt32)
	b.integer("max_idle_conns_per_host", &t.MaxIdleConnsPerHost, 0, math.MaxInt32)
	b.duration("tls_handshake_timeout", &t.TLSHandshakeTimeout, 0)
}
