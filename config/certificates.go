package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// readPEM does not insist on UTF-8, as ReadText does: the comments between PEM blocks may be in any encoding.
func readPEM(path string) ([]byte, error) {
	text, err := readDecoded(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// LoadKeyPair is tls.LoadX509KeyPair for files in any form that DecodeText takes.
func LoadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := readPEM(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readPEM(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// LoadAuthorities returns the certificates in a file, or else those in every file under a folder.
// With neither it returns nil, which to crypto/tls means the system's.
func LoadAuthorities(file, dir string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	add := func(path string) error {
		text, err := readPEM(path)
		if err == nil && !pool.AppendCertsFromPEM(text) {
			return fmt.Errorf("%s holds no certificate in PEM form", path)
		}
		return err
	}
	switch {
	case file != "":
		return pool, add(file)
	case dir != "":
		return pool, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			return add(path)
		})
	}
	return nil, nil
}

// LoadInto reads the files that t names, and gives a client their authorities and their certificate.
func (t ClientTLS) LoadInto(client *tls.Config) error {
	if (t.Cert == "") != (t.Key == "") {
		return errors.New("a client certificate needs both cert and key")
	}
	if t.Cert != "" {
		certificate, err := LoadKeyPair(t.Cert, t.Key)
		if err != nil {
			return err
		}
		// With Certificates, none would be sent to a server that does not list its authority.
		client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
	}
	authorities, err := LoadAuthorities(t.CACert, t.CAPath)
	if err != nil {
		return err
	}
	client.RootCAs = cmp.Or(authorities, client.RootCAs)
	return nil
}
