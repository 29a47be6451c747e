package providerhost

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
)

// relay is what Terraform takes for one provider: a gRPC server that passes
// each call to the right process.
type relay struct {
	host      *Host
	address   string // of the provider
	processes *pool
	run       Run
	changes   *changesInFlight
	tally     *tally
	server    *grpc.Server
	serving   sync.WaitGroup

	listening sync.Mutex
	socket    string

	schemas atomic.Pointer[cutSchemas]
}

// cutSchemas are a provider's schemas, cut to the types in use.
type cutSchemas struct {
	inUse   words
	answers sync.Map // by method

	parsing sync.Once
	parsed  map[string]Schema
}

// ofType may be asked once Terraform has been given the schemas.
func (c *cutSchemas) ofType(resourceType string) Schema {
	c.parsing.Do(func() { c.parsed = schemasIn(c.answer()) })
	return c.parsed[resourceType]
}

// answer is the one in which Terraform was given the schemas.
func (c *cutSchemas) answer() []byte {
	stored, _ := c.answers.Load(methodSchema)
	answer, _ := stored.([]byte)
	return answer
}

func (h *Host) openRelay(ctx context.Context, prog program, run Run, config configuration, s *Session) (*relay, error) {
	address := prog.pkg.address
	processes, err := newPool(ctx, h, prog, run, config.configurations(address))
	if err != nil {
		return nil, err
	}
	r := &relay{host: h, address: address, processes: processes, run: run, changes: s.changes, tally: s.tally}
	r.schemas.Store(&cutSchemas{})
	r.server = grpc.NewServer(
		grpc.UnknownServiceHandler(r.serve), grpc.ForceServerCodec(rawCodec{}), grpc.StatsHandler(connectionTracker{}),
		grpc.MaxRecvMsgSize(math.MaxInt32), grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window),
		grpc.WaitForHandlers(true))
	if _, err := r.listen(); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// listen returns the relay's socket, and makes a new one if it is not there.
func (r *relay) listen() (string, error) {
	r.listening.Lock()
	defer r.listening.Unlock()
	dir, err := r.host.sockets.path()
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(r.socket); err == nil && filepath.Dir(r.socket) == dir {
		return r.socket, nil
	}
	socket := filepath.Join(dir, rand.Text())
	listener, err := net.Listen("unix", socket) //nolint:noctx // it does not block
	if err != nil {
		return "", err
	}
	r.socket = socket
	r.serving.Go(func() { _ = r.server.Serve(listener) }) // until close
	return socket, nil
}

func (r *relay) close() {
	r.processes.end() // or the server would wait for a call that is starting one
	r.server.Stop()
	r.serving.Wait()
	r.processes.close()
}

// serve handles every gRPC call.
func (r *relay) serve(_ any, stream grpc.ServerStream) error {
	ctx := stream.Context()
	path, _ := grpc.MethodFromServerStream(stream)
	switch {
	case path == "/plugin.GRPCController/Shutdown":
		return stream.SendMsg([]byte{}) // a process ends with its session
	case strings.HasPrefix(path, "/plugin."):
		<-ctx.Done() // go-plugin's own streams, on which nothing is to be said
		return nil
	}

	conn, m := ctx.Value(connectionKey{}).(*connection), parseMethod(path)
	if r.run.Mock {
		return r.serveMock(conn, m, stream)
	}
	if !m.unary {
		return r.pass(ctx, m, func(ctx context.Context) error {
			return r.forward(conn, m, nil, func(p *providerProcess) error { return pipe(ctx, p, m, stream) })
		})
	}
	return r.serveUnary(conn, m, stream)
}

// serveUnary handles a call that has one request and one answer, and gives the Watcher its part in that.
func (r *relay) serveUnary(conn *connection, m method, stream grpc.ServerStream) error {
	var request, answer []byte
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	do := func(ctx context.Context) (err error) {
		answer, err = r.answer(ctx, conn, m, request)
		return err
	}
	watcher := r.run.Watcher
	if watcher != nil && (m.name == methodRead || m.name == methodApply) {
		e, schemas := parseExchange(m, request), r.schemas.Load()
		e.Schema = func() Schema { return schemas.ofType(e.Type) }
		pass := watcher.Arrive(e)
		do = func(ctx context.Context) error {
			given, err := pass(ctx, func() (Answer, error) {
				message, err := r.answer(ctx, conn, m, request)
				answer := ParseAnswer(e.Action, message)
				answer.Stopped = r.changes.hurried.Err() != nil
				return answer, err
			})
			answer = given.Message
			return err
		}
	}
	if err := r.pass(stream.Context(), m, do); err != nil {
		return err
	}
	if watcher != nil && m.name == methodPlan && valueOf(request, fieldPrior) == nil && len(errorsIn(answer, fieldPlanDiagnostics)) == 0 {
		watcher.AwaitTurn(r.changes.closed, string(fieldOf(request, fieldTypeName).bytes))
	}
	return stream.SendMsg(answer)
}

