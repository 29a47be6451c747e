// Package registration keeps the daemon registered as a service with its Consul agent.
package registration

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	checkEvery        = 10 * time.Second
	requestTimeout    = 3 * time.Second
	deregisterTimeout = 5 * time.Second
)

// Run registers the daemon, again whenever the agent has forgotten it, and
// deregisters it when ctx ends. A failure is only a warning.
func Run(ctx context.Context, client *consul.Client, cfg *config.Config, id string, port int, log hclog.Logger) {
	if !cfg.Consul.Registration.Enabled {
		return
	}
	service := describe(cfg, id, port)
	if service.Check != nil {
		if problem := whyUnreachable(service.Check.HTTP, client.Address(), cfg); problem != "" {
			log.Warn("the registered health check will not pass: "+problem, "check", service.Check.HTTP, "bind_address", cfg.BindAddress,
				"advice", "set bind_address, or service_registration.default_check.address")
		}
	}

	registered, warned := false, false
	for ctx.Err() == nil {
		err := ensure(ctx, client, service, registered)
		if err == nil {
			registered, warned = true, false
			wait.Sleep(ctx, checkEvery)
			continue
		}
		if !warned && ctx.Err() == nil {
			warned = true
			log.Warn("the daemon could not register in Consul", "error", err, "advice", err.Advice)
		}
		wait.Sleep(ctx, requestTimeout)
	}

	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), deregisterTimeout)
	defer cancel()
	if err := deregister(leaving, client, service); err != nil && registered {
		log.Warn("the daemon could not deregister from Consul", "error", err)
	}
}

// ensure registers the daemon unless some agent has it: that would reset its check to
// critical. Behind a balancer, each request may reach another agent.
func ensure(ctx context.Context, client *consul.Client, service *api.AgentServiceRegistration, registered bool) *failure.Error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	if registered && isRegistered(ctx, client, service) {
		return nil
	}
	if len(nodesWith(ctx, client, service)) > 0 { // left by a daemon that was killed, or on an agent that has died
		_ = deregister(ctx, client, service) // what stays is removed once its check has been critical for long
	}
	err := client.Agent().ServiceRegisterOpts(service, api.ServiceRegisterOpts{}.WithContext(ctx))
	return consul.Explain(err, "registering the service", consul.Rule("service", service.Name, "write"))
}

// isRegistered is also true if that can't be told.
func isRegistered(ctx context.Context, client *consul.Client, service *api.AgentServiceRegistration) bool {
	_, _, err := client.Agent().Service(service.ID, options(ctx, service))
	if answer, ok := errors.AsType[api.StatusError](err); !ok || answer.Code != http.StatusNotFound {
		return true
	}
	// An agent that has forgotten the daemon soon takes it out of the catalog too.
	return slices.ContainsFunc(nodesWith(ctx, client, service), func(entry *api.ServiceEntry) bool {
		return !slices.ContainsFunc(entry.Checks, func(check *api.HealthCheck) bool {
			return check.CheckID == "serfHealth" && check.Status == api.HealthCritical
		})
	})
}

// nodesWith returns the daemon's entries in the catalog, as far as they can be read.
func nodesWith(ctx context.Context, client *consul.Client, service *api.AgentServiceRegistration) []*api.ServiceEntry {
	entries, _, _ := client.Health().Service(service.Name, "", false, options(ctx, service))
	return slices.DeleteFunc(entries, func(entry *api.ServiceEntry) bool { return entry.Service.ID != service.ID })
}

// deregister removes the daemon from every agent that has it.
func deregister(ctx context.Context, client *consul.Client, service *api.AgentServiceRegistration) error {
	entries := nodesWith(ctx, client, service)
	err := client.Agent().ServiceDeregisterOpts(service.ID, options(ctx, service))
	if err == nil && len(entries) <= 1 && len(nodesWith(ctx, client, service)) == 0 {
		return nil
	}
	consul.Sample(ctx, func(o *api.QueryOptions) (struct{}, error) {
		return struct{}{}, client.Agent().ServiceDeregisterOpts(service.ID, options(o.Context(), service))
	})
	// An agent that can't be reached puts its entry back, unless it is dead or has lost it.
	for _, entry := range nodesWith(ctx, client, service) {
		left := &api.CatalogDeregistration{Node: entry.Node.Node, ServiceID: service.ID, Namespace: service.Namespace}
		if _, err := client.Catalog().Deregister(left, new(api.WriteOptions).WithContext(ctx)); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func options(ctx context.Context, service *api.AgentServiceRegistration) *api.QueryOptions {
	return (&api.QueryOptions{Namespace: service.Namespace}).WithContext(ctx)
}

func describe(cfg *config.Config, id string, port int) *api.AgentServiceRegistration {
	settings := cfg.Consul.Registration
	service := &api.AgentServiceRegistration{
		ID: id, Name: settings.ServiceName, Tags: []string{"cts"}, Address: settings.Address, Port: port, Namespace: settings.Namespace,
	}
	if !settings.CheckEnabled {
		return service
	}
	host := cfg.BindAddress
	if net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	base := cfg.APIURL(cmp.Or(settings.CheckAddress, net.JoinHostPort(cmp.Or(settings.Address, host), strconv.Itoa(port))))
	service.Check = &api.AgentServiceCheck{
		CheckID: id + "-health", Name: "CTS Health Status", Notes: "Lockstep's /v1/health",
		HTTP: strings.TrimSuffix(strings.TrimRight(base, "/"), "/v1/health") + "/v1/health", Method: "GET", TLSSkipVerify: true,
		Interval: "10s", Timeout: "2s", Status: api.HealthCritical, DeregisterCriticalServiceAfter: "30m",
	}
	return service
}

// whyUnreachable says why the agent can't get from the check's URL to the API, or "".
func whyUnreachable(check, agent string, cfg *config.Config) string {
	local := func(address string) bool {
		u, err := url.Parse(address)
		return err == nil && (u.Scheme == "unix" || config.IsLoopback(u.Hostname()))
	}
	switch {
	case cfg.OnLoopback() && !local(check):
		return "the API listens only on loopback"
	case local(check) && !local(agent):
		return "it names loopback, and the agent may be on another host"
	case local(check) && !cfg.OnLoopback() && !net.ParseIP(cfg.BindAddress).IsUnspecified():
		return "it names loopback, where the API does not listen"
	}
	return ""
}
