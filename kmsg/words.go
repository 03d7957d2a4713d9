package kmsg

import "strings"

func isDigit(c byte) bool     { return '0' <= c && c <= '9' }
func isLetter(c byte) bool    { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func isHexLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'f' }
func isHex(c byte) bool       { return isDigit(c) || isHexLetter(c) }
func isWordByte(c byte) bool  { return isDigit(c) || c == '_' || isLetter(c) }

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

// A wordSet has a bit for the first two letters of each of some words. A
// message lacks a phrase if its set lacks a bit of the phrase's, as most do.
type wordSet uint64

func setOf(words string) (set wordSet) {
	for i := range len(words) - 2 {
		if words[i] == ' ' {
			set |= 1 << ((words[i+1]*7 + words[i+2]) % 64)
		}
	}
	return set
}

// A phrase is runs of words that must come in order. It is written as
// "ring ... timed*", where "..." is any words and "*", at either end of a run, the rest of a word.
type phrase struct {
	runs []string
	set  wordSet
}

// A pattern matches when any of its phrases does. They are written with "|" between them.
type pattern []phrase

func compile(text string) (p pattern) {
	if text == "" {
		return nil
	}
	for alternative := range strings.SplitSeq(text, "|") {
		var next phrase
		for run := range strings.SplitSeq(alternative, "...") {
			run = " " + strings.TrimSpace(run) + " "
			run = strings.TrimSuffix(strings.TrimPrefix(run, " *"), "* ")
			next.runs, next.set = append(next.runs, run), next.set|setOf(run)
		}
		p = append(p, next)
	}
	return p
}

func (p pattern) match(words string, set wordSet) bool {
	for i := range p {
		if p[i].set&^set == 0 && p[i].match(words) {
			return true
		}
	}
	return false
}

func (p phrase) match(words string) bool {
	for _, run := range p.runs {
		i := strings.Index(words, run)
		if i < 0 {
			return false
		}
		words = words[i+len(run)-1:] // the space after a run may also open the next
	}
	return true
}
