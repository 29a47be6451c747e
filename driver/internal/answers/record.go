// Package answers keeps what providers answer during an apply, before Terraform
// sees it, so that a run that dies loses nothing.
//
// A [Log] writes the run's input, each create before it is sent, and each
// answer. The next run loads them as a [Replay], and has Terraform apply that
// input again while the Replay answers in the providers' place. So it is
// Terraform that brings the objects into the state, and no device is changed.
//
// Answers are as secret as the state. They go beside it if that is in Consul,
// and else into the task's private folder. They are encrypted if it is.
package answers

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
)

const (
	formatVersion = 1
	sealedVersion = 2 // of a batch that holds another, encrypted
)

// batch is the stored format: one value in Consul, or one line of a file.
type batch struct {
	Version int      `json:"version"`
	Records []record `json:"records,omitempty"`
	Key     []byte   `json:"key,omitempty"`
	Sealed  []byte   `json:"sealed,omitempty"`
}

// record is a part of the input, a call, or a call with its answer. Of two with
// one number, the answered one counts.
type record struct {
	Number int    `json:"n"`
	Input  []byte `json:"input,omitempty"`

	Action   providerhost.Action `json:"action,omitempty"`
	Type     string              `json:"type,omitempty"`
	Key      string              `json:"key,omitempty"` // see keyOf
	Answered time.Time           `json:"answered,omitzero"`
	Message  []byte              `json:"message,omitempty"` // empty if the call failed and changed nothing
}

// size is at least that of the record's JSON.
func (r record) size() int { return 512 + len(r.Type) + (len(r.Input)+len(r.Message))*4/3 }

func encode(records []record) []byte {
	text, _ := json.Marshal(batch{Version: formatVersion, Records: records}) // its types all encode
	return text
}

// decode takes a batch that is cut short for one that was never written.
func decode(text []byte) ([]record, error) {
	var b batch
	if json.Unmarshal(text, &b) == nil && b.Version != formatVersion {
		return nil, fmt.Errorf("the kept answers have format %d, and this release of Lockstep reads format %d", b.Version, formatVersion)
	}
	return b.Records, nil
}

// keyOf is equal for calls that ask for the same. It is a digest, since a
// configuration may hold secrets that never reach the state.
func keyOf(e providerhost.Exchange) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q %q %q", e.Provider, e.Type, e.Action, e.Config, object.FromMessagePack(e.Prior).Facts)
	return fmt.Sprintf("%x", sum.Sum(nil)[:16])
}

// identity names an object, as far as its ID does.
type identity struct{ resourceType, id string }
