// Package gzipped packs and unpacks values that are held whole in memory.
package gzipped

import (
	"bytes"
	"compress/gzip"
	"io"
)

// Pack compresses a value.
func Pack(plain []byte) []byte {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = zip.Write(plain) // a buffer can't fail
	_ = zip.Close()
	return packed.Bytes()
}

// Unpack returns the JSON of a record or a state. Both are stored either
// as they are or gzipped, and no JSON begins with gzip's magic number.
func Unpack(stored []byte) ([]byte, error) {
	if !bytes.HasPrefix(stored, []byte("\x1f\x8b")) {
		return stored, nil
	}
	zip, err := gzip.NewReader(bytes.NewReader(stored))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(zip)
}
