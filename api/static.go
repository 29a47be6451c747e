package api

import (
	"embed"
	"net/http"
)

//go:embed ui openapi.yaml
var files embed.FS

// plain adapts a handler that reports its own errors.
func plain(handler http.HandlerFunc) func(*call) error {
	return func(c *call) error {
		handler(c.ResponseWriter, c.Request)
		return nil
	}
}

func serveOpenAPI(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	http.ServeFileFS(w, r, files, "openapi.yaml")
}

func serveDashboard(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	w.Header().Set("Referrer-Policy", "no-referrer")
	http.FileServerFS(files).ServeHTTP(w, r)
}

func toDashboard(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Location", "ui/") // relative, since a proxy may serve all this under a path of its own
	w.WriteHeader(http.StatusFound)
}
