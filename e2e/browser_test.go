//go:build full

package e2e

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "save pictures of the dashboard in this folder")

// browser is a page in headless Chromium. A script error or a breach of the
// content security policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T, more ...chromedp.ExecAllocatorOption) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.WindowSize(1200, 700),
		chromedp.WSURLReadTimeout(2*time.Minute), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(options, more...)...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	must(t, chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("script error: %s", spell(e))
		case *log.EventEntryAdded:
			if e.Entry.Source == log.EntrySourceSecurity {
				t.Errorf("security: %s", e.Entry.Text)
			}
		}
	}))
	return browser{t, ctx}
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, actions...))
}

func (b browser) eval(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	must(b.t, err)
	return result
}

func (b browser) await(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		eventually(b.t, func() error {
			page := b.eval("document.body?.innerText") // there is none while a page loads
			return holds(strings.Contains(page, text), "no %q in:\n%s", text, page)
		})
	}
}

// press works a control from the keyboard.
func (b browser) press(selector string) {
	b.t.Helper()
	eventually(b.t, func() error {
		return differ(b.eval(fmt.Sprintf("(e => (e?.focus(), e === document.activeElement))(document.querySelector(%q))", selector)), "true")
	})
	b.do(chromedp.KeyEvent("\r"))
}

// doubleClick works a control with the mouse, twice in the same place.
func (b browser) doubleClick(selector string) {
	b.t.Helper()
	var x, y float64
	_, err := fmt.Sscan(b.eval(fmt.Sprintf("(r => `${r.x + r.width/2} ${r.y + r.height/2}`)(document.querySelector(%q).getBoundingClientRect())", selector)), &x, &y)
	must(b.t, err)
	b.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(1)), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

// all joins what a script gives for each element that a selector finds, which it calls e.
func (b browser) all(selector, script string) string {
	b.t.Helper()
	return b.eval(fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => %s)", selector, script))
}

func (b browser) awaitAll(selector, script, want string) {
	b.t.Helper()
	eventually(b.t, func() error { return differ(b.all(selector, script), want) })
}

func (b browser) open(d *daemon, page string) {
	b.do(chromedp.Navigate(d.url + "/ui/?" + rand.Text() + "#" + page))
}

// goTo changes the page as a link does, so that the requests which are under way go on.
func (b browser) goTo(page string) { b.eval(fmt.Sprintf("location.hash = %q", page)) }

func (b browser) awaitBadge(word string) {
	b.t.Helper()
	b.awaitAll("#heading .badge", "e.textContent", word)
}

// pressOnceFree is press for a button that may be busy still.
func (b browser) pressOnceFree(selector string) {
	b.t.Helper()
	b.press(selector + ":not([aria-disabled])")
}

func (b browser) signIn(token string) {
	b.t.Helper()
	b.await("needs an API token")
	b.do(chromedp.KeyEvent(token + "\r"))
}

func (b browser) resize(width int64, scheme string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, 700))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	must(b.t, err)
}

// inspect checks that the page fits a phone, and takes its pictures.
func (b browser) inspect(name string) {
	b.t.Helper()
	b.resize(375, "dark")
	equal(b.t, name+" fits a phone", b.eval("document.documentElement.scrollWidth <= 375"), "true")
	equal(b.t, name+" is dark", b.eval("getComputedStyle(document.body).backgroundColor"), "rgb(18, 21, 27)")
	b.screenshot(name + "-phone")
	b.resize(1200, "light")
	b.screenshot(name)
}

func (b browser) screenshot(name string) {
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}
