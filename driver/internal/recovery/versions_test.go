package recovery

import "testing"

func TestWhichProviderVersionAFolderGets(t *testing.T) {
	for _, c := range []struct{ name, inFolder, agreed, lastRun, want string }{
		{"a new task", "", "", "", ""},
		{"a new host", "", "", "1.0.0", "1.0.0"},
		{"a lock file that was deleted", "", "1.0.0", "1.0.0", "1.0.0"},
		{"a folder of CTS or of an older release", "1.0.0", "", "", "1.0.0"},
		{"a ledger that an older member has saved", "1.0.0", "1.0.0", "", "1.0.0"},
		{"another member has moved on", "1.0.0", "1.0.0", "2.0.0", "2.0.0"},
		{"a person has upgraded here", "2.0.0", "1.0.0", "1.0.0", "2.0.0"},
		{"a lock file that came with a checkout", "2.0.0", "", "1.0.0", "2.0.0"},
	} {
		only := func(version string) map[string]string {
			if version == "" {
				return nil
			}
			return map[string]string{"p": version}
		}
		if got := ProviderVersions(only(c.inFolder), only(c.agreed), only(c.lastRun))["p"]; got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
