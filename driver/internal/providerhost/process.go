package providerhost

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"

	"github.com/lockstep-sync/lockstep/internal/process"
)

const (
	// The handshake that every Terraform provider expects. It is no secret.
	cookieKey   = "TF_PLUGIN_MAGIC_COOKIE"
	cookieValue = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"

	// shutdownLimit bounds a polite end. Like Terraform, go-plugin allows two
	// seconds after its request, but would wait for ever to make it.
	shutdownLimit = 5 * time.Second
	// window is gRPC's for flow control. A fixed one spares a ping for each call.
	window = 4 << 20
)

// providerProcess is a running provider.
type providerProcess struct {
	program  program
	protocol int
	output   *output
	runner   *groupRunner
	client   *plugin.Client
	conn     *grpc.ClientConn
	tempDir  string
}

// start starts a program, and makes it ready for any call. ctx bounds only that.
func (h *Host) start(ctx context.Context, prog program) (*providerProcess, error) {
	sockets, err := h.sockets.path()
	if err != nil {
		return nil, fmt.Errorf("making a folder for its socket: %w", err)
	}
	group, err := process.NewGroup(nil)
	if err != nil {
		return nil, fmt.Errorf("starting its watchdog: %w", err)
	}
	defer context.AfterFunc(ctx, group.Kill)()

	p := &providerProcess{program: prog, output: newOutput(prog)}
	cmd := exec.Command(prog.files.executable) //nolint:noctx // it outlives ctx
	cmd.Dir, cmd.Stderr = prog.folder.Dir, p.output.stream()
	p.runner = &groupRunner{cmd: cmd, group: group, exited: make(chan struct{})}
	p.client = plugin.NewClient(p.clientConfig(sockets))

	client, err := p.client.Client()
	if err == nil {
		err = client.Ping() // Client succeeds without a connection, and once there is one, the socket's file may go
	}
	if err == nil {
		p.conn, p.protocol = client.(*plugin.GRPCClient).Conn, p.client.NegotiatedVersion()
		err = h.cache.prime(ctx, p)
	}
	if err != nil {
		group.Kill()
		p.stop()
		reason, _, _ := strings.Cut(err.Error(), "\n") // go-plugin goes on to advise the provider's author
		return nil, fmt.Errorf("it did not start: %s", strings.TrimSpace(reason+"\n"+p.output.firstWords()))
	}
	return p, nil
}

func (p *providerProcess) clientConfig(sockets string) *plugin.ClientConfig {
	protocols := map[int]plugin.PluginSet{}
	for _, protocol := range p.program.folder.protocols() {
		protocols[protocol] = plugin.PluginSet{}
	}
	return &plugin.ClientConfig{
		HandshakeConfig:  plugin.HandshakeConfig{MagicCookieKey: cookieKey, MagicCookieValue: cookieValue},
		VersionedPlugins: protocols,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		SkipHostEnv:      true,
		AutoMTLS:         !knowsSocketDir(p.program.files.executable), // its socket then lies where others can reach it
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: sockets},
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       p.output.stream(),
		SyncStderr:       p.output.stream(),
		GRPCDialOptions:  []grpc.DialOption{grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window)},
		RunnerFunc: func(_ hclog.Logger, handshake *exec.Cmd, tempDir string) (runner.Runner, error) {
			p.tempDir = tempDir
			p.runner.cmd.Env = append(providerEnv(p.program), handshake.Env...)
			return p.runner, nil
		},
	}
}

// providerEnv is the run's environment, with the least changes that hosting needs.
func providerEnv(prog program) []string {
	env := prog.folder.environment("PLUGIN_CLIENT_CERT")
	if requestedLogLevel(prog.folder) == hclog.NoLevel && prog.folder.getenv("TF_LOG_SDK") == "" {
		// The SDK would trace each call in dozens of lines, only for them to be dropped.
		env = append(env, "TF_LOG_SDK=off")
	}
	return env
}

func (p *providerProcess) answerKey(parts ...string) string {
	return p.program.answerKey(p.protocol, parts...)
}

func (p *providerProcess) invoke(ctx context.Context, path string, request []byte) (answer []byte, err error) {
	err = p.conn.Invoke(ctx, path, request, &answer, grpc.ForceCodec(rawCodec{}))
	return answer, err
}

func (p *providerProcess) hasExited() bool {
	select {
	case <-p.runner.exited:
		return true
	default:
		return false
	}
}

func (p *providerProcess) kill() { _ = p.runner.Kill(context.Background()) }

// stop asks the provider to shut down, since some log out or commit then, and
// kills it if it does not. It returns when nothing of the process is left.
func (p *providerProcess) stop() {
	limit := time.AfterFunc(shutdownLimit, p.runner.group.Kill)
	defer limit.Stop()
	p.client.Kill()
	p.runner.group.Kill()
	p.output.flush()
	_ = os.RemoveAll(p.tempDir)
}
