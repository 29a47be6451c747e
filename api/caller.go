package api

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/cluster"
)

const (
	// byHeader names the person behind a request, on their own word.
	byHeader = "X-Lockstep-By"
	// forwardedHeader marks a request from another member, and names its first caller. proofHeader shows that it is one.
	forwardedHeader, proofHeader = "X-Lockstep-Forwarded", "X-Lockstep-Proof"
	// statusOnlyHeader says that the first caller gets only the status. It takes rights away, so it needs no proof.
	statusOnlyHeader = "X-Lockstep-Status-Only"
	// stepHeader marks a request that a member makes as a step of another, which it has put on record.
	stepHeader = "X-Lockstep-Step"
	maxCaller  = 200
)

// identify notes what a request's caller may do, and who it is. Only a member is believed about somebody else.
func (s *Server) identify(c *call) {
	header, security := c.Request.Header, s.security.Load()
	t := security.tokenOf(c.Request)
	c.role, c.team = t.role, t.team
	var sender cluster.Peer
	if s.Cluster != nil && c.forwarded() && c.role != noRole {
		sender, c.fromMember = s.Cluster.Sender(c.Context(), header.Get(proofHeader))
	}

	var known []string
	switch {
	case security.cfg.Authenticates():
		known = credentialsOf(c.Request, t)
	case security.cfg.OnLoopback():
		user := localUserOf(c.Context())
		known = []string{s.describeUser(user)}
		// A proof is not enough: whoever takes the port of a member that has stopped is sent the others'.
		c.fromMember = c.fromMember && (user.trusted() || sender.UID != nil && user.is(*sender.UID))
		if !user.trusted() && !c.fromMember {
			c.limitToStatus(s.adviceForUser(user))
		}
	default:
		c.limitToStatus("beyond loopback, only health, status and metrics are served unless api_token_file, api_token or tls.verify_incoming is set")
	}
	if header.Get(statusOnlyHeader) != "" {
		c.limitToStatus("the member that was called first serves this caller only health, status and metrics")
	}

	if c.fromMember {
		c.caller = header.Get(forwardedHeader) + " through " + sender.ID
	} else {
		c.caller = describeCaller(c.Request, known)
	}
}

func (c *call) limitToStatus(why string) { c.role, c.statusOnly = min(c.role, reader), why }

// credentialsOf names the token and the certificate that a request has been checked to have.
func credentialsOf(r *http.Request, t token) (known []string) {
	if t.name != "" {
		known = append(known, "token "+t.name)
	}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		known = append(known, cmp.Or(r.TLS.PeerCertificates[0].Subject.CommonName, "a certificate"))
	}
	return known
}

// describeCaller gives the name that a caller claims, and then in brackets what is known.
func describeCaller(r *http.Request, known []string) string {
	checked := hostOf(r.RemoteAddr)
	if len(known) > 0 {
		checked = strings.Join(known, ", ") + " at " + checked
	}
	claimed := cmp.Or(r.Header.Get(forwardedHeader), r.Header.Get(byHeader))
	if claimed == "" {
		return checked
	}
	return withoutBrackets.Replace(strings.ToValidUTF8(claimed[:min(len(claimed), maxCaller)], "")) + " (" + checked + ")"
}

// withoutBrackets keeps a claim from passing for what is known.
var withoutBrackets = strings.NewReplacer("(", "", ")", "")

// forwarding is the header of a request that is made of another member for a caller.
func (s *Server) forwarding(c *call) http.Header {
	header := http.Header{forwardedHeader: {c.caller}, proofHeader: {s.Cluster.Proof()}, "Authorization": c.Request.Header["Authorization"]}
	if c.statusOnly != "" {
		header.Set(statusOnlyHeader, "true")
	}
	return header
}
