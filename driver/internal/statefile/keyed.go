package statefile

// Keyed returns the address of the object that a resource has for one key of its for_each.
func Keyed(resource, key string) string { return resource + indexOf(key) }
