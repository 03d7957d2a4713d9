package cpython

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

const (
	supported = "Python frames are read from CPython 3.9 to 3.15"

	oldestMinor, newestMinor = 9, 15

	// maxSearched bounds the search for the version in a program that embeds Python.
	maxSearched = 16 << 20
)

type version struct {
	major, minor int
	text         string
	// unstable marks an alpha or beta, whose structures are not those of the release.
	unstable bool
}

// readVersion returns the zero version for an old interpreter that was never started.
func readVersion(space *module.Space, python *module.Module, mem *memory.Cache) (version, error) {
	if at, _, ok := python.Symbol("Py_Version"); ok {
		hex, err := mem.Uint32(at)
		if err != nil {
			return version{}, fmt.Errorf("read CPython's version: %w", err)
		}
		return versionOfHex(hex), nil
	}
	// Before 3.11 it is only in the buffer of Py_GetVersion, which start-up fills.
	// That is in .bss: in the file's last mapping, or in the nameless one after it.
	var end uint64
	whole := true
	for _, m := range space.Mappings() {
		own := m.Path == python.Path
		holdsData := own || m.Start == end // .bss follows, with no path
		if !holdsData || !strings.HasPrefix(m.Perms, "rw") {
			continue
		}
		if own {
			end = m.End
		}
		data, err := mem.Bytes(m.Start, int(min(m.End-m.Start, maxSearched)))
		if v := versionInText(data); v != (version{}) {
			return v, nil
		}
		whole = whole && err == nil && m.End-m.Start <= maxSearched
	}
	if !whole {
		return version{}, errors.New("CPython of an unknown version before 3.11; " + supported)
	}
	return version{}, nil
}

func versionOfHex(hex uint32) version {
	v := version{major: int(hex >> 24), minor: int(hex >> 16 & 0xff)}
	v.text = fmt.Sprintf("%d.%d.%d", v.major, v.minor, hex>>8&0xff)
	switch level, serial := hex>>4&0xf, hex&0xf; level {
	case 0xa, 0xb:
		v.text += fmt.Sprintf("%x%d", level, serial)
		v.unstable = true
	case 0xc:
		v.text += fmt.Sprintf("rc%d", serial)
	}
	return v
}

// versionInText finds the value of sys.version, such as "3.10.4 (main, ...) [GCC ...]".
func versionInText(data []byte) version {
	pattern := regexp.MustCompile(`^(([23])\.(\d|10)\.\d{1,2}(?:([ab])\d|rc\d)?\+?) [^\x00]*\)\s+\[`)
	for at := 0; at+1 < len(data); at += 4 {
		if data[at+1] != '.' {
			continue
		}
		if m := pattern.FindSubmatch(data[at:min(at+250, len(data))]); m != nil {
			major, _ := strconv.Atoi(string(m[2]))
			minor, _ := strconv.Atoi(string(m[3]))
			return version{major: major, minor: minor, text: string(m[1]), unstable: m[4] != nil}
		}
	}
	return version{}
}
