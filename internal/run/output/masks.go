package output

import (
	"maps"
	"slices"
	"strings"
)

const (
	// addMask is the workflow command by which a job tells GitHub of a secret.
	addMask = "::add-mask::"
	// maxMaskBytes bounds the values that are kept, each counted with its upkeep.
	maxMaskBytes = 1 << 20
	maskUpkeep   = 64
)

// masks holds the values that were given to add-mask.
type masks struct {
	values map[string]bool
	bytes  int
}

func (m *masks) read(line string) {
	for _, value := range maskedIn(line) {
		if m.values[value] || m.bytes > maxMaskBytes {
			continue
		}
		if m.values == nil {
			m.values = map[string]bool{}
		}
		m.values[strings.Clone(value)] = true
		m.bytes += len(value) + maskUpkeep
	}
}

// maskedIn returns the value that a line masks: as it is written there, and each of its lines.
func maskedIn(line string) []string {
	_, written, _ := strings.Cut(line, addMask)
	decoded := strings.NewReplacer("%0D", "\n", "%0A", "\n", "%25", "%").Replace(written)
	var values []string
	for _, value := range append(strings.Split(decoded, "\n"), written) {
		if value = strings.TrimSpace(value); value != "" {
			values = append(values, value)
		}
	}
	return values
}

// Masks returns, sorted, the values that the output has given to GitHub's ::add-mask::, up to 1 MiB of them.
func (s *Scanner) Masks() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := slices.Collect(maps.Keys(s.masks.values))
	for _, st := range s.streams {
		values = append(values, maskedIn(plain(st.unmatched))...)
	}
	slices.Sort(values)
	return slices.Compact(values)
}
