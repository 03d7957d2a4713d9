package embedded

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"hash/crc32"
	"io"
	"strconv"

	"github.com/hangwatch/hangwatch/internal/system/ansi"
)

const (
	// maxLine is more than the length of a block's line.
	maxLine = 256
	// window is the length of the pieces in which a longer line of the log is searched.
	window = 64 << 10
)

// A line is one line of a block. Unless it is intact, its fields are only what it claims.
type line struct {
	version, id, rank string
	index, count      int
	data              []byte
	intact            bool
}

// eachLine calls found for everything in a log that looks like a block's line.
func eachLine(log io.Reader, found func(line)) error {
	scanner := bufio.NewScanner(log)
	scanner.Buffer(make([]byte, window), 2*window)
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, token, err := bufio.ScanLines(data, atEOF)
		if advance == 0 && len(data) >= window {
			return len(data) - 4*maxLine, data, nil // the pieces overlap
		}
		return advance, token, err
	})
	for scanner.Scan() {
		// A launcher may join two lines into one.
		for text := ansi.Strip(scanner.Bytes()); ; text = text[len(marker):] {
			start := bytes.Index(text, []byte(marker))
			if start < 0 {
				break
			}
			text = text[start:]
			if l, ok := parseLine(text[:min(len(text), maxLine)]); ok {
				found(l)
			}
		}
	}
	return scanner.Err()
}

// parseLine reads text that starts with the marker. Anything may follow the line's end.
func parseLine(text []byte) (l line, ok bool) {
	fields := bytes.SplitN(text, []byte(" "), 7)
	if len(fields) < 6 {
		return l, false
	}
	l = line{version: string(fields[0][len(marker):]), id: string(fields[1]), rank: string(fields[2])}
	isRank := l.rank == noRank || isNumber(l.rank)
	if !isNumber(l.version) || !isRank {
		return l, false
	}
	l.index, _ = strconv.Atoi(string(fields[3]))
	l.count, _ = strconv.Atoi(string(fields[4]))
	if l.index < 1 || l.index > l.count {
		return l, false
	}
	if len(fields) < 7 || len(fields[6]) < checkLength {
		return l, true
	}
	check, err := strconv.ParseUint(string(fields[6][:checkLength]), 16, 32)
	if err == nil && uint32(check) == crc32.ChecksumIEEE(text[:len(text)-len(fields[6])-1]) {
		l.data, err = base64.RawURLEncoding.AppendDecode(nil, fields[5])
		l.intact = err == nil
	}
	return l, true
}

func isNumber(s string) bool {
	_, err := strconv.Atoi(s)
	return err == nil
}
