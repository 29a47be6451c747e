package testenv

// Engines returns those of a test's engines that it runs on: the first, and with the tag "full" all of them.
func Engines(engines ...string) []string {
	if Full {
		return engines
	}
	return engines[:1]
}