// pass is the one place through which each call to a provider goes. It admits
// the call, gives it its context, and counts it. Terraform sees a unary call's
// answer only after pass has returned.
func (r *relay) pass(ctx context.Context, m method, do func(context.Context) error) error {
	call := Call{Provider: r.address, Method: m.name, Effect: m.effect}
	asked := time.Now()
	end, err := r.admit(ctx, call)
	if err != nil {
		return status.Errorf(codes.Aborted, "%s: %v", recovery.NotSent, err)
	}
	defer end()
	count := r.tally.begin(call, time.Since(asked))
	defer count()
	if m.name == methodApply {
		ctx = r.changes.calls // so that it outlives Terraform
	}
	return do(ctx)
}

// admit waits for a call's turn, and gives up on a change once the run is interrupted.
func (r *relay) admit(ctx context.Context, call Call) (end func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if call.Effect == Changes {
		defer context.AfterFunc(r.changes.closed, cancel)()
	}
	release := func() {}
	if r.run.Limit != nil && call.Effect != NoEffect {
		if release, err = r.run.Limit(ctx, call); err != nil {
			return nil, err
		}
	}
	if call.Effect != Changes {
		return release, nil
	}
	endChange, err := r.changes.begin()
	if err != nil {
		release()
		return nil, err
	}
	return func() {
		release()
		endChange()
	}, nil
}

// answer answers a unary call, from what is kept or else from a process.
func (r *relay) answer(ctx context.Context, conn *connection, m method, request []byte) ([]byte, error) {
	ask := func() (answer []byte, err error) {
		err = r.forward(conn, m, request, func(p *providerProcess) (err error) {
			answer, err = p.invoke(ctx, m.path, request)
			return err
		})
		return answer, err
	}
	switch m.name {
	case methodSchema:
		return r.schema(providerSchema, ask)
	case methodIdentities:
		return r.schema(identitySchemas, ask)
	case methodCheck:
		return r.check(request, ask)
	case methodStop:
		r.changes.interrupt()
		r.changes.await(r.changes.hurried) // a provider that is told to stop drops what it is doing
		bound := conn.binding.Load()
		if bound == nil {
			return nil, nil // it has no process of its own, and nothing under way on a device
		}
		bound.retired.Store(true) // some providers stay stopped
	}
	return ask()
}

func (r *relay) schema(layout schemaLayout, ask func() ([]byte, error)) ([]byte, error) {
	schemas := r.schemas.Load()
	if cut, ok := schemas.answers.Load(layout.method); ok {
		return cut.([]byte), nil
	}
	answer, ok := r.host.cache.loadSchema(r.processes.first, layout)
	if !ok {
		var err error
		if answer, err = ask(); err != nil {
			return nil, err
		}
		r.host.cache.storeSchema(r.processes.first, layout, answer)
	}
	answer = layout.cut(answer, schemas.inUse)
	schemas.answers.Store(layout.method, answer)
	return answer, nil
}

func (r *relay) check(request []byte, ask func() ([]byte, error)) ([]byte, error) {
	key, ok := checkKey(r.processes.first, request)
	if !ok {
		return ask()
	}
	if answer, ok := r.host.cache.loadCheck(key, r.processes.first.protocol, request); ok {
		return answer, nil
	}
	begun := time.Now()
	answer, err := ask()
	if err == nil && time.Since(begun) >= slowCheck {
		r.host.cache.storeCheck(key, answer)
	}
	return answer, err
}

// forward makes a call on the process that it belongs to. A process's error goes
// to Terraform as it is, so that Terraform says what it would without the host.
func (r *relay) forward(conn *connection, m method, request []byte, call func(*providerProcess) error) error {
	p, err := r.processes.route(conn, m, request)
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "starting the provider %s: %v", r.address, err)
	}
	err = call(p)
	if status.Code(err) == codes.Unavailable {
		// It has most likely crashed. Have its last words before Terraform gives up.
		select {
		case <-p.runner.exited:
		case <-time.After(2 * pipeDelay):
		}
	}
	return err
}

// pipe relays a call in which either side may send any number of messages.
func pipe(ctx context.Context, p *providerProcess, m method, terraform grpc.ServerStream) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	provider, err := p.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, m.path, grpc.ForceCodec(rawCodec{}))
	if err != nil {
		return err
	}
	go func() { // until the call is over, at the latest
		if err := copyMessages(provider, terraform); err == nil {
			_ = provider.CloseSend()
		}
	}()
	return copyMessages(terraform, provider)
}

type messageStream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

func copyMessages(to, from messageStream) error {
	for {
		var message []byte
		if err := from.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := to.SendMsg(message); err != nil {
			return err
		}
	}
}

type connectionKey struct{}

// connectionTracker puts a connection into the context of each of its calls.
type connectionTracker struct{}

func (connectionTracker) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, connectionKey{}, &connection{})
}

func (connectionTracker) HandleConn(ctx context.Context, event stats.ConnStats) {
	if _, ended := event.(*stats.ConnEnd); ended {
		ctx.Value(connectionKey{}).(*connection).closed.Store(true)
	}
}

func (connectionTracker) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }
func (connectionTracker) HandleRPC(context.Context, stats.RPCStats)                       {}
