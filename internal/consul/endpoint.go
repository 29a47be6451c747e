package consul

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// endpoint is where the agent listens.
type endpoint struct {
	scheme string // http, https or unix
	place  string // host:port with any path prefix, or the socket's file
}

func parseEndpoint(address string, tlsEnabled bool) (endpoint, error) {
	scheme, place, found := strings.Cut(address, "://")
	if !found {
		scheme, place = "http", address
	}
	switch scheme {
	case "unix":
		if place == "" {
			return endpoint{}, errors.New("consul.address names no socket after unix://")
		}
		return endpoint{scheme, place}, nil
	case "http", "https":
	default:
		return endpoint{}, fmt.Errorf("consul.address has the scheme %q; use http, https or unix", scheme)
	}
	if strings.Contains(place, "@") {
		return endpoint{}, errors.New("consul.address holds a user name; put it in the consul.auth block")
	}
	if parsed, err := url.Parse("http://" + place); err != nil || parsed.Host == "" {
		return endpoint{}, fmt.Errorf("consul.address %q is neither host:port nor a URL", address)
	}
	if tlsEnabled {
		scheme = "https"
	}
	return endpoint{scheme, strings.TrimRight(place, "/")}, nil
}

func (e endpoint) String() string { return e.scheme + "://" + e.place }
