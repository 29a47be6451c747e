package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"strconv"
	"sync"

	"github.com/lockstep-sync/lockstep/api/internal/socketuser"
)

// localUser is the user of this host who has made a connection.
type localUser struct {
	uid     int
	unknown error // if set, why there is no uid
}

type localUserKey struct{}

// withLocalUser lets the requests of a connection find out its user, at the cost of one lookup for all of them.
func withLocalUser(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, localUserKey{}, sync.OnceValue(func() localUser {
		uid, err := socketuser.Lookup(conn)
		return localUser{uid: uid, unknown: err}
	}))
}

func localUserOf(ctx context.Context) localUser {
	if lookup, ok := ctx.Value(localUserKey{}).(func() localUser); ok {
		return lookup()
	}
	return localUser{unknown: errors.New("the request has no connection")}
}

func (u localUser) is(uid int) bool { return u.unknown == nil && u.uid == uid }

// trusted reports whether the user could run code as the daemon anyway.
func (u localUser) trusted() bool { return u.is(0) || u.is(os.Geteuid()) }

// describeUser names a user for the audit.
func (s *Server) describeUser(u localUser) string {
	if u.unknown != nil {
		return "an unknown user"
	}
	if name, cached := s.userNames.Load(u.uid); cached {
		return name.(string)
	}
	name := "user " + strconv.Itoa(u.uid)
	if account, err := user.LookupId(strconv.Itoa(u.uid)); err == nil {
		name = "user " + account.Username
	}
	s.userNames.Store(u.uid, name)
	return name
}

// adviceForUser tells a user who is not trusted what to do.
func (s *Server) adviceForUser(u localUser) string {
	caller := "this request is from " + s.describeUser(u)
	if u.unknown != nil {
		caller = fmt.Sprintf("the user behind this request can't be found (%v)", u.unknown)
	}
	return fmt.Sprintf("%s, and with no token only root and the daemon's own user get more than health, status and metrics. "+
		"Use sudo, or get a token: put a random secret into a file, name that in the daemon's api_token_file or in an api_token block, and reload. "+
		"Commands read the token from LOCKSTEP_TOKEN, and the dashboard asks for it", caller)
}
