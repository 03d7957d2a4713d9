package output

import (
	"bytes"
	"slices"
	"strings"
)

// timeMark stands for a time in a timeless line.
const timeMark = '\x00'

// timeless returns the line with a mark for each run of times, and single spaces.
func timeless(line string) string {
	var space [256]byte
	key := space[:0]
	for i := 0; i < len(line); {
		c := line[i]
		switch {
		case c == ' ' || c == '\t':
			if n := len(key); n > 0 && key[n-1] != ' ' && key[n-1] != '[' {
				key = append(key, ' ')
			}
			i++
		case !isDigit(c):
			key = append(key, c)
			i++
		default:
			n := timeLength(line, i)
			if n == 0 {
				n = digits(line[i:])
				key = append(key, line[i:i+n]...)
			} else {
				key = append(withoutDay(key), timeMark)
			}
			i += n
		}
	}
	return string(bytes.TrimSuffix(key, []byte(" ")))
}

// withoutStamp removes the time that ts, a CI runner or a logger has put before a line, and one space after it.
func withoutStamp(line string) string {
	const longest = 48
	if line == "" || line[0] == ' ' {
		return line
	}
	end := 0
	for i := 1; i < min(len(line), longest); i++ {
		isBlank := line[i] == ' ' || line[i] == '\t'
		endsTime := isBlank && strings.IndexByte("0123456789Z]):", line[i-1]) >= 0
		if endsTime && strings.Trim(timeless(line[:i]), "[]():") == string(timeMark) {
			end = i + 1
		}
	}
	return line[end:]
}

// withoutDay trims what comes before a time and belongs to it: another time,
// glog's "I0105 " but for its letter, or syslog's "Mon Jan 5 ".
func withoutDay(key []byte) []byte {
	rest := bytes.TrimSuffix(key, []byte(" "))
	if n := len(rest); n > 0 && rest[n-1] == timeMark {
		return rest[:n-1]
	}
	before := bytes.TrimRight(rest, "0123456789")
	day, n := len(rest)-len(before), len(before)
	endsInWord := n >= 2 && isLetter(before[n-2])
	endsInLevel := n > 0 && strings.IndexByte("IWEF", before[n-1]) >= 0 && !endsInWord
	switch {
	case day >= 3 && endsInLevel:
		return before
	case day == 1 || day == 2:
		if month, ok := cutName(before, "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec "); ok {
			weekday, _ := cutName(month, "Mon Tue Wed Thu Fri Sat Sun ")
			return weekday
		}
	}
	return key
}

// cutName cuts a suffix of three letters and a space that is one of names.
func cutName(key []byte, names string) ([]byte, bool) {
	if n := len(key) - 4; n >= 0 && key[n+3] == ' ' && bytes.Contains([]byte(names), key[n:]) {
		return key[:n], true
	}
	return key, false
}

// timeLength returns the length of the time that starts with the digit at line[i], or 0.
func timeLength(line string, i int) int {
	s := line[i:]
	if isWord(line, i-1) {
		// Only "1m30s" and "2026-01-05T10:00" go on after a letter, and they are read whole.
		return 0
	}
	if n := dateLength(s); n > 0 {
		if len(s) > n+1 && strings.IndexByte("T_-:", s[n]) >= 0 {
			if clock := clockLength(s[n+1:]); clock > 0 {
				return n + 1 + clock
			}
		}
		return n
	}
	// A clock is not the "12:34" of "file.c:12:34".
	if n := clockLength(s); n > 0 {
		isPlace := i > 0 && line[i-1] == ':' && n < len("10:00:00")
		if !isPlace {
			return n
		}
	}
	if n := durationLength(s); n > 0 {
		return n
	}

	whole, n := digits(s), numberLength(s)
	if isWord(s, n) {
		return 0
	}
	decimals := max(n-whole-1, 0)
	isFraction := i > 1 && line[i-1] == '.' && isDigit(line[i-2])
	if !isFraction && s[0] == '1' && slices.Contains([]int{10, 13, 16, 19}, whole) && s[1] >= '5' {
		return n // seconds since 1970, or their thousandths
	}
	if decimals == 0 {
		return 0
	}
	before, after := strings.TrimRight(line[:i], " +"), s[n:]
	inBrackets := strings.HasSuffix(before, "[") && strings.HasPrefix(after, "]")
	leadsOrIsPrecise := len(before) == 1 || decimals >= 3
	if inBrackets && leadsOrIsPrecise {
		return n
	}
	if after = strings.TrimLeft(after, ": "); before != "" || decimals < 3 || after == "" {
		return 0
	}
	if isLetter(after[0]) || after[0] == '[' {
		return n
	}
	return 0
}

// shaped returns the length of shape if s starts with it, where 9 stands for any digit, or else 0.
func shaped(s, shape string) int {
	if len(s) < len(shape) {
		return 0
	}
	for i := range len(shape) {
		fitsDigit := shape[i] == '9' && isDigit(s[i])
		if !fitsDigit && s[i] != shape[i] {
			return 0
		}
	}
	return len(shape)
}

func firstShape(s string, shapes ...string) int {
	for _, shape := range shapes {
		if n := shaped(s, shape); n > 0 && digits(s[n:]) == 0 {
			return n
		}
	}
	return 0
}

func dateLength(s string) int { return firstShape(s, "9999-99-99", "9999/99/99", "99/99/9999") }

func clockLength(s string) int {
	n := firstShape(s, "99:99:99", "9:99:99", "99:99")
	if n == 0 {
		return 0
	}
	if n+1 < len(s) && strings.IndexByte(".,:", s[n]) >= 0 && isDigit(s[n+1]) {
		n += 1 + digits(s[n+1:])
	}
	return n + firstShape(s[n:], "Z", "+99:99", "-99:99", "+9999", "-9999")
}

func numberLength(s string) int {
	n := digits(s)
	if n > 0 && n+1 < len(s) && s[n] == '.' && isDigit(s[n+1]) {
		n += 1 + digits(s[n+1:])
	}
	return n
}

// timeUnits may follow a number. A progress bar's rate is here too: it changes with time alone.
var timeUnits = [...]string{
	"s/it", "it/s", "ns", "us", "µs", "ms", "msec", "usec", "s", "sec", "secs", "second", "seconds",
	"milliseconds", "microseconds", "min", "mins", "minute", "minutes", "hour", "hours",
}

// durationLength reads "12.3s", "250 ms" or "1m30s".
func durationLength(s string) int {
	n := numberLength(s)
	if n == 0 || n == len(s) {
		return 0
	}
	isLargeUnit := s[n] == 'm' || s[n] == 'h'
	wordGoesOn := n+1 < len(s) && isLetter(s[n+1])
	if isLargeUnit && !wordGoesOn {
		return n + 1 + durationLength(s[n+1:min(len(s), 32+n)])
	}
	if s[n] == ' ' {
		n++
	}
	for _, unit := range timeUnits {
		if n < len(s) && s[n] == unit[0] && strings.HasPrefix(s[n:], unit) && !isWord(s, n+len(unit)) {
			return n + len(unit)
		}
	}
	return 0
}
