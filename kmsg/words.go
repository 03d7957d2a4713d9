package kmsg

import "strings"

func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isHex(c byte) bool      { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }
func isWordByte(c byte) bool { return isDigit(c) || c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z' }

// wordsOf returns a message's words in lower case, with one space around each.
// Drivers change case and punctuation from one version to the next.
func wordsOf(message string) string {
	words := append(make([]byte, 0, 256), ' ')
	for i := range len(message) {
		switch c := message[i]; {
		case 'A' <= c && c <= 'Z':
			words = append(words, c|0x20)
		case isWordByte(c), c == '.' && i+1 < len(message) && isDigit(message[i+1]):
			words = append(words, c)
		case words[len(words)-1] != ' ':
			words = append(words, ' ')
		}
	}
	if words[len(words)-1] != ' ' {
		words = append(words, ' ')
	}
	return string(words)
}

// shapeOf drops the addresses and counters from words.
func shapeOf(words string) string {
	var shape strings.Builder
	shape.Grow(len(words))
	for word := range strings.SplitSeq(words, " ") {
		if word != "" && !isNumber(word) {
			shape.WriteString(word)
			shape.WriteByte(' ')
		}
	}
	return shape.String()
}

func isNumber(word string) bool {
	if isDigit(word[0]) {
		return true
	}
	for i := range len(word) {
		if !isHex(word[i]) {
			return false
		}
	}
	return true
}

// A phrase is runs of words that must come in order. It is written as
// "ring ... timed*", where "..." is any words and "*", at either end of a run, the rest of a word.
type phrase []string

// A pattern matches when any of its phrases does. They are written with "|" between them.
type pattern []phrase

func compile(text string) (p pattern) {
	if text == "" {
		return nil
	}
	for alternative := range strings.SplitSeq(text, "|") {
		var runs phrase
		for run := range strings.SplitSeq(alternative, "...") {
			run = " " + strings.TrimSpace(run) + " "
			runs = append(runs, strings.TrimSuffix(strings.TrimPrefix(run, " *"), "* "))
		}
		p = append(p, runs)
	}
	return p
}

func (p pattern) match(words string) bool {
	for _, runs := range p {
		if runs.match(words) {
			return true
		}
	}
	return false
}

func (p phrase) match(words string) bool {
	for _, run := range p {
		i := strings.Index(words, run)
		if i < 0 {
			return false
		}
		words = words[i+len(run)-1:] // the space after a run may also open the next
	}
	return true
}
