package providerhost

import "strconv"

// words is a set of the identifiers in some text, wherever they stand.
//
// It is how the types in use are found. A type can't be used without being
// named, so the words of the configuration hold them all: in any kind of block,
// in either syntax, and in whatever a later engine adds. A word too many only
// keeps a schema that could have been cut.
type words map[string]bool

// add adds the words of HCL or JSON, in which a letter may be written as an escape.
func (w words) add(text []byte) {
	var word []byte
	for i := 0; i < len(text); i++ {
		letter := text[i]
		if letter == '\\' {
			var length int
			letter, length = unescape(text[i+1:])
			i += length
		}
		if isWordByte(letter) {
			word = append(word, letter)
		} else if len(word) > 0 {
			w[string(word)], word = true, word[:0]
		}
	}
	if len(word) > 0 {
		w[string(word)] = true
	}
}

// unescape reads what follows a backslash. It returns the ASCII character that
// a numeric escape stands for, or else a space, and how many bytes it read.
func unescape(text []byte) (letter byte, length int) {
	switch {
	case len(text) >= 5 && text[0] == 'u':
		length = 5
	case len(text) >= 9 && text[0] == 'U':
		length = 9
	default:
		return ' ', 1
	}
	code, err := strconv.ParseUint(string(text[1:length]), 16, 7)
	if err != nil {
		return ' ', 1
	}
	return byte(code), length
}

func isWordByte(b byte) bool {
	return b == '_' || b == '-' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
}

// mayName reports whether the text may have named a type.
func (w words) mayName(name string) bool {
	for _, b := range []byte(name) {
		if !isWordByte(b) {
			return true // it would not have been found as one word
		}
	}
	return w[name]
}
