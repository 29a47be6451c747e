package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/posener/complete"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
)

// clientFlags say how to reach a daemon.
type clientFlags struct {
	address, caCert, caPath, cert, key string
	port                               int
	verify                             bool
}

func addClientFlags(flags *flag.FlagSet) *clientFlags {
	c := &clientFlags{}
	flags.StringVar(&c.address, "http-addr", cmp.Or(os.Getenv("CTS_ADDRESS"), "http://localhost:8558"),
		"The daemon's `URL`. Also CTS_ADDRESS. A bearer token is read from LOCKSTEP_TOKEN.")
	flags.IntVar(&c.port, "port", 0, "The daemon's `PORT`, in place of the one in -http-addr.")
	flags.StringVar(&c.caCert, "ca-cert", os.Getenv("CTS_CACERT"), "Trust the authority in this `FILE`. Also CTS_CACERT.")
	flags.StringVar(&c.caPath, "ca-path", os.Getenv("CTS_CAPATH"), "Trust the authorities in this `DIR`. Also CTS_CAPATH.")
	flags.StringVar(&c.cert, "client-cert", os.Getenv("CTS_CLIENT_CERT"), "Present the certificate in this `FILE`. Also CTS_CLIENT_CERT.")
	flags.StringVar(&c.key, "client-key", os.Getenv("CTS_CLIENT_KEY"), "That certificate's key `FILE`. Also CTS_CLIENT_KEY.")
	verify, err := strconv.ParseBool(os.Getenv("CTS_SSL_VERIFY"))
	flags.BoolVar(&c.verify, "ssl-verify", verify || err != nil, "Verify the daemon's certificate. Also CTS_SSL_VERIFY.")
	return c
}

func (c *clientFlags) client() (*api.Client, error) {
	address := c.address
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	target, err := url.Parse(address)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, fmt.Errorf("-http-addr %q is not an http or https URL", c.address)
	}
	if c.port != 0 {
		target.Host = net.JoinHostPort(target.Hostname(), strconv.Itoa(c.port))
	}

	secure := &tls.Config{InsecureSkipVerify: !c.verify} //nolint:gosec // the operator's choice
	if secure.RootCAs, err = config.LoadAuthorities(c.caCert, c.caPath); err != nil {
		return nil, err
	}
	if c.cert == "" && c.key != "" {
		return nil, errors.New("-client-key needs -client-cert")
	}
	if c.cert != "" {
		certificate, err := config.LoadKeyPair(c.cert, cmp.Or(c.key, c.cert))
		if err != nil {
			return nil, fmt.Errorf("-client-cert: %w", err)
		}
		secure.Certificates = []tls.Certificate{certificate}
	}

	by, _ := os.Hostname()
	if current, err := user.Current(); err == nil {
		by = cmp.Or(os.Getenv("SUDO_USER"), current.Username) + "@" + by
	}
	return api.NewClient(target.String(), strings.TrimSpace(os.Getenv("LOCKSTEP_TOKEN")), by, secure), nil
}

// withClient completes a command that talks to a daemon: it adds the flags for
// that, and has the shell complete a NAME from the daemon's tasks.
func withClient(flags *flag.FlagSet, cmd command, run func(ctx context.Context, client *api.Client, args []string) error) command {
	c := addClientFlags(flags)
	cmd.run = func(ctx context.Context, args []string) error {
		client, err := c.client()
		if err != nil {
			return exitWith(exitBadFlag, err)
		}
		return run(ctx, client, args)
	}
	if strings.HasPrefix(strings.TrimPrefix(cmd.args, "["), "NAME") {
		cmd.complete = complete.PredictFunc(func(complete.Args) []string {
			client, err := c.client()
			if err != nil {
				return nil
			}
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			statuses, _ := client.Statuses(ctx) // with no daemon there is nothing to offer
			return slices.Sorted(maps.Keys(statuses))
		})
	}
	return cmd
}

// withAuditedClient is withClient for a command that changes something. It adds -comment.
func withAuditedClient(flags *flag.FlagSet, cmd command, run func(ctx context.Context, client *api.Client, args []string) error) command {
	comment := flags.String("comment", "", "Keep this `TEXT` in the audit.")
	return withClient(flags, cmd, func(ctx context.Context, client *api.Client, args []string) error {
		client.Comment = *comment
		return run(ctx, client, args)
	})
}
