package answers

import "context"

// Sealer guards other records of a task's in the way that its answers are. It is not safe for concurrent use.
type Sealer struct {
	key    *key
	opener opener
}

// NewSealer returns one that can only Open, until it has opened something or been given a NewKey.
func NewSealer(keys Keys) *Sealer {
	return &Sealer{opener: opener{keys: keys, known: map[string]*key{}}}
}

// NewKey makes the key to Seal with.
func (s *Sealer) NewKey(ctx context.Context) (err error) {
	s.key, err = newKey(ctx, s.opener.keys)
	return err
}

// Seal returns the text as it is, if its place needs no key.
func (s *Sealer) Seal(plain []byte) []byte { return s.key.seal(plain) }

// Open undoes Seal. If there is no key to Seal with yet, it keeps the one that it has used.
func (s *Sealer) Open(ctx context.Context, sealed []byte) ([]byte, error) {
	plain, err := s.opener.open(ctx, sealed)
	if err == nil && s.key == nil {
		s.key = &key{}
		for _, used := range s.opener.known {
			s.key = used
		}
	}
	return plain, err
}
