package engine

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/driver/internal/engine/launcher"
)

// clients lends out terraform-exec's clients. Each asks for the version once,
// which costs a process, so they are used again. Any will do for any folder,
// since it is the launcher that enters the folder.
type clients struct {
	version string

	mu   sync.Mutex
	idle []*tfexec.Terraform
}

// use calls command with a client that starts the launcher in env. stdout may be nil.
func (c *clients) use(env map[string]string, stdout, stderr io.Writer, command libraryCall) error {
	client, err := c.take()
	if err != nil {
		return err
	}
	defer c.put(client)
	if err := client.SetEnv(tfexec.CleanEnv(env)); err != nil {
		return err
	}
	client.SetStdout(stdout)
	client.SetStderr(stderr)
	// The context never ends: terraform-exec would signal the launcher alone,
	// and may then return without waiting for it.
	return command(context.Background(), client)
}

func (c *clients) take() (*tfexec.Terraform, error) {
	c.mu.Lock()
	if n := len(c.idle); n > 0 {
		defer c.mu.Unlock()
		client := c.idle[n-1]
		c.idle = c.idle[:n-1]
		return client, nil
	}
	c.mu.Unlock()

	path, err := launcher.Path()
	if err != nil {
		return nil, err
	}
	client, err := tfexec.NewTerraform("/", path)
	if err != nil {
		return nil, err
	}
	if err := client.SetEnv(tfexec.CleanEnv(launcher.Spec{Version: c.version}.Environ())); err != nil {
		return nil, err
	}
	if _, _, err := client.Version(context.Background(), false); err != nil {
		return nil, fmt.Errorf("asking %s for the version: %w", path, err)
	}
	return client, nil
}

// put takes a client back, which then keeps no secrets or output of its last command.
func (c *clients) put(client *tfexec.Terraform) {
	_ = client.SetEnv(nil) // only a name can be refused
	client.SetStdout(nil)
	client.SetStderr(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, client)
}
