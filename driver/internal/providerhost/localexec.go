package providerhost

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/vmihailenco/msgpack/v5"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Terraform's own local-exec hands ReattachVariable on, and a Terraform that it ran would
// use this run's providers. Terraform prefers a plugin of that name to its own, so a session
// links the running program into the data folder as one, which runs commands without that.
const (
	localExecName = "terraform-provisioner-local-exec"
	// plainVariable has, as a JSON list, the entries that a plain run has for the pluginVariables.
	plainVariable = "LOCKSTEP_PLAIN_ENV"
	// errorContext is how much of a command's output is repeated in its error.
	errorContext = 8 << 10
)

// pluginVariables are those that a session or Terraform sets for the sake of plugins.
var pluginVariables = []string{
	ReattachVariable, plainVariable, cookieKey, "TF_DATA_DIR", "TF_DISABLE_PLUGIN_TLS",
	"PLUGIN_CLIENT_CERT", "PLUGIN_MAX_PORT", "PLUGIN_MIN_PORT", "PLUGIN_PROTOCOL_VERSIONS", "PLUGIN_UNIX_SOCKET_DIR",
}

func isPluginVariable(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return slices.Contains(pluginVariables, name)
}

// localExecObstacle says why Terraform would not find the plugin.
func (f Folder) localExecObstacle() error {
	if _, err := os.Stat(f.dataPath("plugin_path")); err == nil {
		return errors.New("the module has a local-exec provisioner, and init was given -plugin-dir")
	}
	self, err := os.Executable()
	if err == nil {
		_, err = os.Stat(self)
	}
	return err
}

// linkLocalExec puts the plugin into a data folder. It returns its path, and the entry that it needs in the environment.
func (f Folder) linkLocalExec(dataDir string) (link, entry string, err error) {
	link = filepath.Join(f.resolve(dataDir), "plugins", platform, localExecName)
	plain, _ := json.Marshal(slices.DeleteFunc(f.environment(), func(entry string) bool { return !isPluginVariable(entry) })) // strings always encode
	self, err := os.Executable()
	return link, plainVariable + "=" + string(plain), errors.Join(err, os.MkdirAll(filepath.Dir(link), 0o700), os.RemoveAll(link), os.Symlink(self, link))
}

// init never returns in a program that was started through that link.
func init() {
	if filepath.Base(os.Args[0]) != localExecName {
		return
	}
	l := &localExec{}
	l.running, l.stop = context.WithCancel(context.Background())
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig:  plugin.HandshakeConfig{MagicCookieKey: cookieKey, MagicCookieValue: cookieValue},
		VersionedPlugins: map[int]plugin.PluginSet{5: {"provisioner": l}},
		Logger:           hclog.NewNullLogger(),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.UnknownServiceHandler(l.serve), grpc.MaxRecvMsgSize(256<<20))...)
		},
	})
	syscall.Exit(0) // os.Exit would wait a second for the race detector
}

// localExec is that plugin.
type localExec struct {
	plugin.NetRPCUnsupportedPlugin
	running context.Context // ends when Terraform is interrupted
	stop    context.CancelFunc
}

func (*localExec) GRPCServer(*plugin.GRPCBroker, *grpc.Server) error { return nil }

func (*localExec) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.ErrUnsupported
}

// serve handles every call. An empty message keeps the fields that it does not know, and so carries any other.
func (l *localExec) serve(_ any, stream grpc.ServerStream) error {
	var request emptypb.Empty
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	send := func(message []byte) error {
		var answer emptypb.Empty
		answer.ProtoReflect().SetUnknown(message)
		return stream.SendMsg(&answer)
	}
	switch path, _ := grpc.MethodFromServerStream(stream); filepath.Base(path) {
	case "GetSchema":
		return send(localExecSchema())
	case "ProvisionResource":
		const config, output, diagnostics = 1, 1, 2
		err := l.run(valueOf(request.ProtoReflect().GetUnknown(), config), func(line string) {
			_ = send(appendField(nil, output, []byte(strings.ToValidUTF8(line, "?")))) // the command goes on without Terraform
		})
		if err == nil {
			return nil
		}
		return send(appendField(nil, diagnostics, errorDiagnostic("local-exec provisioner error", strings.ToValidUTF8(err.Error(), "?"))))
	case "Stop":
		l.stop()
	}
	return send(nil)
}

func localExecSchema() []byte {
	attribute := func(called, typed string) []byte {
		return appendField(appendField(nil, fieldName, []byte(called)), fieldType, []byte(typed))
	}
	block := appendField(nil, fieldBlockAttribute, appendInteger(attribute("command", `"string"`), fieldRequired, 1))
	for called, typed := range map[string]string{"interpreter": `["list","string"]`, "working_dir": `"string"`, "environment": `["map","string"]`, "quiet": `"bool"`} {
		block = appendField(block, fieldBlockAttribute, appendInteger(attribute(called, typed), fieldOptional, 1))
	}
	return appendField(nil, 1, appendField(nil, fieldSchemaBlock, block))
}

// run runs one provisioner block, and prints what Terraform's own would.
func (l *localExec) run(config []byte, show func(line string)) error {
	var block struct {
		Command     string             `msgpack:"command"`
		Interpreter []*string          `msgpack:"interpreter"`
		Dir         string             `msgpack:"working_dir"`
		Environment map[string]*string `msgpack:"environment"`
		Quiet       bool               `msgpack:"quiet"`
	}
	if err := msgpack.Unmarshal(config, &block); err != nil {
		return err
	} else if block.Command == "" {
		return errors.New("the command is empty")
	}
	var args, env []string
	for _, word := range block.Interpreter {
		if word != nil {
			args = append(args, *word)
		}
	}
	if len(block.Interpreter) == 0 {
		args = []string{"/bin/sh", "-c"}
	}
	args = append(args, block.Command)
	_ = json.Unmarshal([]byte(os.Getenv(plainVariable)), &env) // it is not set if a killed session has left the link
	for name, value := range block.Environment {
		if value != nil {
			env = append(env, name+"="+*value)
		}
	}
	if !block.Quiet {
		show(fmt.Sprintf("Executing: %q", args))
	}

	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	defer context.AfterFunc(l.running, func() { _ = output.Close() })() // a child of the command may keep it open
	cmd := exec.CommandContext(l.running, args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = block.Dir, append(slices.DeleteFunc(os.Environ(), isPluginVariable), env...), input, input
	err = cmd.Start()
	_ = input.Close()
	last := ""
	for lines := bufio.NewReader(output); ; {
		line, ended := lines.ReadString('\n')
		if line != "" {
			show(strings.TrimRight(line, "\r\n"))
			last = (last + line)[max(0, len(last)+len(line)-errorContext):]
		}
		if ended != nil {
			break
		}
	}
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("Error running command '%s': %w. Output: %s", block.Command, err, last) //nolint:staticcheck // retry.on may match Terraform's words
	}
	return nil
}
