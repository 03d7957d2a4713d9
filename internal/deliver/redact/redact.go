// Package redact takes secrets out of a report before anything draws it.
//
// It knows a secret by its value, learnt from the environment, a command line
// or ::add-mask::, or by its place, as in a URL, a header or a flag.
package redact

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Mark stands where a secret was.
const Mark = "[redacted]"

const (
	// maxValues bounds the work for each string of a report.
	maxValues = 4096
	// minLength is that of the shortest value that is looked for.
	minLength = 4
	// distinctLength is where a value, or a piece of one, stops occurring by chance inside other words.
	distinctLength = 8
)

// A Redactor holds the secrets of one job. The zero value knows none by value.
type Redactor struct {
	values map[string]bool
}

// AddEnviron learns the values of variables with secret names, and the credentials in the URLs of the others.
func (r *Redactor) AddEnviron(environ []string) {
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if isSecretName(name) {
			r.AddValue(value)
		}
		if strings.Contains(value, "://") {
			r.addCredentials(value)
		}
	}
}

// AddValue learns a secret. Each line of it counts alone, as output is kept by the line.
func (r *Redactor) AddValue(value string) {
	for line := range strings.Lines(value) {
		line = strings.TrimSpace(line)
		if len(line) < minLength || isSetting(line) || len(r.values) >= maxValues {
			continue
		}
		if r.values == nil {
			r.values = map[string]bool{}
		}
		quoted := strconv.Quote(line)
		r.values[line], r.values[url.QueryEscape(line)], r.values[quoted[1:len(quoted)-1]] = true, true, true
	}
}

// addCredentials learns what stands in a secret's place in text, so that it is known elsewhere too.
func (r *Redactor) addCredentials(text string) {
	defer func() {
		if recover() != nil {
			r.AddValue(text)
		}
	}()
	for _, s := range credentials(text) {
		r.AddValue(text[s.start:s.end])
	}
}

// Text returns text with [Mark] in place of each secret.
func (r *Redactor) Text(text string) (redacted string) {
	if len(text) < minLength {
		return text
	}
	// A bug costs this one text, and leaves no other unredacted.
	defer func() {
		if recover() != nil {
			redacted = Mark
		}
	}()
	spans := credentials(text)
	for value := range r.values {
		spans = append(spans, occurrences(text, value)...)
	}
	return replace(text, spans)
}

// A span is the bytes of a text from start up to end.
type span struct{ start, end int }

// occurrences finds value in text, also where either end of it was cut off.
func occurrences(text, value string) []span {
	var found []span
	head := value[:min(len(value), distinctLength)]
	for from := 0; ; {
		i := strings.Index(text[from:], head)
		if i < 0 {
			break
		}
		s := span{from + i, from + i + len(head)}
		for s.end < len(text) && s.end-s.start < len(value) && text[s.end] == value[s.end-s.start] {
			s.end++
		}
		isWhole := s.end-s.start == len(value)
		isByChance := len(value) < distinctLength && isInsideWord(text, s)
		if from = s.start + 1; isByChance {
			continue
		}
		if isWhole || isCut(text[s.end:]) {
			found, from = append(found, s), s.end
		}
	}
	if len(value) > distinctLength {
		found = append(found, leadingPiece(text, value)...)
	}
	return found
}

// leadingPiece finds the end of value at the start of a text that has lost its beginning.
func leadingPiece(text, value string) []span {
	rest := strings.TrimLeft(text, "….")
	i := strings.Index(rest, value[len(value)-distinctLength:])
	if i < 0 || !strings.HasSuffix(value, rest[:i+distinctLength]) {
		return nil
	}
	start := len(text) - len(rest)
	return []span{{start, start + i + distinctLength}}
}

// isCut reports whether rest, which follows a piece of a secret, shows that the text was shortened there.
func isCut(rest string) bool {
	rest = strings.TrimLeft(rest, `"'`)
	return rest == "" || strings.HasPrefix(rest, "…") || strings.HasPrefix(rest, "...")
}

func isInsideWord(text string, s span) bool {
	return isWordByte(text, s.start-1) || isWordByte(text, s.end)
}

func isWordByte(text string, i int) bool {
	const word = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
	return 0 <= i && i < len(text) && strings.IndexByte(word, text[i]) >= 0
}

// replace puts one mark in place of each run of overlapping spans. The marks
// that text has already stay whole, as a report is redacted at each of its stages.
func replace(text string, spans []span) string {
	if len(spans) == 0 {
		return text
	}
	spans = append(spans, occurrences(text, Mark)...)
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var result strings.Builder
	done := 0
	for i, s := range spans {
		if i == 0 || s.start > done {
			result.WriteString(text[done:s.start])
			result.WriteString(Mark)
		}
		done = max(done, s.end)
	}
	result.WriteString(text[done:])
	return result.String()
}
